// RUN: nanpass-run %s --entry holds
// RUN: not nanpass-run %s --entry fails 2>&1 | filecheck %s

// The generic form runs without JAX or IREE.
func.func @holds() {
  %count = "stablehlo.iota"() <{iota_dimension = 0 : i64}> : () -> tensor<3xi32>
  %expected = "stablehlo.constant"() <{value = dense<[0, 1, 2]> : tensor<3xi32>}> : () -> tensor<3xi32>
  "stablehlo.custom_call"(%count, %expected) <{call_target_name = "check.expect_eq"}> : (tensor<3xi32>, tensor<3xi32>) -> ()
  return
}

// CHECK: check.expect_eq failed at index 2: 2, not 5
func.func @fails() {
  %count = "stablehlo.iota"() <{iota_dimension = 0 : i64}> : () -> tensor<3xi32>
  %expected = "stablehlo.constant"() <{value = dense<[0, 1, 5]> : tensor<3xi32>}> : () -> tensor<3xi32>
  "stablehlo.custom_call"(%count, %expected) <{call_target_name = "check.expect_eq"}> : (tensor<3xi32>, tensor<3xi32>) -> ()
  return
}
