// A softmax that does not subtract the maximum. The NaN appears in the division, but its origin is the exp.
func.func @main() -> tensor<3xf32> {
  %logits = nanpass.constant dense<[1.0, 100.0, 2.0]> : tensor<3xf32>
  %powers = nanpass.exp %logits : tensor<3xf32>
  %sum = nanpass.reduce_sum %powers, axes = [0] : (tensor<3xf32>) -> tensor<f32>
  %divisors = nanpass.broadcast %sum, axes = [] : (tensor<f32>) -> tensor<3xf32>
  %probabilities = nanpass.div %powers, %divisors : tensor<3xf32>
  func.return %probabilities : tensor<3xf32>
}
