// REQUIRES: mlir-reader
// RUN: not nanpass-run %s | filecheck %s

// The negative element takes the other branch, so only the zero is at fault.
// CHECK: error: log(0) is -inf
// CHECK: element: [2] of f32[3]; 1 of 3 affected
// CHECK: 1 error
func.func @main() -> tensor<3xf32> {
  %zero = arith.constant 0.0 : f32
  %values = arith.constant dense<[4.0, -1.0, 0.0]> : tensor<3xf32>
  %result = tensor.generate {
  ^bb0(%i: index):
    %x = tensor.extract %values[%i] : tensor<3xf32>
    %allowed = arith.cmpf oge, %x, %zero : f32
    %y = scf.if %allowed -> f32 {
      %root = math.sqrt %x : f32
      %log = math.log %root : f32
      scf.yield %log : f32
    } else {
      scf.yield %zero : f32
    }
    tensor.yield %y : f32
  } : tensor<3xf32>
  return %result : tensor<3xf32>
}
