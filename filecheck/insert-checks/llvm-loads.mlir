// REQUIRES: mlir-reader
// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s

// What is taken out of memory or a struct is not computed there, so an inf in it is not new.
llvm.func @frexpf(f32, !llvm.ptr) -> f32
llvm.func @main(%p: !llvm.ptr, %rows: !llvm.array<2 x vector<4xf32>>) {
  // CHECK: label = "llvm.load{{[^"]*}}", nan_only
  %x = llvm.load %p : !llvm.ptr -> f32
  // CHECK: label = "llvm.extractvalue{{[^"]*}}", nan_only
  %row = llvm.extractvalue %rows[0] : !llvm.array<2 x vector<4xf32>>
  // CHECK: label = "llvm.fmul{{[^"]*}}", inserted
  %y = llvm.fmul %x, %x : f32
  // CHECK: label = "llvm.call{{[^"]*}}", inserted
  %z = llvm.call @frexpf(%y, %p) : (f32, !llvm.ptr) -> f32
  llvm.return
}
