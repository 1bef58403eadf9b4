// RUN: not xdsl-opt %s -p nanpass-insert-checks 2>&1 | filecheck %s
// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s --check-prefix KEPT

// CHECK: holds 4.28658e+09, which is what xDSL's parser makes of a dense -inf (0xFF800000). Run the pass with `nanpass-opt`
// KEPT: dense<0xFF800000>
func.func @mask() -> tensor<2xf32> {
  %mask = arith.constant dense<0xFF800000> : tensor<2xf32>
  return %mask : tensor<2xf32>
}
