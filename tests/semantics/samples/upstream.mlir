// One use of each op of MLIR's own dialects whose role is a promise. The test puts each float type in the
// place of f32, and special values in the float arguments. Integer arguments are 0.
!m = memref<4xf32>
!t = tensor<4xf32>
!v = vector<4xf32>

func.func @tensors(%t: !t, %x: f32, %i: index, %c: tensor<4xi1>, %at: tensor<1x1xindex>) -> !t {
  %0 = tensor.cast %t : !t to tensor<?xf32>
  %1 = tensor.extract %t[%i] : !t
  %2 = tensor.insert %x into %t[%i] : !t
  %3 = tensor.from_elements %x, %1 : tensor<2xf32>
  %4 = tensor.splat %x : !t
  %5 = tensor.extract_slice %t[1] [2] [1] : !t to tensor<2xf32>
  %6 = tensor.insert_slice %3 into %t[1] [2] [1] : tensor<2xf32> into !t
  %7 = tensor.concat dim(0) %3, %5 : (tensor<2xf32>, tensor<2xf32>) -> !t
  %8 = tensor.expand_shape %t [[0, 1]] output_shape [2, 2] : !t into tensor<2x2xf32>
  %9 = tensor.collapse_shape %8 [[0, 1]] : tensor<2x2xf32> into !t
  %shape = arith.constant dense<4> : tensor<1xi32>
  %10 = tensor.reshape %8(%shape) : (tensor<2x2xf32>, tensor<1xi32>) -> !t
  %11 = tensor.gather %t[%at] gather_dims([0]) : (!t, tensor<1x1xindex>) -> tensor<1x1xf32>
  %12 = tensor.scatter %11 into %t[%at] scatter_dims([0]) unique : (tensor<1x1xf32>, !t, tensor<1x1xindex>) -> !t
  %13 = tensor.dim %t, %i : !t
  %14 = tensor.rank %t : !t
  %15 = arith.select %c, %t, %4 : tensor<4xi1>, !t
  %16 = tensor.empty() : !t
  %17 = bufferization.alloc_tensor() copy(%t) : !t
  %18 = ub.poison : f32
  %19 = linalg.pack %t inner_dims_pos = [0] inner_tiles = [2] into %8 : !t -> tensor<2x2xf32>
  %20 = linalg.unpack %19 inner_dims_pos = [0] inner_tiles = [2] into %t : tensor<2x2xf32> -> !t
  return %15 : !t
}

func.func @memrefs(%m: !m, %t: !t, %x: f32, %i: index, %c: i1) -> (!m, !m, !m) {
  %a = memref.alloc() : !m
  %b = memref.alloca() : !m
  memref.copy %m, %a : !m to !m
  memref.store %x, %a[%i] : !m
  affine.store %x, %b[1] : !m
  %0 = memref.load %m[%i] : !m
  %1 = affine.load %m[1] : !m
  %2 = affine.vector_load %m[0] : !m, !v
  affine.vector_store %2, %b[0] : !m, !v
  %3 = memref.cast %m : !m to memref<?xf32>
  %4 = memref.memory_space_cast %m : !m to memref<4xf32, 1>
  %5 = memref.subview %m[0] [2] [1] : !m to memref<2xf32, strided<[1]>>
  %6 = memref.reinterpret_cast %m to offset: [0], sizes: [2], strides: [1] : !m to memref<2xf32>
  %7:4 = memref.extract_strided_metadata %m : !m -> memref<f32>, index, index, index
  %8 = memref.expand_shape %m [[0, 1]] output_shape [2, 2] : !m into memref<2x2xf32>
  %9 = memref.collapse_shape %8 [[0, 1]] : memref<2x2xf32> into !m
  %10 = memref.transpose %8 (i, j) -> (j, i) : memref<2x2xf32> to memref<2x2xf32, strided<[1, 2]>>
  %four = arith.constant dense<4> : tensor<1xi32>
  %shape = bufferization.to_buffer %four : tensor<1xi32> to memref<1xi32>
  %11 = memref.reshape %8(%shape) : (memref<2x2xf32>, memref<1xi32>) -> !m
  %small = memref.alloc() : !m
  %12 = memref.realloc %small : !m to memref<8xf32>
  %13 = memref.dim %m, %i : !m
  %14 = memref.rank %m : !m
  %15 = memref.extract_aligned_pointer_as_index %m : !m -> index
  %16 = bufferization.to_buffer %t : !t to !m
  %17 = bufferization.to_tensor %m : !m to !t
  bufferization.materialize_in_destination %17 in writable %16 : (!t, !m) -> ()
  %18 = bufferization.dealloc (%12 : memref<8xf32>) if (%c) retain (%m : !m)
  memref.prefetch %m[%i], read, locality<0>, data : !m
  %bytes = memref.alloc() : memref<32xi8>
  %19 = memref.view %bytes[%i][] : memref<32xi8> to !m
  memref.dealloc %bytes : memref<32xi8>
  %kept = memref.alloc() : !m
  memref.copy %b, %kept : !m to !m
  return %a, %kept, %16 : !m, !m, !m
}

memref.global "private" @kept : !m = uninitialized
ml_program.global private mutable @state(dense<1.0> : !t) : !t

func.func @globals(%t: !t) -> (!t, !m) {
  %0 = memref.get_global @kept : !m
  ml_program.global_store @state = %t : !t
  %1 = ml_program.global_load @state : !t
  return %1, %0 : !t, !m
}

func.func @vectors(%m: !m, %v: !v, %x: f32, %i: index, %at: vector<4xi32>) -> !m {
  %mask = vector.constant_mask [3] : vector<4xi1>
  %0 = vector.broadcast %x : f32 to !v
  %1 = vector.shape_cast %v : !v to vector<2x2xf32>
  %2 = vector.transpose %1, [1, 0] : vector<2x2xf32> to vector<2x2xf32>
  %3 = vector.extract %v[1] : f32 from !v
  %4 = vector.insert %x, %v[1] : f32 into !v
  %5 = vector.extract_strided_slice %v {offsets = [1], sizes = [2], strides = [1]} : !v to vector<2xf32>
  %6 = vector.insert_strided_slice %5, %v {offsets = [2], strides = [1]} : vector<2xf32> into !v
  %7 = vector.shuffle %v, %0 [3, 4] : !v, !v
  %8 = vector.interleave %5, %7 : vector<2xf32> -> !v
  %9:2 = vector.deinterleave %v : !v -> vector<2xf32>
  %10:2 = vector.to_elements %5 : vector<2xf32>
  %11 = vector.from_elements %x, %3 : vector<2xf32>
  %12 = vector.step : vector<4xindex>
  %13 = vector.vscale
  %14 = vector.create_mask %i : vector<4xi1>
  %15 = vector.transfer_read %m[%i], %x : !m, vector<8xf32>
  %whole = vector.type_cast %m : !m to memref<vector<4xf32>>
  %16 = vector.load %m[%i] : !m, !v
  %17 = vector.maskedload %m[%i], %mask, %v : !m, vector<4xi1>, !v into !v
  %18 = vector.expandload %m[%i], %mask, %v : !m, vector<4xi1>, !v into !v
  %19 = vector.gather %m[%i][%at], %mask, %v : !m, vector<4xi32>, vector<4xi1>, !v into !v
  vector.transfer_write %15, %m[%i] : vector<8xf32>, !m
  vector.store %v, %m[%i] : !m, !v
  vector.maskedstore %m[%i], %mask, %17 : !m, vector<4xi1>, !v
  vector.compressstore %m[%i], %mask, %18 : !m, vector<4xi1>, !v
  vector.scatter %m[%i][%at], %mask, %19 : !m, vector<4xi32>, vector<4xi1>, !v
  return %m : !m
}

func.func @computing(%t: !t, %u: !t, %v: !v, %w: !v, %x: f32, %a: tensor<2x2xf32>, %b: tensor<2x2xf32>) {
  %0:2 = math.sincos %t : !t
  %1 = math.isnormal %t : !t
  %2 = linalg.softmax dimension(0) ins(%t : !t) outs(%u : !t) -> !t
  %3 = linalg.matmul ins(%a, %b : tensor<2x2xf32>, tensor<2x2xf32>) outs(%a : tensor<2x2xf32>) -> tensor<2x2xf32>
  %4 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%t : !t) {
  ^bb0(%old: f32):
    %i = linalg.index 0 : index
    linalg.yield %old : f32
  } -> !t
  %5 = vector.reduction <add>, %v : !v into f32
  %6 = vector.reduction <mul>, %v, %x : !v into f32
  %7 = vector.reduction <maxnumf>, %v : !v into f32
  %8 = vector.reduction <minimumf>, %v : !v into f32
  %9 = vector.outerproduct %v, %w : !v, !v
  return
}
