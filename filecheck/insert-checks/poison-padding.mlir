// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p 'nanpass-insert-checks{report=all}' | filecheck %s

// To branch on poison is undefined, so only the slice that leaves the padding out is looked at.
// CHECK: "tensor.pad"
// CHECK-NOT: nanpass.check
// CHECK: "math.exp"
// CHECK-NEXT: %[[USED:.*]] = "tensor.extract_slice"{{.*}}nanpass_inserted
// CHECK-NEXT: "nanpass.check"(%[[USED]]) {label = "math.exp
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %poison = ub.poison : f32
  %padded = tensor.pad %x low[0] high[1] {
  ^bb0(%i: index):
    tensor.yield %poison : f32
  } : tensor<3xf32> to tensor<4xf32>
  %exp = math.exp %padded : tensor<4xf32>
  %y = tensor.extract_slice %exp[0] [3] [1] : tensor<4xf32> to tensor<3xf32>
  return %y : tensor<3xf32>
}
