// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-insert-checks 2>&1 | filecheck %s

// CHECK: llvm.call at {{.*}}: its result is not checked, since it is a tail call
// CHECK: musttail
// CHECK-NEXT: llvm.return
llvm.func @other(f32) -> f32
llvm.func @main(%x: f32) -> f32 {
  %y = llvm.call musttail @other(%x) : (f32) -> f32
  llvm.return %y : f32
}
