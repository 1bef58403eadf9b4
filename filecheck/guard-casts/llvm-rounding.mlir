// REQUIRES: mlir-opt, mlir-translate, opt
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{mode=saturate}' -o %t
// RUN: nanpass-opt %t -p 'nanpass-guard-casts{mode=saturate}' | grep -c llvm.select | grep -x 18
// RUN: mlir-translate --mlir-to-llvmir %t | opt -O2 -S | filecheck %s

// LLVM folds each guard on a NaN, and on a number that is too large.

llvm.func @llroundf(f32) -> i64

// CHECK-LABEL: @intrinsic(
// CHECK: ret i64 0
llvm.func @intrinsic() -> i64 {
  %nan = llvm.mlir.constant(0x7FC00000 : f32) : f32
  %r = llvm.intr.lround(%nan) : (f32) -> i64
  llvm.return %r : i64
}

// CHECK-LABEL: @too_large(
// CHECK: ret i32 2147483647
llvm.func @too_large() -> i32 {
  %x = llvm.mlir.constant(2147483647.5 : f64) : f64
  %r = llvm.intr.lrint(%x) : (f64) -> i32
  llvm.return %r : i32
}

// CHECK-LABEL: @by_name(
// CHECK: ret i64 0
llvm.func @by_name() -> i64 {
  %nan = llvm.mlir.constant(0x7FC00000 : f32) : f32
  %r = llvm.call_intrinsic "llvm.llrint.i64.f32"(%nan) : (f32) -> i64
  llvm.return %r : i64
}

// CHECK-LABEL: @c_library(
// CHECK: ret i64 0
llvm.func @c_library() -> i64 {
  %nan = llvm.mlir.constant(0x7FC00000 : f32) : f32
  %r = llvm.call @llroundf(%nan) : (f32) -> i64
  llvm.return %r : i64
}

// CHECK-LABEL: @predicated(
// CHECK: ret { <2 x i8>, <2 x i8> } { <2 x i8> <i8 0, i8 127>, <2 x i8> <i8 0, i8 -1> }
llvm.func @predicated(%mask: vector<2xi1>, %n: i32) -> !llvm.struct<(vector<2xi8>, vector<2xi8>)> {
  %x = llvm.mlir.constant(dense<[0x7FC00000, 300.0]> : vector<2xf32>) : vector<2xf32>
  %s = "llvm.intr.vp.fptosi"(%x, %mask, %n) : (vector<2xf32>, vector<2xi1>, i32) -> vector<2xi8>
  %u = "llvm.intr.vp.fptoui"(%x, %mask, %n) : (vector<2xf32>, vector<2xi1>, i32) -> vector<2xi8>
  %0 = llvm.mlir.poison : !llvm.struct<(vector<2xi8>, vector<2xi8>)>
  %1 = llvm.insertvalue %s, %0[0] : !llvm.struct<(vector<2xi8>, vector<2xi8>)>
  %2 = llvm.insertvalue %u, %1[1] : !llvm.struct<(vector<2xi8>, vector<2xi8>)>
  llvm.return %2 : !llvm.struct<(vector<2xi8>, vector<2xi8>)>
}
