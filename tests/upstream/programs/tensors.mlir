func.func @show(%t: tensor<?x?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %t, %c0 : tensor<?x?xi32>
  %columns = tensor.dim %t, %c1 : tensor<?x?xi32>
  vector.print %rows : index
  scf.for %i = %c0 to %rows step %c1 {
    scf.for %j = %c0 to %columns step %c1 {
      %x = tensor.extract %t[%i, %j] : tensor<?x?xi32>
      vector.print %x : i32
    }
  }
  return
}

func.func @magnitude(%x: i32) -> i32 {
  %size = math.absi %x : i32
  return %size : i32
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %x = arith.constant -9 : i32
  %table = arith.constant dense<[60, -70, 80]> : tensor<3xi32>
  // The branch keeps the index in bounds and the divisor from being zero.
  %grid = tensor.generate %c3, %c4 {
  ^bb0(%i: index, %j: index):
    %at = arith.subi %j, %i : index
    %inside = arith.cmpi ult, %at, %c3 : index
    %integer = arith.index_cast %at : index to i32
    %value = scf.if %inside -> i32 {
      %entry = tensor.extract %table[%at] : tensor<3xi32>
      %size = func.call @magnitude(%entry) : (i32) -> i32
      scf.yield %size : i32
    } else {
      %sum = scf.for %k = %c0 to %c3 step %c1 iter_args(%total = %integer) -> i32 {
        %quotient = arith.divsi %x, %integer : i32
        %next = arith.addi %total, %quotient : i32
        scf.yield %next : i32
      }
      scf.yield %sum : i32
    }
    tensor.yield %value : i32
  } : tensor<?x?xi32>
  call @show(%grid) : (tensor<?x?xi32>) -> ()

  %padded = tensor.pad %grid low[1, %c2] high[%c0, 1] {
  ^bb0(%i: index, %j: index):
    %sum = arith.addi %i, %j : index
    %integer = arith.index_cast %sum : index to i32
    tensor.yield %integer : i32
  } : tensor<?x?xi32> to tensor<?x?xi32>
  %column = tensor.extract_slice %padded[1, %c3] [%c2, 1] [2, 1] : tensor<?x?xi32> to tensor<?xi32>
  %inserted = tensor.insert_slice %column into %grid[%c1, 0] [1, %c2] [1, 3] : tensor<?xi32> into tensor<?x?xi32>
  %marked = tensor.insert %x into %inserted[%c2, %c2] : tensor<?x?xi32>
  %splat = tensor.splat %x[%c3] : tensor<?x2xi32>
  %joined = tensor.concat dim(1) %marked, %splat, %grid : (tensor<?x?xi32>, tensor<?x2xi32>, tensor<?x?xi32>) -> tensor<?x?xi32>
  call @show(%padded) : (tensor<?x?xi32>) -> ()
  call @show(%joined) : (tensor<?x?xi32>) -> ()

  %flat = tensor.collapse_shape %grid [[0, 1]] : tensor<?x?xi32> into tensor<?xi32>
  %turned = tensor.expand_shape %flat [[0, 1]] output_shape [%c4, 3] : tensor<?xi32> into tensor<?x3xi32>
  %shape = tensor.from_elements %c4, %c3 : tensor<2xindex>
  %reshaped = tensor.reshape %marked(%shape) : (tensor<?x?xi32>, tensor<2xindex>) -> tensor<?x?xi32>
  %mixed = scf.forall (%i) = (1) to (%c4) step (2) shared_outs(%out = %reshaped) -> tensor<?x?xi32> {
    %row = tensor.extract_slice %turned[%i, 0] [1, 3] [1, 1] : tensor<?x3xi32> to tensor<3xi32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %out[%i, 0] [1, 3] [1, 1] : tensor<3xi32> into tensor<?x?xi32>
    }
  }
  call @show(%mixed) : (tensor<?x?xi32>) -> ()
  return
}
