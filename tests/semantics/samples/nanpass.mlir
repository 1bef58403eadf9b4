// As upstream.mlir, for the nanpass dialect.
!t = tensor<4xf32>
!a = tensor<2x2xf32>

func.func @moves(%t: !t, %a: !a, %x: f32, %c: tensor<4xi1>) -> !t {
  %0 = nanpass.fill %x : (f32) -> !t
  %1 = nanpass.reshape %a : (!a) -> !t
  %2 = nanpass.transpose %a, permutation = [1, 0] : (!a) -> !a
  %3 = nanpass.broadcast %t, axes = [1] : (!t) -> tensor<2x4xf32>
  %4 = nanpass.masked_fill %t, %c, %x : (!t, tensor<4xi1>, f32) -> !t
  %5 = nanpass.replace_nan %t, %x : (!t, f32) -> !t
  %6 = "nanpass.select"(%c, %t, %0) : (tensor<4xi1>, !t, !t) -> !t
  return %5 : !t
}

func.func @computing(%t: !t, %a: !a, %b: !a, %elements: tensor<4xf8E5M2>, %scales: tensor<2xf8E8M0FNU>) {
  %0 = nanpass.matmul %a, %b : (!a, !a) -> !a
  %1 = nanpass.reduce_sum %t, axes = [0] : (!t) -> tensor<f32>
  %2 = nanpass.reduce_prod %t, axes = [0] : (!t) -> tensor<f32>
  %3 = nanpass.reduce_max %t, axes = [0] : (!t) -> tensor<f32>
  %4:2 = nanpass.mx_quantize %t, axis = 0, block_size = 2 : (!t) -> (tensor<4xf8E4M3FN>, tensor<2xf8E8M0FNU>)
  %5 = nanpass.mx_dequantize %elements, %scales, axis = 0, block_size = 2 : (tensor<4xf8E5M2>, tensor<2xf8E8M0FNU>) -> !t
  return
}
