// Scales each row by its largest square, and then by its sum. No op is slow enough to hide a check.
!matrix = tensor<256x256xf32>
!column = tensor<256xf32>
#each = affine_map<(row, column) -> (row, column)>
#row = affine_map<(row, column) -> (row)>
#one_by_one = {indexing_maps = [#each, #each], iterator_types = ["parallel", "parallel"]}
#beside_row = {indexing_maps = [#each, #row, #each], iterator_types = ["parallel", "parallel"]}

func.func @main(%x: !matrix {bufferization.writable = false}) -> !matrix attributes {no_inline} {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %out = tensor.empty() : !matrix
  %per_row = tensor.empty() : !column
  %squares = linalg.generic #one_by_one ins(%x : !matrix) outs(%out : !matrix) {
  ^bb0(%element: f32, %unused: f32):
    %square = arith.mulf %element, %element : f32
    linalg.yield %square : f32
  } -> !matrix
  %start = linalg.fill ins(%zero : f32) outs(%per_row : !column) -> !column
  %peaks = linalg.reduce ins(%squares : !matrix) outs(%start : !column) dimensions = [1] (%next: f32, %so_far: f32) {
    %peak = arith.maxnumf %next, %so_far fastmath<fast> : f32
    linalg.yield %peak : f32
  }
  %roots = linalg.generic #beside_row ins(%squares, %peaks : !matrix, !column) outs(%out : !matrix) {
  ^bb0(%square: f32, %peak: f32, %unused: f32):
    %gap = arith.subf %peak, %square fastmath<fast> : f32
    %shifted = arith.addf %gap, %one fastmath<fast> : f32
    %root = math.sqrt %shifted fastmath<fast> : f32
    linalg.yield %root : f32
  } -> !matrix
  %zeros = linalg.fill ins(%zero : f32) outs(%per_row : !column) -> !column
  %totals = linalg.reduce ins(%roots : !matrix) outs(%zeros : !column) dimensions = [1] (%next: f32, %so_far: f32) {
    %total = arith.addf %next, %so_far fastmath<fast> : f32
    linalg.yield %total : f32
  }
  %shares = linalg.generic #beside_row ins(%roots, %totals : !matrix, !column) outs(%out : !matrix) {
  ^bb0(%root: f32, %total: f32, %unused: f32):
    %share = arith.divf %root, %total fastmath<fast> : f32
    linalg.yield %share : f32
  } -> !matrix
  return %shares : !matrix
}
