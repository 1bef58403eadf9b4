// RUN: nanpass-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s
// RUN: not nanpass-opt %s --split-input-file --verify-diagnostics

// CHECK: diagnostics.mlir:6:3: {{.*}}return
func.func @wrong_result(%x: f32) -> i32 {
  return %x : f32
}

// -----

// CHECK: diagnostics.mlir:13:{{[0-9]+}}:
// CHECK-NEXT: func.func @cut(%x: ) {
func.func @cut(%x: ) {

// -----

// CHECK: func.func private @fine
func.func private @fine()
