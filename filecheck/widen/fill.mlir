// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p 'nanpass-widen{at="linalg.dot"}' | mlir-opt | filecheck %s

// The sum starts from a wide fill, and not from a converted one.
// CHECK: %[[ZERO:.*]] = arith.constant 0.{{.*}} : f32
// CHECK-NEXT: %[[EMPTY:.*]] = tensor.empty() : tensor<f32>
// CHECK-NEXT: %[[START:.*]] = linalg.fill ins(%[[ZERO]] : f32) outs(%[[EMPTY]] : tensor<f32>)
// CHECK-NEXT: linalg.dot {{.*}} outs(%[[START]] : tensor<f32>)
func.func @main(%x: tensor<2xf16>) -> tensor<f16> {
  %zero = arith.constant 0.0 : f16
  %empty = tensor.empty() : tensor<f16>
  %start = linalg.fill ins(%zero : f16) outs(%empty : tensor<f16>) -> tensor<f16>
  %sum = linalg.dot ins(%x, %x : tensor<2xf16>, tensor<2xf16>) outs(%start : tensor<f16>) -> tensor<f16>
  return %sum : tensor<f16>
}
