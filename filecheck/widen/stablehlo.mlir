// REQUIRES: stablehlo-reader
// RUN: nanpass-opt %s -p 'nanpass-widen{at="net.py:6","net.py:7" to=f64}' | nanpass-opt --no-print-debuginfo | filecheck %s

// CHECK: "stablehlo.convert"({{.*}}) : (tensor<4xbf16>) -> tensor<4xf64>
// CHECK: "stablehlo.multiply"{{.*}} -> tensor<4xf64>
// CHECK: "stablehlo.add"{{.*}} -> tensor<f64>
// CHECK: "stablehlo.convert"{{.*}} : (tensor<f64>) -> tensor<bf16>
// CHECK-NEXT: "stablehlo.negate"{{.*}} -> tensor<bf16>
func.func @main(%x: tensor<4xbf16>) -> tensor<bf16> {
  %zero = stablehlo.constant dense<0.0> : tensor<bf16>
  %squares = stablehlo.multiply %x, %x : tensor<4xbf16> loc("net.py":6:4)
  %sum = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<4xbf16>, tensor<bf16>) -> tensor<bf16> loc("net.py":7:4)
  %y = stablehlo.negate %sum : tensor<bf16> loc("net.py":66:4)
  return %y : tensor<bf16>
}
