// RUN: nanpass-opt %s -p 'nanpass-widen{at="@inside","math"}' | filecheck %s

// CHECK-LABEL: @inside
// CHECK-NEXT: %e = math.exp %x : f32
// CHECK-NEXT: %l = math.log %e : f32
// CHECK-NEXT: return %l
func.func @inside(%x: f32) -> f32 {
  %e = math.exp %x : f32
  %half = arith.truncf %e : f32 to f16
  %back = arith.extf %half : f16 to f32
  %l = math.log %back : f32
  return %l : f32
}

// CHECK-LABEL: @not_chosen
// CHECK: arith.truncf %e : f32 to f16
func.func @not_chosen(%x: f32) -> f16 {
  %e = math.exp %x : f32
  %half = arith.truncf %e : f32 to f16
  %l = math.log %half : f16
  return %l : f16
}
