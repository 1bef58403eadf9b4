// RUN: nanpass-opt %s -p nanpass-guard-casts | filecheck %s

// CHECK-LABEL: @signed
// CHECK-NEXT: %i = arith.fptosi %x
// CHECK-NEXT: %[[NAN:.*]] = arith.cmpf uno, %x, %x
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK-NEXT: %[[SAFE:.*]] = arith.select %[[NAN]], %[[ZERO]], %i
// CHECK-NEXT: return %[[SAFE]]
func.func @signed(%x: f32) -> i32 {
  %i = arith.fptosi %x : f32 to i32
  return %i : i32
}

// CHECK-LABEL: @other_casts
// CHECK-NOT: arith.select
func.func @other_casts(%n: i32) -> f16 {
  %x = arith.sitofp %n : i32 to f32
  %half = arith.truncf %x : f32 to f16
  return %half : f16
}
