// RUN: nanpass-opt %s -p nanpass-insert-checks 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix=WARNING < %t

// CHECK-LABEL: @may_end_the_block
// CHECK: "acme.first"
// CHECK-NEXT: nanpass.check
// CHECK-NEXT: "acme.last"
// CHECK-NEXT: }
// WARNING: acme.last at {{.*}}: its result is not checked, since it may be its block's terminator
func.func private @may_end_the_block(%x: f32) {
  %y = "acme.first"(%x) : (f32) -> f32
  %z = "acme.last"(%y) : (f32) -> f32
}

// A module has no terminator.
// CHECK: "acme.at_the_top"
// CHECK-NEXT: nanpass.check
// WARNING-NOT: warning
%top = "acme.at_the_top"() : () -> f32
