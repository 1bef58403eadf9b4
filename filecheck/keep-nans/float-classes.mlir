// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-keep-nans | mlir-opt | filecheck %s
// RUN: nanpass-opt %s -p 'nanpass-keep-nans{warn-only=true}' -o /dev/null 2>&1 | filecheck %s --check-prefix=WARNING

// 519 rules out NaNs and infs; 615 also zeros, which is no matter to a NaN test.

// CHECK: @source() -> f32
llvm.func @source() -> (f32 {llvm.nofpclass = 519 : i64})

// CHECK: @test(%arg0: f32 {llvm.nofpclass = 96 : i64}, %arg1: f32 {llvm.nofpclass = 519 : i64})
// WARNING: may delete the test llvm.fcmp at {{.*}}, since llvm.func at {{.*}} has `llvm.nofpclass`
llvm.func @test(%x: f32 {llvm.nofpclass = 615 : i64}, %untested: f32 {llvm.nofpclass = 519 : i64}) -> i1 {
  %r = llvm.fcmp "uno" %x, %x : f32
  llvm.return %r : i1
}

// CHECK: @caller(%arg0: f32 {llvm.nofpclass = 3 : i64})
// CHECK-NEXT: llvm.call @source() : () -> f32
// CHECK-NEXT: llvm.call @test({{.*}}) : (f32, f32 {llvm.nofpclass = 3 : i64}) -> i1
llvm.func @caller(%y: f32 {llvm.nofpclass = 3 : i64}) -> i1 {
  %x = llvm.call @source() : () -> (f32 {llvm.nofpclass = 3 : i64})
  %r = llvm.call @test(%x, %y) : (f32 {llvm.nofpclass = 3 : i64}, f32 {llvm.nofpclass = 3 : i64}) -> i1
  llvm.return %r : i1
}
