// REQUIRES: stablehlo-reader
// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s

// CHECK: "stablehlo.while"
// CHECK: %[[SINH:.*]] = "chlo.sinh"
// CHECK-NEXT: "nanpass.check"(%[[SINH]], {{.*}}label = "chlo.sinh at
// CHECK: %[[SUM:.*]] = "stablehlo.reduce"
// CHECK-NOT: nanpass.check
// CHECK: "stablehlo.return"
// CHECK: "nanpass.check"(%[[SUM]], {{.*}}label = "stablehlo.add in stablehlo.reduce at
func.func @main(%x: tensor<4xf32>, %go: tensor<i1>) -> tensor<f32> {
  %y = stablehlo.while(%carry = %x) : tensor<4xf32> cond {
    stablehlo.return %go : tensor<i1>
  } do {
    %next = chlo.sinh %carry : tensor<4xf32> -> tensor<4xf32>
    stablehlo.return %next : tensor<4xf32>
  }
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sum = stablehlo.reduce(%y init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return %sum : tensor<f32>
}
