// RUN: nanpass-opt %s -p nanpass-keep-nans | filecheck %s

// CHECK-LABEL: @allocations
// CHECK: arith.addf %x, %x : f32
// CHECK: arith.mulf %x, %x fastmath<nnan>
func.func @allocations(%x: f32, %i: index) {
  %tested = memref.alloc() : memref<4xf32>
  %other = memref.alloc() : memref<4xf32>
  %sum = arith.addf %x, %x fastmath<nnan> : f32
  memref.store %sum, %tested[%i] : memref<4xf32>
  %product = arith.mulf %x, %x fastmath<nnan> : f32
  memref.store %product, %other[%i] : memref<4xf32>
  %y = memref.load %tested[%i] : memref<4xf32>
  nanpass.check %y, "y" : f32
  return
}

// CHECK-LABEL: @fill
// CHECK-NEXT: arith.divf %x, %x : f32
func.func private @fill(%buffer: memref<4xf32>, %x: f32, %i: index) {
  %quotient = arith.divf %x, %x fastmath<nnan> : f32
  memref.store %quotient, %buffer[%i] : memref<4xf32>
  return
}

func.func @through_a_call(%x: f32, %i: index) {
  %buffer = memref.alloc() : memref<4xf32>
  func.call @fill(%buffer, %x, %i) : (memref<4xf32>, f32, index) -> ()
  nanpass.check %buffer, "buffer" : memref<4xf32>
  return
}
