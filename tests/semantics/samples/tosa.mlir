// As upstream.mlir, for TOSA.
!t = tensor<4xf32>
!one = tensor<1xf32>
!rows = tensor<1x2x2xf32>
!image = tensor<1x2x2x1xf32>
!shape = !tosa.shape<1>

func.func @moves(%t: !t, %u: !t, %x: !one, %rows: !rows, %at: tensor<1x1xi32>, %c: tensor<4xi1>) -> !t {
  %two = tosa.const_shape {values = dense<2> : tensor<1xindex>} : () -> !shape
  %four = tosa.const_shape {values = dense<4> : tensor<1xindex>} : () -> !shape
  %edges = tosa.const_shape {values = dense<1> : tensor<2xindex>} : () -> !tosa.shape<2>
  %0 = tosa.identity %t : (!t) -> !t
  %1 = tosa.concat %t, %u {axis = 0 : i32} : (!t, !t) -> tensor<8xf32>
  %2 = tosa.pad %t, %edges, %x : (!t, !tosa.shape<2>, !one) -> tensor<6xf32>
  %3 = tosa.reshape %rows, %four : (!rows, !shape) -> !t
  %4 = tosa.reverse %t {axis = 0 : i32} : (!t) -> !t
  %5 = tosa.slice %t, %two, %two : (!t, !shape, !shape) -> tensor<2xf32>
  %6 = tosa.tile %t, %two : (!t, !shape) -> tensor<8xf32>
  %7 = tosa.transpose %rows {perms = array<i32: 0, 2, 1>} : (!rows) -> !rows
  %8 = tosa.gather %rows, %at : (!rows, tensor<1x1xi32>) -> tensor<1x1x2xf32>
  %9 = tosa.scatter %7, %at, %8 : (!rows, tensor<1x1xi32>, tensor<1x1x2xf32>) -> !rows
  %10 = "tosa.dim"(%t) {axis = 0 : i32} : (!t) -> !shape
  %11 = tosa.maximum %t, %u : (!t, !t) -> !t
  %12 = "tosa.minimum"(%t, %u) {nan_mode = #tosa.nan_mode<IGNORE>} : (!t, !t) -> !t
  %13 = tosa.clamp %t {min_val = 0.5 : f32, max_val = 2.0 : f32} : (!t) -> !t
  %14 = tosa.argmax %t {axis = 0 : i32} : (!t) -> tensor<i32>
  return %13 : !t
}

func.func @computing(%t: !t, %zero: !one, %a: !rows, %b: !rows, %image: !image, %taps: !image, %planes: tensor<2x2x1x1xf32>, %volume: tensor<1x1x2x2x1xf32>, %bias: !one, %shift: tensor<1xi8>) {
  %0 = tosa.matmul %a, %b, %zero, %zero : (!rows, !rows, !one, !one) -> !rows
  %1 = tosa.conv2d %image, %taps, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (!image, !image, !one, !one, !one) -> tensor<1x1x1x1xf32>
  %2 = tosa.conv3d %volume, %volume, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1, 1>, pad = array<i64: 0, 0, 0, 0, 0, 0>, stride = array<i64: 1, 1, 1>} : (tensor<1x1x2x2x1xf32>, tensor<1x1x2x2x1xf32>, !one, !one, !one) -> tensor<1x1x1x1x1xf32>
  %3 = tosa.depthwise_conv2d %image, %planes, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (!image, tensor<2x2x1x1xf32>, !one, !one, !one) -> tensor<1x1x1x1xf32>
  %4 = tosa.transpose_conv2d %image, %taps, %bias, %zero, %zero {acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (!image, !image, !one, !one, !one) -> tensor<1x3x3x1xf32>
  %5 = tosa.avg_pool2d %image, %zero, %zero {acc_type = f32, kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (!image, !one, !one) -> tensor<1x1x1x1xf32>
  %6 = tosa.max_pool2d %image {kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (!image) -> tensor<1x1x1x1xf32>
  %7 = tosa.reduce_sum %t {axis = 0 : i32} : (!t) -> !one
  return
}
