// As upstream.mlir, for StableHLO and CHLO.
!t = tensor<4xf32>
!s = tensor<f32>
!a = tensor<2x2xf32>
!n = tensor<1xi32>

func.func @moves(%t: !t, %x: !s, %a: !a, %i: tensor<i32>, %zero: !n, %c: tensor<4xi1>) -> !t {
  %one = stablehlo.constant dense<1> : !n
  %four = stablehlo.constant dense<4> : !n
  %two = stablehlo.constant dense<2> : tensor<i32>
  %0 = stablehlo.optimization_barrier %t : !t
  %1 = stablehlo.broadcast %x, sizes = [4] : (!s) -> !t
  %2 = stablehlo.broadcast_in_dim %x, dims = [] : (!s) -> !t
  %3 = stablehlo.dynamic_broadcast_in_dim %x, %four, dims = [] : (!s, !n) -> !t
  %4 = stablehlo.concatenate %t, %1, dim = 0 : (!t, !t) -> tensor<8xf32>
  %5 = stablehlo.pad %t, %x, low = [1], high = [0], interior = [1] : (!t, !s) -> tensor<8xf32>
  %6 = stablehlo.dynamic_pad %t, %x, %one, %zero, %one : (!t, !s, !n, !n, !n) -> tensor<8xf32>
  %7 = stablehlo.reshape %a : (!a) -> !t
  %8 = stablehlo.dynamic_reshape %a, %four : (!a, !n) -> !t
  %9 = stablehlo.reverse %t, dims = [0] : !t
  %10 = stablehlo.transpose %a, dims = [1, 0] : (!a) -> !a
  %11 = stablehlo.slice %t [1:3] : (!t) -> tensor<2xf32>
  %12 = stablehlo.dynamic_slice %t, %i, sizes = [2] : (!t, tensor<i32>) -> tensor<2xf32>
  %13 = stablehlo.real_dynamic_slice %t, %one, %four, %one : (!t, !n, !n, !n) -> tensor<3xf32>
  %14 = stablehlo.dynamic_update_slice %t, %11, %i : (!t, tensor<2xf32>, tensor<i32>) -> !t
  %15 = "stablehlo.gather"(%t, %one) {slice_sizes = array<i64: 2>, dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0], index_vector_dim = 0>} : (!t, !n) -> tensor<2xf32>
  %16 = "stablehlo.dynamic_gather"(%t, %zero, %four) {dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0], index_vector_dim = 0>} : (!t, !n, !n) -> !t
  %17 = "stablehlo.torch_index_select"(%t, %one) {dim = 0 : i64, batch_dims = 0 : i64} : (!t, !n) -> tensor<1xf32>
  %18 = stablehlo.set_dimension_size %t, %two, dim = 0 : (!t, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>>
  %19 = stablehlo.get_dimension_size %t, dim = 0 : (!t) -> tensor<i32>
  %20 = stablehlo.partition_id : tensor<ui32>
  %21 = stablehlo.replica_id : tensor<ui32>
  %22 = stablehlo.select %c, %t, %1 : tensor<4xi1>, !t
  %23 = chlo.broadcast_select %c, %t, %x : (tensor<4xi1>, !t, !s) -> !t
  return %22 : !t
}

func.func @counts() {
  %size = stablehlo.constant dense<70000> : !n
  %0 = stablehlo.iota dim = 0 : !t
  %1 = stablehlo.iota dim = 0 : tensor<600xf32>
  %2 = stablehlo.iota dim = 0 : tensor<70000xf32>
  %3 = stablehlo.dynamic_iota %size, dim = 0 : (!n) -> tensor<?xf32>
  return
}

func.func @computing(%t: !t, %x: !s, %a: !a, %b: !a, %image: tensor<1x1x4xf32>, %taps: tensor<1x1x2xf32>, %groups: tensor<1x2x2xf32>, %edges: tensor<1x2xi32>) {
  %sizes = stablehlo.constant dense<2> : !n
  %0 = stablehlo.dot %a, %b : (!a, !a) -> !a
  %1 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (!a, !a) -> !a
  %2 = stablehlo.einsum %a, %b, config = "ij,jk->ik" : (!a, !a) -> !a
  %3 = stablehlo.convolution(%image, %taps) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[1, 0]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x4xf32>, tensor<1x1x2xf32>) -> tensor<1x1x4xf32>
  %4 = "stablehlo.dynamic_conv"(%image, %taps, %edges) {dimension_numbers = #stablehlo.conv<[b, f, 0]x[o, i, 0]->[b, f, 0]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x1x4xf32>, tensor<1x1x2xf32>, tensor<1x2xi32>) -> tensor<1x1x3xf32>
  %5 = "chlo.ragged_dot"(%a, %groups, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>} : (!a, tensor<1x2x2xf32>, !n) -> !a
  %6 = stablehlo.reduce_precision %t, format = e3m2 : !t
  %7:2 = chlo.top_k(%t, k = 2) : !t -> (tensor<2xf32>, tensor<2xi32>)
  %8 = "stablehlo.sort"(%t) ({
  ^bb0(%p: !s, %q: !s):
    %less = stablehlo.compare LT, %p, %q, TOTALORDER : (!s, !s) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64} : (!t) -> !t
  %9 = stablehlo.reduce(%t init: %x) applies stablehlo.add across dimensions = [0] : (!t, !s) -> !s
  %10 = stablehlo.reduce(%t init: %x) applies stablehlo.maximum across dimensions = [0] : (!t, !s) -> !s
  return
}
