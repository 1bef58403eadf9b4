// REQUIRES: mlir-opt, mlir-runner
// RUN: nanpass-opt %s -p nanpass-lower \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:       --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts -o %t
// RUN: not --crash mlir-runner -O3 -e main -entry-point-result=void %t | filecheck %s

// The message reaches a pipe, and nothing in the label is taken for a format.
// CHECK: -inf at index 2 of `50%s "über"
// CHECK-NEXT: second line`
// CHECK-NOT: never
func.func @main() {
  %x = arith.constant dense<[[1.0, 2.0], [0xFF800000, 0x7FC00000]]> : tensor<2x2xf32>
  nanpass.check %x, "50%s \"über\"\nsecond line" : tensor<2x2xf32>
  nanpass.check %x, "never reached" : tensor<2x2xf32>
  return
}
