// REQUIRES: mlir-opt, mlir-translate
// RUN: nanpass-opt %s -p 'nanpass-insert-checks{report=all}' | filecheck %s
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{mode=saturate}' | mlir-translate --mlir-to-llvmir | filecheck %s --check-prefix=FOLDED

// CHECK-NOT: nanpass.check
// FOLDED: @whole = constant i32 0
llvm.mlir.global constant @whole() : i32 {
  %zero = llvm.mlir.constant(0.0 : f32) : f32
  %nan = llvm.fdiv %zero, %zero : f32
  %i = llvm.fptosi %nan : f32 to i32
  llvm.return %i : i32
}

// CHECK: sym_name = "main"
// CHECK: nanpass.check
llvm.func @main(%x: f32) {
  llvm.return
}
