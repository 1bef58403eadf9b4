// As upstream.mlir, for IREE's dialects.
!t = tensor<4xf32>

func.func @tensors(%t: !t, %x: f32, %i: index) -> !t {
  %two = arith.constant 2 : index
  %0 = util.optimization_barrier %t : !t
  %1 = flow.tensor.reshape %t : !t -> tensor<2x2xf32>
  %2 = flow.tensor.slice %t[%i for %two] : !t -> tensor<2xf32>
  %3 = flow.tensor.update %2, %t[%two] : tensor<2xf32> -> %t as !t
  %4 = flow.tensor.load %t[%i] : !t
  %5 = flow.tensor.store %x, %t[%i] : !t
  %6 = hal.tensor.export %t : !t -> !hal.buffer_view
  %7 = hal.buffer_view.dim<%6 : !hal.buffer_view>[0] : index
  return %5 : !t
}

func.func @ranking(%t: !t, %best: tensor<2xf32>, %at: tensor<2xi32>) {
  %0 = "iree_linalg_ext.sort"(%t, %t) <{dimension = 0, operandSegmentSizes = array<i32: 1, 1>}> ({
  ^bb0(%a: f32, %b: f32):
    %below = arith.cmpf olt, %a, %b : f32
    iree_linalg_ext.yield %below : i1
  }) : (!t, !t) -> !t
  %1:2 = iree_linalg_ext.topk dimension(0) ins(%t : !t) outs(%best, %at : tensor<2xf32>, tensor<2xi32>) {
  ^bb0(%a: f32, %b: f32):
    %above = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %above : i1
  } -> tensor<2xf32>, tensor<2xi32>
  return
}
