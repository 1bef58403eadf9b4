// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-insert-checks,nanpass-lower 2>%t | mlir-opt | filecheck %s
// RUN: filecheck %s --check-prefix=WARNING < %t
// RUN: nanpass-opt %s -p 'nanpass-insert-checks,nanpass-lower{kernels=skip}' 2>&1 | filecheck %s --check-prefix=SKIP
// RUN: nanpass-opt %s -p 'nanpass-insert-checks,nanpass-lower{mode=status}' 2>&1 | filecheck %s --check-prefix=STATUS

// CHECK-NOT: cf.assert
// SKIP: left out of the `gpu.module`, since `kernels=skip` says so
// STATUS: left out of the `gpu.module`, since a kernel cannot return a status

// WARNING: left out of the `gpu.module`, since each thread would have to scan a whole memref or tensor
gpu.module @whole {
  gpu.func @exp(%x: memref<4xf32>) kernel {
    linalg.exp ins(%x : memref<4xf32>) outs(%x : memref<4xf32>)
    gpu.return
  }
}

// WARNING: left out of the `gpu.module`, since that target has no device-side assertion
gpu.module @amd [#rocdl.target] {
  gpu.func @exp(%x: f32) kernel {
    %y = math.exp %x : f32
    gpu.return
  }
}

// WARNING: left out of the `spirv.module`, since that target has no device-side assertion
spirv.module Logical GLSL450 {
  spirv.func @ratio(%x: f32) -> f32 "None" {
    %y = spirv.FDiv %x, %x : f32
    spirv.ReturnValue %y : f32
  }
}
