memref.global @grid : memref<3x4xf32> = dense<[[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0], [9.0, 10.0, 11.0, 12.0]]>

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %x = arith.constant -0.5 : f32
  %v = arith.constant dense<[3.0, -1.0, 0.25, 7.0]> : vector<4xf32>
  %m = arith.constant dense<[[1.0, -2.0, 3.0], [-4.0, 5.0, 6.0]]> : vector<2x3xf32>
  %ints = arith.constant dense<[5, -3, 1, 2]> : vector<4xi8>
  %offsets = arith.constant dense<[5, 100, 0, 2]> : vector<4xi32>
  %some = arith.constant dense<[true, false, true, true]> : vector<4xi1>
  %grid = memref.get_global @grid : memref<3x4xf32>
  %box = vector.create_mask %c1, %c2 : vector<2x3xi1>
  vector.print %box : vector<2x3xi1>
  %front = vector.constant_mask [3] : vector<4xi1>
  vector.print %front : vector<4xi1>
  %step = vector.step : vector<4xindex>
  vector.print %step : vector<4xindex>
  %turned = vector.transpose %m, [1, 0] : vector<2x3xf32> to vector<3x2xf32>
  vector.print %turned : vector<3x2xf32>
  %cast = vector.shape_cast %m : vector<2x3xf32> to vector<3x2xf32>
  vector.print %cast : vector<3x2xf32>
  %pair = vector.extract %turned[1] : vector<2xf32> from vector<3x2xf32>
  vector.print %pair : vector<2xf32>
  %square = vector.broadcast %pair : vector<2xf32> to vector<2x2xf32>
  vector.print %square : vector<2x2xf32>
  %lane = vector.extract %m[1, %c2] : f32 from vector<2x3xf32>
  vector.print %lane : f32
  %put = vector.insert %x, %m[0, %c1] : f32 into vector<2x3xf32>
  vector.print %put : vector<2x3xf32>
  %slice = vector.extract_strided_slice %m {offsets = [0, 1], sizes = [2, 2], strides = [1, 1]} : vector<2x3xf32> to vector<2x2xf32>
  vector.print %slice : vector<2x2xf32>
  %patched = vector.insert_strided_slice %pair, %m {offsets = [1, 1], strides = [1]} : vector<2xf32> into vector<2x3xf32>
  vector.print %patched : vector<2x3xf32>
  %shuffled = vector.shuffle %v, %pair [5, 0, 3, 4] : vector<4xf32>, vector<2xf32>
  vector.print %shuffled : vector<4xf32>
  %woven = vector.interleave %v, %shuffled : vector<4xf32> -> vector<8xf32>
  vector.print %woven : vector<8xf32>
  %even, %odd = vector.deinterleave %v : vector<4xf32> -> vector<2xf32>
  %parts:2 = vector.to_elements %odd : vector<2xf32>
  %built = vector.from_elements %parts#1, %x : vector<2xf32>
  vector.print %built : vector<2xf32>
  %halves = vector.bitcast %ints : vector<4xi8> to vector<2xi16>
  vector.print %halves : vector<2xi16>
  %nibbles = vector.bitcast %ints : vector<4xi8> to vector<8xi4>
  vector.print %nibbles : vector<8xi4>
  %fma = vector.fma %v, %shuffled, %v : vector<4xf32>
  vector.print %fma : vector<4xf32>
  %addf = vector.reduction <add>, %v, %x : vector<4xf32> into f32
  vector.print %addf : f32
  %mulf = vector.reduction <mul>, %v, %x : vector<4xf32> into f32
  vector.print %mulf : f32
  %maximumf = vector.reduction <maximumf>, %v, %x : vector<4xf32> into f32
  vector.print %maximumf : f32
  %minnumf = vector.reduction <minnumf>, %v, %x : vector<4xf32> into f32
  vector.print %minnumf : f32
  %mul = vector.reduction <mul>, %ints : vector<4xi8> into i8
  vector.print %mul : i8
  %maxsi = vector.reduction <maxsi>, %ints : vector<4xi8> into i8
  vector.print %maxsi : i8
  %maxui = vector.reduction <maxui>, %ints : vector<4xi8> into i8
  vector.print %maxui : i8
  %minsi = vector.reduction <minsi>, %ints : vector<4xi8> into i8
  vector.print %minsi : i8
  %minui = vector.reduction <minui>, %ints : vector<4xi8> into i8
  vector.print %minui : i8
  %and = vector.reduction <and>, %ints : vector<4xi8> into i8
  vector.print %and : i8
  %or = vector.reduction <or>, %ints : vector<4xi8> into i8
  vector.print %or : i8
  %xor = vector.reduction <xor>, %ints : vector<4xi8> into i8
  vector.print %xor : i8
  %parity = vector.reduction <add>, %some : vector<4xi1> into i1
  vector.print %parity : i1
  %least = vector.mask %some { vector.reduction <minimumf>, %v : vector<4xf32> into f32 } : vector<4xi1> -> f32
  vector.print %least : f32
  %rows = vector.multi_reduction <add>, %m, %pair [1] : vector<2x3xf32> to vector<2xf32>
  vector.print %rows : vector<2xf32>
  %boxed = vector.mask %box { vector.multi_reduction <mul>, %m, %pair [1] : vector<2x3xf32> to vector<2xf32> } : vector<2x3xi1> -> vector<2xf32>
  vector.print %boxed : vector<2xf32>
  %product = vector.contract {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (j, i)>], iterator_types = ["parallel", "parallel", "reduction"]} %m, %cast, %slice : vector<2x3xf32>, vector<3x2xf32> into vector<2x2xf32>
  vector.print %product : vector<2x2xf32>
  %outer = vector.outerproduct %pair, %odd, %slice {kind = #vector.kind<maxnumf>} : vector<2xf32>, vector<2xf32>
  vector.print %outer : vector<2x2xf32>
  %scaled = vector.outerproduct %v, %x : vector<4xf32>, f32
  vector.print %scaled : vector<4xf32>
  %edge = vector.transfer_read %grid[%c2, %c2], %x : memref<3x4xf32>, vector<2x3xf32>
  vector.print %edge : vector<2x3xf32>
  %masked = vector.transfer_read %grid[%c1, %c1], %x, %box {permutation_map = affine_map<(i, j) -> (j, i)>} : memref<3x4xf32>, vector<3x2xf32>
  vector.print %masked : vector<3x2xf32>
  %repeated = vector.transfer_read %grid[%c1, %c2], %x {in_bounds = [true, false], permutation_map = affine_map<(i, j) -> (0, i)>} : memref<3x4xf32>, vector<2x3xf32>
  vector.print %repeated : vector<2x3xf32>
  %under = vector.mask %front { vector.transfer_read %grid[%c1, %c1], %x {in_bounds = [true]} : memref<3x4xf32>, vector<4xf32> } : vector<4xi1> -> vector<4xf32>
  vector.print %under : vector<4xf32>
  %loaded = vector.load %grid[%c1, %c2] : memref<3x4xf32>, vector<2xf32>
  vector.print %loaded : vector<2xf32>
  %chosen = vector.maskedload %grid[%c0, %c1], %front, %v : memref<3x4xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.print %chosen : vector<4xf32>
  %expanded = vector.expandload %grid[%c2, %c1], %some, %v : memref<3x4xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.print %expanded : vector<4xf32>
  %gathered = vector.gather %grid[%c1, %c1][%offsets], %some, %v : memref<3x4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.print %gathered : vector<4xf32>
  vector.transfer_write %m, %grid[%c1, %c2] {permutation_map = affine_map<(i, j) -> (j, i)>} : vector<2x3xf32>, memref<3x4xf32>
  vector.store %pair, %grid[%c2, %c0] : memref<3x4xf32>, vector<2xf32>
  vector.maskedstore %grid[%c0, %c1], %front, %v : memref<3x4xf32>, vector<4xi1>, vector<4xf32>
  %stored = vector.transfer_read %grid[%c0, %c0], %x : memref<3x4xf32>, vector<3x4xf32>
  vector.print %stored : vector<3x4xf32>
  vector.compressstore %grid[%c1, %c0], %some, %v : memref<3x4xf32>, vector<4xi1>, vector<4xf32>
  vector.scatter %grid[%c1, %c1][%offsets], %some, %fma : memref<3x4xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  %last = vector.transfer_read %grid[%c0, %c0], %x : memref<3x4xf32>, vector<3x4xf32>
  vector.print %last : vector<3x4xf32>
  vector.print str "done\n"
  return
}
