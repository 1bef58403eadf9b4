// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-guard-casts,nanpass-insert-checks,nanpass-lower -o %t
// RUN: mlir-opt %t --gpu-lower-to-nvvm-pipeline=cubin-format=isa | filecheck %s
// RUN: filecheck %s --check-prefix=MESSAGE < %t

// LLVM compiles the kernel, and the function that it calls, to PTX with CUDA's assertion and no C library.
// CHECK: gpu.binary
// CHECK-NOT: putchar
// CHECK-SAME: __assertfail
// MESSAGE: "NaN in `arith.divf at
// MESSAGE: "inf in `arith.divf at
// MESSAGE: "NaN in `arith.mulf at
func.func private @ratio(%x: f32) -> f32 {
  %y = arith.divf %x, %x : f32
  return %y : f32
}

func.func @main(%x: memref<4xf32>, %n: index) {
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %n, %gy = %n, %gz = %n) threads(%tx, %ty, %tz) in (%sx = %n, %sy = %n, %sz = %n) {
    %v = vector.load %x[%tx] : memref<4xf32>, vector<2xf32>
    %w = arith.mulf %v, %v : vector<2xf32>
    %first = vector.extract %w[0] : f32 from vector<2xf32>
    %y = func.call @ratio(%first) : (f32) -> f32
    memref.store %y, %x[%tx] : memref<4xf32>
    gpu.terminator
  }
  return
}
