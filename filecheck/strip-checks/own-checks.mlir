// RUN: nanpass-opt %s -p nanpass-insert-checks,nanpass-strip-checks | filecheck %s
// RUN: nanpass-opt %s -p 'nanpass-insert-checks,nanpass-strip-checks{all=true}' | filecheck %s --check-prefix ALL

// CHECK-LABEL: @main
// CHECK-NEXT: math.exp
// CHECK-NEXT: nanpass.check %y, "mine" : f32
// CHECK-NEXT: return

// ALL-NOT: nanpass.check
func.func @main(%x: f32) -> f32 {
  %y = math.exp %x : f32
  nanpass.check %y, "mine" : f32
  return %y : f32
}
