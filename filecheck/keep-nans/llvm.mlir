// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-keep-nans | mlir-opt | filecheck %s

// CHECK: llvm.func @tests({{.*}} attributes {no_signed_zeros_fp_math = true, passthrough = ["noinline"]}
// CHECK-NEXT: llvm.fadd {{.*}} #llvm.fastmath<nsz, arcp, contract, afn, reassoc>
// CHECK-NOT: fastmath
llvm.func @tests(%x: f32, %zero: f32) -> f32 attributes {no_nans_fp_math = true, no_infs_fp_math = true,
    no_signed_zeros_fp_math = true, passthrough = [["no-nans-fp-math", "true"], "noinline"]} {
  %sum = llvm.fadd %x, %x {fastmathFlags = #llvm.fastmath<fast>} : f32
  %nan = llvm.fcmp "uno" %sum, %sum {fastmathFlags = #llvm.fastmath<nnan>} : f32
  %safe = llvm.select %nan, %zero, %sum {fastmathFlags = #llvm.fastmath<nnan>} : i1, f32
  llvm.return %safe : f32
}

// CHECK: llvm.func @tests_nothing({{.*}} attributes {no_nans_fp_math = true}
llvm.func @tests_nothing(%x: f32) -> f32 attributes {no_nans_fp_math = true} {
  llvm.return %x : f32
}
