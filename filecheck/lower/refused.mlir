// RUN: nanpass-opt %s --split-input-file --verify-diagnostics -p 'nanpass-lower{mode=status}' | filecheck %s

// CHECK: cannot lower the check `inner`: it runs in the body of a `scf.parallel`, which cannot return a status
func.func private @callee(%x: f32) {
  nanpass.check %x, "inner" : f32
  return
}
func.func @main(%x: f32, %n: index) {
  "scf.parallel"(%n, %n, %n) <{operandSegmentSizes = array<i32: 1, 1, 1, 0>}> ({
  ^bb0(%i: index):
    func.call @callee(%x) : (f32) -> ()
    "scf.reduce"() : () -> ()
  }) : (index, index, index) -> ()
  return
}

// -----

// CHECK: cannot lower the check `indirect`: it runs in @callee, which a `func.constant` uses
func.func private @callee(%x: f32) {
  nanpass.check %x, "indirect" : f32
  return
}
func.func @main() -> ((f32) -> ()) {
  %f = "func.constant"() <{value = @callee}> : () -> ((f32) -> ())
  return %f : (f32) -> ()
}

// -----

// CHECK: cannot lower the check `loose`: it is outside any `func.func`
%x = arith.constant 0x7FC00000 : f32
nanpass.check %x, "loose" : f32
