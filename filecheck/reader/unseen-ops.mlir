// RUN: nanpass-opt %s -p dce,cse 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix WARNED < %t

// WARNED: dce: warning: {{.*}} skip them: math.isnan, other.*
// WARNED-NOT: warning

// CHECK-LABEL: @unused
// CHECK-NEXT: "math.isnan"
// CHECK-NEXT: "other.op"
// CHECK-NEXT: return
func.func @unused(%x: f32) {
  %0 = "math.isnan"(%x) : (f32) -> i1
  %1 = "other.op"(%x) : (f32) -> f32
  %2 = "math.exp"(%x) : (f32) -> f32
  return
}
