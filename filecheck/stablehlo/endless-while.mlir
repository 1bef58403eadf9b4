// RUN: not nanpass-run %s --max-loop-steps 50 2>&1 | filecheck %s

// CHECK: stablehlo.while
// CHECK-SAME: the loop takes too many steps; the limit is 50
func.func @main() -> tensor<i1> {
  %true = "stablehlo.constant"() <{value = dense<true> : tensor<i1>}> : () -> tensor<i1>
  %never = "stablehlo.while"(%true) ({
  ^bb0(%going: tensor<i1>):
    "stablehlo.return"(%going) : (tensor<i1>) -> ()
  }, {
  ^bb0(%going: tensor<i1>):
    "stablehlo.return"(%going) : (tensor<i1>) -> ()
  }) : (tensor<i1>) -> tensor<i1>
  return %never : tensor<i1>
}
