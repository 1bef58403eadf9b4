// Weights to MXFP4 and back. Each block of four has its own scale, and a block of zeros makes no NaN.
func.func @main() -> tensor<3x4xf32> {
  %weights = nanpass.constant dense<[[0.1, -0.2, 0.3, 0.4], [50.0, 100.0, -200.0, 400.0], [0.0, 0.0, 0.0, 0.0]]> : tensor<3x4xf32>
  %elements, %scales = nanpass.mx_quantize %weights, axis = 1, block_size = 4
      : (tensor<3x4xf32>) -> (tensor<3x4xf4E2M1FN>, tensor<3x1xf8E8M0FNU>)
  nanpass.check %scales, "scales" : tensor<3x1xf8E8M0FNU>
  %restored = nanpass.mx_dequantize %elements, %scales, axis = 1, block_size = 4
      : (tensor<3x4xf4E2M1FN>, tensor<3x1xf8E8M0FNU>) -> tensor<3x4xf32>

  %expected = nanpass.constant dense<[[0.09375, -0.1875, 0.25, 0.375], [64.0, 96.0, -192.0, 384.0], [0.0, 0.0, 0.0, 0.0]]> : tensor<3x4xf32>
  nanpass.expect_close %restored, %expected, label = "restored" : tensor<3x4xf32>
  func.return %restored : tensor<3x4xf32>
}
