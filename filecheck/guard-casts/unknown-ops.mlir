// RUN: nanpass-opt %s -p nanpass-guard-casts -o /dev/null 2>&1 | filecheck %s --check-prefix=WARNING
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{also="acme.to_*"},nanpass-guard-casts{also=acme}' 2>&1 | filecheck %s
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{also="acme.to_itn"}' -o /dev/null 2>&1 | filecheck %s --check-prefix=TYPO

// One warning for each kind of op, and none for a test, a bitcast or a size.
// WARNING: acme.to_int at {{.*}} and 1 more: it takes floats and gives integers, and is not guarded; if it converts them, `also="acme.to_int"` guards its operands
// WARNING-NOT: warning
// TYPO: `also=acme.to_itn` matches no op{{.*}}acme.to_int

// CHECK-NOT: warning
// CHECK: %[[NAN:.*]] = {{"?}}arith.cmpf{{.*}}%x, %x
// CHECK-NEXT: %[[ZERO:.*]] = {{"?}}arith.constant
// CHECK-NEXT: %[[SAFE:.*]] = {{"?}}arith.select{{.*}}%[[NAN]], %[[ZERO]], %x
// CHECK-NEXT: "acme.to_int"(%n, %[[SAFE]])
func.func @main(%x: f32, %v: vector<4xf32>, %n: i32) {
  %a = "acme.to_int"(%n, %x) : (i32, f32) -> i32
  %b = "acme.to_int"(%n, %v) : (i32, vector<4xf32>) -> vector<4xi8>
  %c = "other.is_small"(%x) : (f32) -> i1
  %d = "other.bitcast"(%x) : (f32) -> i32
  %e = "other.size"(%v) : (vector<4xf32>) -> index
  return
}
