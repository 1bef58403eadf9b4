// REQUIRES: stablehlo-reader
// RUN: nanpass-opt %s -p nanpass-insert-checks,nanpass-lower | filecheck %s

// A function in which no check can fail keeps its type.
// CHECK: function_type = (tensor<4xf32>) -> tensor<2x2xf32>, sym_name = "square"
// CHECK-NOT: func.call
func.func private @square(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  %y = stablehlo.reshape %x : (tensor<4xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// Each value is scanned once, however many checks look at it.
// CHECK: function_type = (tensor<4xf32>) -> (tensor<2x2xf32>, tensor<7xi32>), res_attrs = [{jax.result_info = "y"}, {}], sym_name = "main"
// CHECK-COUNT-4: callee = @nanpass_kinds
// CHECK-NOT: callee = @nanpass_kinds
// CHECK: "func.return"({{%.*}}, {{%.*}}) : (tensor<2x2xf32>, tensor<7xi32>)
func.func @main(%x: tensor<4xf32>) -> (tensor<2x2xf32> {jax.result_info = "y"}) {
  %log = stablehlo.log %x : tensor<4xf32>
  %ratio = stablehlo.divide %log, %x : tensor<4xf32>
  %y = call @square(%ratio) : (tensor<4xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

// CHECK: nanpass_status.version = 1 : i32, nanpass_status.labels = ["stablehlo.reshape at {{.*}}", "argument 0 of @main
