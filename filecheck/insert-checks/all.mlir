// RUN: nanpass-opt %s -p 'nanpass-insert-checks{report=all}' | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: nanpass.check %x, "argument 0 of @main at {{.*}}" {inserted = "argument"} : f32
// CHECK-NEXT: %one = arith.constant
// CHECK-NEXT: nanpass.check %one, "arith.constant at {{.*}}" {inserted = "op"} : f32
// CHECK-NEXT: %sum = arith.addf
// CHECK-NEXT: nanpass.check %sum, "arith.addf at {{.*}}" {inserted = "op"} : f32
// CHECK-NEXT: return
func.func @main(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %sum = arith.addf %x, %one : f32
  return %sum : f32
}
