// RUN: nanpass-opt %s -p nanpass-lower --print-op-generic | filecheck %s

// The clean path scans the value alone. What the op read is scanned after a hit.
func.func @main(%x: tensor<?x4xf32>, %y: f16) {
  // CHECK: sym_name = "main"
  // CHECK-NEXT: ^bb0([[X:%.*]]: tensor<?x4xf32>, [[Y:%.*]]: f16):
  // CHECK: [[KINDS:%.*]] = "func.call"([[X]]) {{.*}}"unsigned_kinds"
  // CHECK-NEXT: "func.call"([[X]], {{%.*}}, {{%.*}}, [[KINDS]], [[Y]]) <{callee = @nanpass_check_found}> {{.*}}nanpass_label = "sum"
  nanpass.check %x, "sum" reads(%y : f16) : tensor<?x4xf32>
  return
}

// CHECK: sym_name = "nanpass_check_found"
// CHECK-NEXT: ^bb0([[VALUE:%.*]]: tensor<?x4xf32>, {{%.*}}: i8, {{%.*}}: memref<?xi8>, {{%.*}}: i8, [[READ:%.*]]: f16):
// CHECK-NOT: func.call
// CHECK: "scf.if"
// CHECK-NEXT: "func.call"([[READ]]) {{.*}}"kinds"
// CHECK: "scf.if"
// CHECK-NEXT: "func.call"([[VALUE]], {{.*}}"find"
// CHECK: "func.call"{{.*}}"fail"
