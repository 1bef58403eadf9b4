// REQUIRES: stablehlo-reader
// RUN: nanpass-opt %s -p nanpass-guard-casts | nanpass-opt -p nanpass-guard-casts | filecheck %s

// CHECK: %[[I:.*]] = "stablehlo.convert"(%[[X:[^)]*]])
// CHECK-NEXT: %[[NAN:.*]] = "stablehlo.compare"(%[[X]], %[[X]]) {{.*}} NE>
// CHECK-NEXT: %[[ZERO:.*]] = "stablehlo.constant"() <{value = dense<0> : tensor<4xui8>}>
// CHECK-NEXT: %[[SAFE:.*]] = "stablehlo.select"(%[[NAN]], %[[ZERO]], %[[I]])
// CHECK-NEXT: %[[TRUTH:.*]] = "stablehlo.convert"
// CHECK-NEXT: "func.return"(%[[SAFE]], %[[TRUTH]])
func.func @main(%x: tensor<4xf32>) -> (tensor<4xui8>, tensor<4xi1>) {
  %i = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xui8>
  %truth = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xi1>
  return %i, %truth : tensor<4xui8>, tensor<4xi1>
}
