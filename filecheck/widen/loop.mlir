// RUN: nanpass-opt %s -p 'nanpass-widen{at="arith.addf"}' | filecheck %s

// The sum is carried wide, and the value that no chosen op touches is not.
// CHECK: scf.for {{.*}} -> (f32, f16)
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK-NEXT: arith.negf {{.*}} : f16
// CHECK-NEXT: scf.yield
// CHECK: arith.truncf
func.func @main(%x: f16, %from: index, %to: index, %step: index) -> (f16, f16) {
  %sum, %sign = scf.for %i = %from to %to step %step iter_args(%s = %x, %t = %x) -> (f16, f16) {
    %next = arith.addf %s, %x : f16
    %flipped = arith.negf %t : f16
    scf.yield %next, %flipped : f16, f16
  }
  return %sum, %sign : f16, f16
}
