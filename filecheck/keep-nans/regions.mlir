// RUN: nanpass-opt %s -p nanpass-keep-nans | filecheck %s

// The product reaches the test only on the next iteration.
// CHECK-LABEL: @for
// CHECK: arith.mulf %a, %x : f32
// CHECK: arith.addf %b, %x fastmath<nnan>
func.func @for(%x: f32, %n: index) -> f32 {
  %r:2 = scf.for %i = %n to %n step %n iter_args(%a = %x, %b = %x) -> (f32, f32) {
    nanpass.check %a, "a" : f32
    %product = arith.mulf %a, %x fastmath<nnan> : f32
    %sum = arith.addf %b, %x fastmath<nnan> : f32
    scf.yield %product, %sum : f32, f32
  }
  return %r#1 : f32
}

// CHECK-LABEL: @while_if_and_branch
// CHECK-NOT: fastmath
func.func @while_if_and_branch(%x: f32, %go: i1) {
  %start = arith.addf %x, %x fastmath<nnan> : f32
  %end = scf.while (%a = %start) : (f32) -> f32 {
    scf.condition(%go) %a : f32
  } do {
  ^bb0(%b: f32):
    %next = scf.if %go -> (f32) {
      %product = arith.mulf %b, %b fastmath<ninf> : f32
      scf.yield %product : f32
    } else {
      scf.yield %b : f32
    }
    scf.yield %next : f32
  }
  cf.cond_br %go, ^test(%end : f32), ^test(%x : f32)
^test(%y: f32):
  nanpass.check %y, "y" : f32
  return
}
