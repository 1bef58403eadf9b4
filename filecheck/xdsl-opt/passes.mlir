// RUN: xdsl-opt %s -p nanpass-guard-casts,nanpass-insert-checks,nanpass-keep-nans | xdsl-opt | filecheck %s

// CHECK: %y = math.exp %x : f32
// CHECK-NEXT: nanpass.check %y, "math.exp{{.*}}" reads(%x : f32)
// CHECK: arith.cmpf uno, %y, %y
func.func @main(%x: f32) -> i32 {
  %y = math.exp %x fastmath<nnan> : f32
  %i = arith.fptosi %y : f32 to i32
  return %i : i32
}
