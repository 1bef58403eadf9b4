// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-guard-casts,nanpass-guard-casts | mlir-opt --canonicalize | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[ZERO:.*]] = "tosa.const"() <{values = dense<0> : tensor<1x1xi8>}>
// CHECK-NEXT: %[[I:.*]] = tosa.cast %arg0
// CHECK-NEXT: %[[NUMBER:.*]] = tosa.equal %arg0, %arg0
// CHECK-NEXT: %[[SAFE:.*]] = tosa.select %[[NUMBER]], %[[I]], %[[ZERO]]
// CHECK-NEXT: %[[TRUTH:.*]] = tosa.cast %arg0
// CHECK-NEXT: return %[[SAFE]], %[[TRUTH]]
func.func @main(%x: tensor<?x4xf32>) -> (tensor<?x4xi8>, tensor<?x4xi1>) {
  %i = tosa.cast %x : (tensor<?x4xf32>) -> tensor<?x4xi8>
  %truth = tosa.cast %x : (tensor<?x4xf32>) -> tensor<?x4xi1>
  return %i, %truth : tensor<?x4xi8>, tensor<?x4xi1>
}
