// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-insert-checks -o /dev/null 2>&1 | filecheck %s

// A body that can be given no further output is named in a warning, if it makes a NaN and hides it.
// CHECK: tensor.generate at {{.*}}closed-body.mlir:8:12: a NaN or an inf that its body makes and then casts or compares is not checked
// CHECK-NOT: warning
func.func @main(%x: f32) -> (tensor<2xi32>, tensor<2xi32>) {
  %hides = tensor.generate {
  ^bb0(%i: index):
    %root = math.sqrt %x : f32
    %whole = arith.fptosi %root : f32 to i32
    tensor.yield %whole : i32
  } : tensor<2xi32>
  %makes_none = tensor.generate {
  ^bb0(%i: index):
    %whole = arith.fptosi %x : f32 to i32
    tensor.yield %whole : i32
  } : tensor<2xi32>
  return %hides, %makes_none : tensor<2xi32>, tensor<2xi32>
}
