// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-guard-casts | mlir-opt | filecheck %s

// A named op has no room for a guard, so it becomes a generic one.

// CHECK-LABEL: @converting
// CHECK: linalg.generic {{.*}} iterator_types = ["parallel", "parallel", "reduction"]
// CHECK-COUNT-2: arith.cmpf uno
// CHECK: arith.muli
func.func @converting(%x: tensor<2x2xf32>, %sum: tensor<2x2xi32>) -> tensor<2x2xi32> {
  %y = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%sum : tensor<2x2xi32>) -> tensor<2x2xi32>
  return %y : tensor<2x2xi32>
}

// CHECK-LABEL: @plain
// CHECK-NEXT: linalg.copy
func.func @plain(%x: tensor<2xf32>, %out: tensor<2xf32>) -> tensor<2xf32> {
  %y = linalg.copy ins(%x : tensor<2xf32>) outs(%out : tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
