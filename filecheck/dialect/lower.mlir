// RUN: nanpass-opt %s -p nanpass-lower | mlir-opt | filecheck %s
// REQUIRES: mlir-opt

// CHECK-LABEL: func.func @scalars_need_no_loop(
// CHECK-SAME:    %[[X:.*]]: f32
// CHECK-NEXT:    %[[EXP:.*]] = math.exp %[[X]] : f32
// CHECK-NEXT:    %[[INT:.*]] = arith.fptosi %[[EXP]] : f32 to i32
// CHECK-NEXT:    return %[[INT]]
func.func @scalars_need_no_loop(%x: f32) -> i32 {
  %0 = nanpass.exp %x : f32
  %1 = nanpass.cast %0 : (f32) -> i32
  func.return %1 : i32
}

// CHECK-LABEL: func.func @dynamic(
// CHECK:         %[[SIZE:.*]] = tensor.dim
// CHECK:         tensor.empty(%[[SIZE]]) : tensor<?xf32>
// CHECK:         linalg.generic
// CHECK:           %[[NAN:.*]] = arith.cmpf uno, %[[X:.*]], %[[X]] : f32
// CHECK:           arith.select %[[NAN]], %{{.*}}, %[[X]] : f32
func.func @dynamic(%x: tensor<?xf32>, %other: f32) -> tensor<?xf32> {
  %0 = nanpass.replace_nan %x, %other : (tensor<?xf32>, f32) -> tensor<?xf32>
  func.return %0 : tensor<?xf32>
}

// CHECK-LABEL: func.func @narrow_floats_are_summed_in_f32(
// CHECK:         arith.extf
// CHECK:         iterator_types = ["parallel", "reduction"]
// CHECK:           arith.addf %{{.*}} : f32
// CHECK:         arith.truncf %{{.*}} : f32 to bf16
func.func @narrow_floats_are_summed_in_f32(%x: tensor<2x3xbf16>) -> tensor<2xbf16> {
  %0 = nanpass.reduce_sum %x, axes = [1] : (tensor<2x3xbf16>) -> tensor<2xbf16>
  func.return %0 : tensor<2xbf16>
}

// CHECK-LABEL: func.func @fp8_needs_no_support(
// CHECK-NOT:     arith.truncf
// CHECK:         arith.bitcast %{{.*}} : i8 to f8E4M3FN
func.func @fp8_needs_no_support(%x: f32) -> f8E4M3FN {
  %0 = nanpass.cast %x : (f32) -> f8E4M3FN
  func.return %0 : f8E4M3FN
}
