// RUN: nanpass-opt %s -p nanpass-keep-nans | filecheck %s

// CHECK-LABEL: @uno
// CHECK-NEXT: arith.addf %x, %x fastmath<reassoc,nsz,arcp,contract,afn>
// CHECK-NEXT: arith.mulf %a, %x fastmath<nsz>
// CHECK-NEXT: arith.cmpf uno, %b, %x : f32
// CHECK-NEXT: arith.divf %b, %x fastmath<fast>
func.func @uno(%x: f32) -> (i1, f32) {
  %a = arith.addf %x, %x fastmath<fast> : f32
  %b = arith.mulf %a, %x fastmath<nnan,nsz> : f32
  %nan = arith.cmpf uno, %b, %x fastmath<nnan,ninf> : f32
  %after = arith.divf %b, %x fastmath<fast> : f32
  return %nan, %after : i1, f32
}

// CHECK-LABEL: @other_tests
// CHECK-NOT: fastmath
func.func @other_tests(%x: f32, %exponent: i32) -> (i1, i1, i1) {
  %a = arith.addf %x, %x fastmath<nnan> : f32
  %differs = arith.cmpf une, %a, %a : f32
  %b = arith.mulf %x, %x fastmath<ninf> : f32
  %inf = arith.constant 0x7F800000 : f32
  %overflowed = arith.cmpf oeq, %b, %inf : f32
  %c = arith.divf %x, %x fastmath<nnan> : f32
  %bits = arith.bitcast %c : f32 to i32
  %masked = arith.andi %bits, %exponent : i32
  %special = arith.cmpi eq, %masked, %exponent : i32
  %d = arith.subf %x, %x fastmath<nnan> : f32
  nanpass.check %d, "d" : f32
  return %differs, %overflowed, %special : i1, i1, i1
}

// CHECK-LABEL: @no_test
// CHECK-NEXT: fastmath<fast>
// CHECK-NEXT: fastmath<fast>
func.func @no_test(%x: f32) -> i1 {
  %a = arith.addf %x, %x fastmath<fast> : f32
  %less = arith.cmpf olt, %a, %x fastmath<fast> : f32
  return %less : i1
}
