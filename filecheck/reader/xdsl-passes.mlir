// RUN: nanpass-opt %s -p dce,cse,canonicalize | filecheck %s

// CHECK-LABEL: @writes_memory
// CHECK-COUNT-2: linalg.generic
// CHECK: linalg.fill
// CHECK-NOT: math.exp
// CHECK: nanpass.check
func.func @writes_memory(%buffer: memref<4xf32>, %x: f32) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%buffer : memref<4xf32>) {
  ^bb0(%old: f32):
    %new = arith.addf %old, %x : f32
    linalg.yield %new : f32
  }
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%buffer : memref<4xf32>) {
  ^bb0(%old: f32):
    %new = arith.addf %old, %x : f32
    linalg.yield %new : f32
  }
  linalg.fill ins(%x : f32) outs(%buffer : memref<4xf32>)
  %dead = math.exp %x : f32
  nanpass.check %buffer, "buffer" : memref<4xf32>
  return
}
