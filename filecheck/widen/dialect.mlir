// RUN: nanpass-opt %s -p nanpass-widen | filecheck %s

// A check looks at the wide value.
// CHECK: %[[X:.*]] = nanpass.cast %x : (tensor<4xf16>) -> tensor<4xf32>
// CHECK-NEXT: %e = nanpass.exp %[[X]] : tensor<4xf32>
// CHECK-NEXT: nanpass.check %e, "e" : tensor<4xf32>
// CHECK-NEXT: %l = nanpass.log %e : tensor<4xf32>
// CHECK-NEXT: nanpass.cast %l : (tensor<4xf32>) -> tensor<4xf16>
func.func @main(%x: tensor<4xf16>) -> tensor<4xf16> {
  %e = nanpass.exp %x : tensor<4xf16>
  nanpass.check %e, "e" : tensor<4xf16>
  %l = nanpass.log %e : tensor<4xf16>
  return %l : tensor<4xf16>
}
