// RUN: nanpass-opt %s -p nanpass-keep-nans | filecheck %s

// CHECK-LABEL: @pair
// CHECK-NEXT: arith.addf %x, %x : f32
// CHECK-NEXT: arith.mulf %y, %y fastmath<nnan>
func.func private @pair(%x: f32, %y: f32) -> (f32, f32) {
  %tested = arith.addf %x, %x fastmath<nnan> : f32
  %other = arith.mulf %y, %y fastmath<nnan> : f32
  return %tested, %other : f32, f32
}

func.func private @is_nan(%x: f32) -> i1 {
  %nan = arith.cmpf uno, %x, %x : f32
  return %nan : i1
}

// CHECK-LABEL: @main
// CHECK-NEXT: arith.subf %x, %x : f32
// CHECK-NEXT: arith.divf %x, %x fastmath<nnan>
func.func @main(%x: f32) -> (i1, f32) {
  %a = arith.subf %x, %x fastmath<nnan> : f32
  %b = arith.divf %x, %x fastmath<nnan> : f32
  %tested, %other = func.call @pair(%a, %b) : (f32, f32) -> (f32, f32)
  %nan = func.call @is_nan(%tested) : (f32) -> i1
  return %nan, %other : i1, f32
}
