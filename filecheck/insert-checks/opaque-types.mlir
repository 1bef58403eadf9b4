// RUN: nanpass-opt %s -p nanpass-insert-checks -o /dev/null 2>&1 | filecheck %s
// RUN: nanpass-opt %s -p nanpass-guard-casts -o /dev/null 2>&1 | filecheck %s --check-prefix=GUARD

// One warning for each kind of type, and none for a type without floats.
// CHECK: func.func at {{.*}} and 1 more: nanpass cannot see into types such as !acme.array<4xf32>, so values of those types are not checked
// CHECK-NOT: warning
// GUARD: acme.log at {{.*}} and 1 more: nanpass cannot see into types such as !acme.array<4xf32>, so no conversion of them is guarded
// GUARD-NOT: warning
func.func @main(%x: !acme.array<4xf32>, %buffer: !acme.buf32) -> !acme.list<i32> {
  %y = "acme.log"(%x, %buffer) : (!acme.array<4xf32>, !acme.buf32) -> !acme.array<4xbf16>
  %i = "acme.convert"(%y) : (!acme.array<4xbf16>) -> !acme.list<i32>
  return %i : !acme.list<i32>
}
