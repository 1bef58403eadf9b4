!t = tensor<2x2xf32>

func.func @in_groups_of_one(%t: !t) -> (!t, !t, !t, !t) {
  %0 = "stablehlo.all_gather"(%t) {all_gather_dim = 0 : i64, replica_groups = dense<0> : tensor<1x1xi64>} : (!t) -> !t
  %1 = "stablehlo.all_to_all"(%t) {split_dimension = 0 : i64, concat_dimension = 1 : i64, split_count = 1 : i64,
                                   replica_groups = dense<0> : tensor<1x1xi64>} : (!t) -> !t
  %2 = "stablehlo.collective_broadcast"(%t) {replica_groups = dense<0> : tensor<1x1xi64>} : (!t) -> !t
  %3 = "stablehlo.collective_permute"(%t) {source_target_pairs = dense<0> : tensor<1x2xi64>} : (!t) -> !t
  return %0, %1, %2, %3 : !t, !t, !t, !t
}
