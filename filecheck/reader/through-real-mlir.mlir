// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-insert-checks | mlir-opt --allow-unregistered-dialect | filecheck %s
// RUN: mlir-opt %s --emit-bytecode | nanpass-opt -p nanpass-insert-checks | filecheck %s

// The checks are generic, so that real MLIR reads them.
// CHECK: %[[PRODUCT:[0-9]+]] = {{"?}}linalg.dot
// CHECK: "nanpass.check"(%[[PRODUCT]]
func.func @main(%x: tensor<4xf32>, %zero: tensor<f32>) -> tensor<f32> {
  %0 = linalg.dot ins(%x, %x : tensor<4xf32>, tensor<4xf32>) outs(%zero : tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
