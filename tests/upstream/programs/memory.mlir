memref.global @grid : memref<4x6xi32> = dense<[[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11], [12, 13, 14, 15, 16, 17], [18, 19, 20, 21, 22, 23]]>
memref.global constant @shape : memref<2xindex> = dense<[3, 8]>
!any = memref<?x?xi32, strided<[?, ?], offset: ?>>

func.func @show(%m: !any) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %m, %c0 : !any
  %columns = memref.dim %m, %c1 : !any
  vector.print %rows : index
  affine.for %i = 0 to %rows {
    affine.for %j = 0 to %columns {
      %x = affine.load %m[%i, %j] : !any
      vector.print %x : i32
    }
  }
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %x = arith.constant -40 : i32
  %grid = memref.get_global @grid : memref<4x6xi32>
  %whole = memref.cast %grid : memref<4x6xi32> to !any
  %part = memref.subview %whole[%c1, 1] [%c2, %c2] [2, %c2] : !any to !any
  memref.store %x, %part[%c1, %c0] : !any
  %old = memref.atomic_rmw maxu %x, %part[%c0, %c0] : (i32, !any) -> i32
  vector.print %old : i32
  %turned = memref.transpose %part (i, j) -> (j, i) : !any to !any
  call @show(%turned) : (!any) -> ()

  %column = memref.subview %grid[0, 4] [4, 1] [1, 1] : memref<4x6xi32> to memref<4xi32, strided<[6], offset: 4>>
  %split = memref.expand_shape %column [[0, 1]] output_shape [2, 2] : memref<4xi32, strided<[6], offset: 4>> into memref<2x2xi32, strided<[12, 6], offset: 4>>
  %copy = memref.alloc(%c2) : memref<?x2xi32>
  memref.copy %split, %copy : memref<2x2xi32, strided<[12, 6], offset: 4>> to memref<?x2xi32>
  memref.copy %copy, %part : memref<?x2xi32> to !any
  %flat = memref.collapse_shape %copy [[0, 1]] : memref<?x2xi32> into memref<?xi32>
  %longer = memref.realloc %flat : memref<?xi32> to memref<9xi32>
  %kept = memref.load %longer[%c2] : memref<9xi32>
  vector.print %kept : i32
  memref.dealloc %longer : memref<9xi32>

  %shape = memref.get_global @shape : memref<2xindex>
  %again = memref.get_global @grid : memref<4x6xi32>
  %reshaped = memref.reshape %again(%shape) : (memref<4x6xi32>, memref<2xindex>) -> memref<?x?xi32>
  %shown = memref.cast %reshaped : memref<?x?xi32> to !any
  call @show(%shown) : (!any) -> ()
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %part : !any -> memref<i32>, index, index, index, index, index
  %skewed = memref.reinterpret_cast %base to offset: [%offset], sizes: [%sizes#0, %c2], strides: [%strides#1, %c1] : memref<i32> to !any
  call @show(%skewed) : (!any) -> ()
  %run = affine.vector_load %grid[1, %c1 + 1] : memref<4x6xi32>, vector<3xi32>
  affine.vector_store %run, %grid[0, 0] : memref<4x6xi32>, vector<3xi32>
  call @show(%whole) : (!any) -> ()
  return
}
