// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p 'nanpass-insert-checks{report=all}' | filecheck %s

// The host never reads what may lie on the device, and a thread reads only what it loads.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    // CHECK: "gpu.func"
    // CHECK-NOT: nanpass.{{.*}}memref<
    // CHECK: "nanpass.check"{{.*}}"argument 0 of @copy{{.*}}, read by memref.load{{.*}}(f32)
    // CHECK-NOT: nanpass.{{.*}}memref<
    gpu.func @copy(%from: memref<4xf32>, %to: memref<4xf32>) kernel {
      %i = gpu.thread_id x
      %x = memref.load %from[%i] : memref<4xf32>
      memref.store %x, %to[%i] : memref<4xf32>
      gpu.return
    }
  }
  func.func private @library(memref<4xf32>)
  func.func @main(%x: memref<4xf32>, %n: index) -> memref<4xf32> {
    %y = gpu.alloc () : memref<4xf32>
    gpu.launch_func @kernels::@copy blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%x : memref<4xf32>, %y : memref<4xf32>)
    func.call @library(%y) : (memref<4xf32>) -> ()
    return %y : memref<4xf32>
  }
}
