// As upstream.mlir, for the ops that only XLA's own dialect has.
!t = tensor<4xf32>

func.func @tensors(%t: !t) -> !t {
  %0 = "mhlo.copy"(%t) : (!t) -> !t
  %1 = "mhlo.bitcast"(%t) {source_layout = dense<0> : tensor<1xindex>, result_layout = dense<[0, 1]> : tensor<2xindex>}
    : (!t) -> tensor<2x2xf32>
  %2:2 = "mhlo.topk"(%t) <{k = 2 : i64}> : (!t) -> (tensor<2xf32>, tensor<2xi32>)
  return %0 : !t
}
