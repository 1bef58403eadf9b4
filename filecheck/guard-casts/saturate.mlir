// RUN: nanpass-opt %s -p 'nanpass-guard-casts{mode=saturate}' | filecheck %s

// 2^31-1 is no f32, so the bound is the float below it.
// CHECK-LABEL: @single
// CHECK: %[[HIGH:.*]] = arith.constant {{2.1474835(2|20)?[eE]\+0?9|0x4EFFFFFF}} : f32
// CHECK-NEXT: arith.cmpf ogt, %x, %[[HIGH]]
// CHECK-NEXT: arith.constant 2147483647 : i32
// CHECK: arith.cmpf olt, %x
// CHECK-NEXT: arith.constant -2147483648 : i32
// CHECK: %[[NAN:.*]] = arith.cmpf uno, %x, %x
// CHECK: %[[SAFE:.*]] = arith.select %[[NAN]]
// CHECK-NEXT: return %[[SAFE]]
func.func @single(%x: f32) -> i32 {
  %i = arith.fptosi %x : f32 to i32
  return %i : i32
}

// Only inf is too large here.
// CHECK-LABEL: @half
// CHECK: arith.constant 6.550400e+04 : f16
// CHECK: arith.constant -1 : i32
// CHECK: arith.constant 0.000000e+00 : f16
func.func @half(%x: f16) -> i32 {
  %i = arith.fptoui %x : f16 to i32
  return %i : i32
}
