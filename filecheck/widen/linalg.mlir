// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p 'nanpass-widen{at="linalg.matmul","math.sqrt"}' | mlir-opt | filecheck %s

// CHECK-LABEL: @main(%arg0: tensor<?x2xf16>, %arg1: tensor<2x2xf16>, %arg2: tensor<?x2xf16>) -> tensor<?x2xf16>
// CHECK: %[[M:.*]] = linalg.matmul ins({{.*}} : tensor<?x2xf32>, tensor<2x2xf32>) outs({{.*}} : tensor<?x2xf32>)
// CHECK-NEXT: linalg.generic {{.*}} ins(%[[M]] : tensor<?x2xf32>)
// CHECK: math.absf {{.*}} : f32
// CHECK-NEXT: math.sqrt {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to f16
#id = affine_map<(i, j) -> (i, j)>
!t = tensor<?x2xf16>
func.func @main(%a: !t, %b: tensor<2x2xf16>, %c: !t) -> !t {
  %m = linalg.matmul ins(%a, %b : !t, tensor<2x2xf16>) outs(%c : !t) -> !t
  %r = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%m : !t) outs(%c : !t) {
  ^bb0(%x: f16, %unused: f16):
    %size = math.absf %x : f16
    %root = math.sqrt %size : f16
    linalg.yield %root : f16
  } -> !t
  return %r : !t
}
