// As upstream.mlir, for torch-mlir's tm_tensor.
!t = tensor<4xf32>

func.func @ranking(%t: !t, %best: tensor<2xf32>, %at: tensor<2xi32>) {
  %0 = tm_tensor.sort dimension(0) outs(%t : !t) {
  ^bb0(%a: f32, %b: f32):
    %ordered = arith.cmpf ole, %a, %b : f32
    tm_tensor.yield %ordered : i1
  } -> !t
  %1:2 = tm_tensor.topk dimension(0) ins(%t : !t) outs(%best, %at : tensor<2xf32>, tensor<2xi32>) {
  ^bb0(%a: f32, %b: f32):
    %above = arith.cmpf ogt, %a, %b : f32
    tm_tensor.yield %above : i1
  } -> tensor<2xf32>, tensor<2xi32>
  return
}
