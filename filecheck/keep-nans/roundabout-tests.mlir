// REQUIRES: mlir-opt, mlir-translate, opt
// RUN: mlir-translate --mlir-to-llvmir %s | opt -O2 -S | filecheck %s --check-prefix=FOLDED
// RUN: nanpass-opt %s -p nanpass-keep-nans | mlir-translate --mlir-to-llvmir | opt -O2 -S | filecheck %s

llvm.func @__isnanf(f32) -> i32
llvm.func @is_nanny(f32) -> i32

// CHECK-LABEL: @difference(
// CHECK: fcmp
// FOLDED-LABEL: @difference(
// FOLDED-NEXT: ret i1 true
llvm.func @difference(%x: f32) -> i1 {
  %zero = llvm.mlir.constant(0.0 : f32) : f32
  %d = llvm.fsub %x, %x {fastmathFlags = #llvm.fastmath<fast>} : f32
  %r = llvm.fcmp "oeq" %d, %zero : f32
  llvm.return %r : i1
}

// CHECK-LABEL: @product(
// CHECK: fcmp
// FOLDED-LABEL: @product(
// FOLDED-NEXT: ret i1 true
llvm.func @product(%x: f32) -> i1 {
  %zero = llvm.mlir.constant(0.0 : f32) : f32
  %d = llvm.fmul %x, %zero {fastmathFlags = #llvm.fastmath<fast>} : f32
  %r = llvm.fcmp "oeq" %d, %zero : f32
  llvm.return %r : i1
}

// CHECK-LABEL: @greatest(
// CHECK: fdiv float
llvm.func @greatest(%x: f32, %y: f32) -> i1 {
  %max = llvm.mlir.constant(3.40282347E+38 : f32) : f32
  %q = llvm.fdiv %x, %y {fastmathFlags = #llvm.fastmath<nnan, ninf>} : f32
  %r = llvm.fcmp "ole" %q, %max : f32
  llvm.return %r : i1
}

// CHECK-LABEL: @library(
// CHECK: fdiv float
// CHECK: fmul float
llvm.func @library(%x: f32, %y: f32) -> i32 {
  %q = llvm.fdiv %x, %y {fastmathFlags = #llvm.fastmath<nnan>} : f32
  %a = llvm.call @__isnanf(%q) : (f32) -> i32
  %p = llvm.fmul %x, %y {fastmathFlags = #llvm.fastmath<nnan>} : f32
  %b = llvm.call_intrinsic "llvm.fptosi.sat.i32.f32"(%p) : (f32) -> i32
  %r = llvm.add %a, %b : i32
  llvm.return %r : i32
}

// CHECK-LABEL: @no_test(
// CHECK: fsub nnan
llvm.func @no_test(%x: f32, %y: f32) -> i1 {
  %large = llvm.mlir.constant(1.0E+38 : f32) : f32
  %d = llvm.fsub %x, %y {fastmathFlags = #llvm.fastmath<nnan>} : f32
  %a = llvm.call @is_nanny(%d) : (f32) -> i32
  %r = llvm.fcmp "ole" %d, %large : f32
  llvm.return %r : i1
}
