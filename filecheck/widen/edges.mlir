// RUN: nanpass-opt %s -p 'nanpass-widen{at="math.exp","math.log"}' | filecheck %s
// RUN: nanpass-opt %s -p 'nanpass-widen{at="math.exp","math.log"},nanpass-widen{at="math.exp","math.log"}' 2>/dev/null | filecheck %s

// A value stays wide through a select that nobody chose. Other users get it narrowed.
// CHECK-LABEL: @between(%x: f16, %c: i1) -> (f16, f16)
// CHECK-NEXT: %[[X:.*]] = "arith.extf"(%x) : (f16) -> f32
// CHECK-NEXT: %[[ONE:.*]] = arith.constant 1.{{0*}}e+00 : f32
// CHECK-NEXT: %e = math.exp %[[X]] : f32
// CHECK-NEXT: %[[E:.*]] = "arith.truncf"(%e) : (f32) -> f16
// CHECK-NEXT: %s = arith.select %c, %e, %[[ONE]] : f32
// CHECK-NEXT: %l = math.log %s : f32
// CHECK-NEXT: %[[L:.*]] = "arith.truncf"(%l) : (f32) -> f16
// CHECK-NEXT: %n = arith.negf %[[E]] : f16
// CHECK-NEXT: return %[[L]], %n
func.func @between(%x: f16, %c: i1) -> (f16, f16) {
  %one = arith.constant 1.0 : f16
  %e = math.exp %x : f16
  %s = arith.select %c, %e, %one : f16
  %l = math.log %s : f16
  %n = arith.negf %e : f16
  return %l, %n : f16, f16
}

// CHECK-LABEL: @wide_already
// CHECK-NEXT: math.exp %x : f64
// CHECK-NEXT: return
func.func @wide_already(%x: f64) -> f64 {
  %e = math.exp %x : f64
  return %e : f64
}
