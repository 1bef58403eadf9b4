// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s

// CHECK-LABEL: @in_place
// CHECK-NEXT: %[[HELD:.*]] = nanpass.held %x
// CHECK-NEXT: linalg.add
// CHECK-NEXT: nanpass.check %x, "arith.addf in linalg.add {{.*}}" reads(%[[HELD]] : i8)
func.func private @in_place(%x: memref<4xf32>) {
  linalg.add ins(%x, %x : memref<4xf32>, memref<4xf32>) outs(%x : memref<4xf32>)
  nanpass.check %x, "mine" : memref<4xf32>
  return
}

// CHECK-LABEL: @into_an_allocation
// CHECK-NEXT: memref.alloc
// CHECK-NEXT: memref.copy
// CHECK-NEXT: nanpass.check %y, "memref.copy {{.*}}" reads(%x : memref<4xf32>)
// CHECK-NEXT: "acme.dealloc"
// CHECK-NEXT: return
func.func private @into_an_allocation(%x: memref<4xf32>) {
  %y = memref.alloc() : memref<4xf32>
  "memref.copy"(%x, %y) : (memref<4xf32>, memref<4xf32>) -> ()
  "acme.dealloc"(%y) : (memref<4xf32>) -> ()
  return
}
