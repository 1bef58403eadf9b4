// RUN: not nanpass-opt %s -p 'nanpass-lower{mode=status}' 2>&1 | filecheck %s
// REQUIRES: stablehlo-reader

// CHECK: cannot lower the check `x`: tensor<*xf32> has no rank, which StableHLO needs
func.func @main(%x: tensor<*xf32>, %y: tensor<f32>) -> tensor<f32> {
  nanpass.check %x, "x" : tensor<*xf32>
  %z = "stablehlo.abs"(%y) : (tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}
