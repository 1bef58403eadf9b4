// RUN: nanpass-opt %s -p nanpass-lower | filecheck %s

// CHECK-LABEL: @main
func.func @main(%x: tensor<2xf32>, %fp4: tensor<2xf4E2M1FN>, %fp8: f8E4M3FN) {
  %finite = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %nan = arith.constant 0x7FC00000 : f32
  nanpass.check %finite, "a finite constant" : tensor<2xf32>
  nanpass.check %x, "excused" nan_only reads(%nan : f32) : tensor<2xf32>
  nanpass.check %fp4, "a type without NaN or inf" : tensor<2xf4E2M1FN>
  nanpass.check %fp8, "a type without inf" inf_only : f8E4M3FN
  // CHECK-NOT: {{call|nanpass}}
  // CHECK: return
  return
}
