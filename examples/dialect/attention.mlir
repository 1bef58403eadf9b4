// A healthy program: causal attention weights. The mask is -inf on purpose, and nanpass stays quiet.
func.func @main() -> tensor<2x2xf32> {
  %queries = nanpass.constant dense<[[1.0, 0.0], [0.0, 1.0]]> : tensor<2x2xf32>
  %keys = nanpass.constant dense<[[200.0, 100.0], [300.0, 100.0]]> : tensor<2x2xf32>
  %future = nanpass.constant dense<[[false, true], [false, false]]> : tensor<2x2xi1>
  %minus_inf = nanpass.constant 0xFF800000 : f32

  %keys_t = nanpass.transpose %keys, permutation = [1, 0] : tensor<2x2xf32>
  %scores = nanpass.matmul %queries, %keys_t : tensor<2x2xf32>
  %masked = nanpass.masked_fill %scores, %future, %minus_inf : (tensor<2x2xf32>, tensor<2x2xi1>, f32) -> tensor<2x2xf32>

  %greatest = nanpass.reduce_max %masked, axes = [1] : (tensor<2x2xf32>) -> tensor<2xf32>
  %offsets = nanpass.broadcast %greatest, axes = [0] : (tensor<2xf32>) -> tensor<2x2xf32>
  %shifted = nanpass.sub %masked, %offsets : tensor<2x2xf32>
  %powers = nanpass.exp %shifted : tensor<2x2xf32>
  %sums = nanpass.reduce_sum %powers, axes = [1] : (tensor<2x2xf32>) -> tensor<2xf32>
  %divisors = nanpass.broadcast %sums, axes = [0] : (tensor<2xf32>) -> tensor<2x2xf32>
  %weights = nanpass.div %powers, %divisors : tensor<2x2xf32>

  %expected = nanpass.constant dense<[[1.0, 0.0], [0.5, 0.5]]> : tensor<2x2xf32>
  nanpass.expect_close %weights, %expected, label = "weights" : tensor<2x2xf32>
  func.return %weights : tensor<2x2xf32>
}
