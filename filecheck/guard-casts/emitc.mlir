// REQUIRES: mlir-opt, mlir-translate
// RUN: nanpass-opt %s -p nanpass-guard-casts,nanpass-guard-casts | mlir-translate --mlir-to-cpp | filecheck %s

// In C the cast of a NaN is undefined even if nothing uses it, so the guard comes first.

// CHECK-LABEL: statements(
// CHECK-NEXT: bool [[NAN:v.]] = v1 != v1;
// CHECK-NEXT: float [[ZERO:v.]] = 0.0
// CHECK-NEXT: float [[SAFE:v.]] = [[NAN]] ? [[ZERO]] : v1;
// CHECK-NEXT: (size_t) [[SAFE]];
emitc.func @statements(%x: f32) -> !emitc.size_t {
  %r = emitc.cast %x : f32 to !emitc.size_t
  emitc.return %r : !emitc.size_t
}

// CHECK-LABEL: expression(
// CHECK-NEXT: return (int32_t) (v1 != v1 ? 0.0e+00f : v1);
emitc.func @expression(%x: f32) -> i32 {
  %r = emitc.expression %x : (f32) -> i32 {
    %i = emitc.cast %x : f32 to i32
    emitc.yield %i : i32
  }
  emitc.return %r : i32
}

// CHECK-LABEL: no_integers(
// CHECK-NEXT: (double) v1;
// CHECK-NEXT: (bool) v2;
emitc.func @no_integers(%x: f32) -> i1 {
  %d = emitc.cast %x : f32 to f64
  %r = emitc.cast %d : f64 to i1
  emitc.return %r : i1
}
