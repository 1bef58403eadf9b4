// RUN: nanpass-opt %s -p nanpass-guard-casts,nanpass-guard-casts | filecheck %s
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{mode=saturate}' | filecheck %s --check-prefix SATURATE

// CHECK-LABEL: @main
// CHECK-NEXT: %[[ZERO:.*]] = nanpass.constant 0.0 : f32
// CHECK-NEXT: %[[SAFE:.*]] = nanpass.replace_nan %x, %[[ZERO]]
// CHECK-NEXT: %i = nanpass.cast %[[SAFE]] :
// CHECK-NEXT: %truth = nanpass.cast %x :

// SATURATE: %i = nanpass.cast %x, saturate :
// SATURATE-NEXT: %truth = nanpass.cast %x :
func.func @main(%x: tensor<?xf32>) -> (tensor<?xi32>, tensor<?xi1>) {
  %i = nanpass.cast %x : (tensor<?xf32>) -> tensor<?xi32>
  %truth = nanpass.cast %x : (tensor<?xf32>) -> tensor<?xi1>
  return %i, %truth : tensor<?xi32>, tensor<?xi1>
}
