// REQUIRES: mlir-reader
// RUN: not nanpass-run %s --fail-on warning | filecheck %s

// A program whose only output is what it prints is not called clean.
// CHECK: ( nan, 1 )
// CHECK: arith.divf
func.func @main() {
  %x = arith.constant dense<[0.0, 2.0]> : vector<2xf32>
  %y = arith.divf %x, %x : vector<2xf32>
  vector.print %y : vector<2xf32>
  return
}
