// RUN: nanpass-opt %s -p 'nanpass-widen{at="block_1"}' --no-print-debuginfo | filecheck %s

// Only one layer is chosen, so the function that both call is copied.
// CHECK-LABEL: @main(%x: f16) -> f16
// CHECK-NEXT: %a = func.call @square(%x) : (f16) -> f16
// CHECK-NEXT: %b = func.call @square_wide(%a) : (f16) -> f32
// CHECK-NEXT: math.sqrt %b : f32
func.func @main(%x: f16) -> f16 {
  %a = func.call @square(%x) : (f16) -> f16 loc("jit(f)/block_0/jit(square)")
  %b = func.call @square(%a) : (f16) -> f16 loc("jit(f)/block_1/jit(square)")
  %c = math.sqrt %b : f16 loc("jit(f)/block_1/sqrt")
  return %c : f16
}

// CHECK-LABEL: private @square(
// CHECK-NEXT: arith.mulf %x, %x : f16
// CHECK-LABEL: private @square_wide(%x: f16) -> f32
// CHECK: arith.mulf {{.*}} : f32
// CHECK-NOT: func.func
func.func private @square(%x: f16) -> f16 {
  %y = arith.mulf %x, %x : f16
  return %y : f16
}
