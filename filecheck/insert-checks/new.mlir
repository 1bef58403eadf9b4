// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: nanpass.check %x, "argument 0 of @main at {{.*}}" nan_only
// CHECK-NEXT: %mask = arith.constant
// CHECK-NEXT: %sum = arith.addf
// CHECK-NEXT: nanpass.check %sum, "arith.addf at net.py:6:2" reads(%x, %mask : f32, f32)
// CHECK-NEXT: arith.addi
// CHECK-NEXT: nanpass.check %sum, "result 0 of @main at {{.*}}" nan_only
// CHECK-NEXT: return
func.func @main(%x: f32, %n: i32) -> (f32, i32) {
  %mask = arith.constant 0xFF800000 : f32
  %sum = arith.addf %x, %mask : f32 loc("net.py":6:2)
  %twice = arith.addi %n, %n : i32
  return %sum, %twice : f32, i32
}

// CHECK-LABEL: @helper
// CHECK-NEXT: return
func.func private @helper(%x: f32) -> f32 {
  return %x : f32
}
