// RUN: nanpass-opt %s -p 'nanpass-keep-nans{warn-only=true}' 2>&1 | filecheck %s

// CHECK: warning: a compiler may delete the test arith.cmpf at net.py:2:0, since arith.addf at net.py:1:0 has `ninf` and `nnan`
// CHECK-NOT: warning
// CHECK: arith.addf %x, %x fastmath<fast>
func.func @main(%x: f32) -> (i1, i1) {
  %sum = arith.addf %x, %x fastmath<fast> : f32 loc("net.py":1:0)
  %at_risk = arith.cmpf uno, %sum, %sum : f32 loc("net.py":2:0)
  %safe = arith.cmpf uno, %x, %x : f32
  return %at_risk, %safe : i1, i1
}
