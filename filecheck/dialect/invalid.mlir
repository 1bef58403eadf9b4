// RUN: nanpass-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: a Bool mask (tensor<2x3xi1>) is not a number; convert it with `nanpass.cast`
func.func @f(%m: tensor<2x3xi1>) {
  %r = nanpass.add %m, %m : tensor<2x3xi1>
  func.return
}

// -----

// CHECK: a Bool mask (tensor<2x3xi1>) is not a number
func.func @f(%x: tensor<2x3xf32>, %m: tensor<2x3xi1>) {
  %r = nanpass.mul %x, %m : (tensor<2x3xf32>, tensor<2x3xi1>) -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: is not a number
func.func @f(%m: tensor<2x3xi1>) {
  %r = nanpass.reduce_sum %m, axes = [0] : (tensor<2x3xi1>) -> tensor<3xi1>
  func.return
}

// -----

// CHECK: is not a number
func.func @f(%m: tensor<2x2xi1>) {
  %r = nanpass.matmul %m, %m : tensor<2x2xi1>
  func.return
}

// -----

// CHECK: a Bool mask (i1) is not a number
func.func @f(%m: i1) {
  %r = nanpass.compare %m, %m, predicate = lt : i1
  func.return
}

// -----

// CHECK: the condition must be i1, not f32
func.func @f(%x: f32) {
  %r = nanpass.select %x, %x, %x : f32
  func.return
}

// -----

// CHECK: the mask must be tensor<2x3xi1>, not tensor<2x3xf32>
func.func @f(%x: tensor<2x3xf32>, %v: f32) {
  %r = nanpass.masked_fill %x, %x, %v : (tensor<2x3xf32>, tensor<2x3xf32>, f32) -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: expected Bool (i1), not i8
func.func @f(%i: i8) {
  %r = nanpass.and %i, %i : i8
  func.return
}

// -----

// CHECK: expected floats, not i32
func.func @f(%i: i32) {
  %r = nanpass.exp %i : i32
  func.return
}

// -----

// CHECK: each operand must be f32, not f16
func.func @f(%x: f32, %y: f16) {
  %r = nanpass.add %x, %y : (f32, f16) -> f32
  func.return
}

// -----

// CHECK: f4E2M1FN has no arithmetic
func.func @f(%x: tensor<2xf4E2M1FN>) {
  %r = nanpass.add %x, %x : tensor<2xf4E2M1FN>
  func.return
}

// -----

// CHECK: expected a scalar, vector or ranked tensor
func.func @f(%x: memref<2xf32>) {
  %r = nanpass.neg %x : memref<2xf32>
  func.return
}

// -----

// CHECK: expected floats, not i32
func.func @f(%i: i32) {
  %r = nanpass.is_nan %i : (i32) -> i1
  func.return
}

// -----

// CHECK: the replacement must be f32 or tensor<2x3xf32>, not f64
func.func @f(%x: tensor<2x3xf32>, %v: f64) {
  %r = nanpass.replace_nan %x, %v : (tensor<2x3xf32>, f64) -> tensor<2x3xf32>
  func.return
}

// -----

// CHECK: expected one index for each `?` of tensor<?xf32>, and found 0
func.func @f(%v: f32) {
  %r = nanpass.fill %v : (f32) -> tensor<?xf32>
  func.return
}

// -----

// CHECK: cannot multiply tensor<2x3xf32> by tensor<2x3xf32>
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.matmul %x, %x : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: must be f32 or a wider type
func.func @f(%x: tensor<2x2xf32>) {
  %r = nanpass.matmul %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf16>
  func.return
}

// -----

// CHECK: `axes` must name distinct axes of a tensor of rank 2
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.reduce_max %x, axes = [2] : (tensor<2x3xf32>) -> tensor<2xf32>
  func.return
}

// -----

// CHECK: the result must be tensor<3xf32>, not tensor<2xf32>
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.reduce_max %x, axes = [0] : (tensor<2x3xf32>) -> tensor<2xf32>
  func.return
}

// -----

// CHECK: differ in their number of elements
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.reshape %x : (tensor<2x3xf32>) -> tensor<5xf32>
  func.return
}

// -----

// CHECK: `permutation` must name each axis
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.transpose %x, permutation = [0, 0] : tensor<2x3xf32>
  func.return
}

// -----

// CHECK: cannot broadcast
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.broadcast %x, axes = [0, 1] : (tensor<2x3xf32>) -> tensor<4x3xf32>
  func.return
}

// -----

// CHECK: the result must be tensor<2x3xi32>
func.func @f(%x: tensor<2x3xf32>) {
  %r = nanpass.cast %x : (tensor<2x3xf32>) -> tensor<6xi32>
  func.return
}

// -----

// CHECK: needs `rounding`: one of nearest_exponent, nearest_value, down, up
func.func @f(%x: f32) {
  %r = nanpass.cast %x : (f32) -> f8E8M0FNU
  func.return
}

// -----

// CHECK: `rounding` is only for casts to f8E8M0FNU
func.func @f(%x: f32) {
  %r = nanpass.cast %x, rounding = up : (f32) -> f16
  func.return
}

// -----

// CHECK: a cast to Bool is a truth test
func.func @f(%x: f32) {
  %r = nanpass.cast %x, saturate : (f32) -> i1
  func.return
}

// -----

// CHECK: `predicate` must be one of eq, ne, lt, le, gt, ge
func.func @f(%x: f32) {
  %r = nanpass.compare %x, %x {predicate = "near"} : (f32, f32) -> i1
  func.return
}

// -----

// CHECK: must have a static size that `block_size` divides
func.func @f(%x: tensor<2x3xf32>) {
  %e, %s = nanpass.mx_quantize %x, axis = 1, block_size = 2 : (tensor<2x3xf32>) -> (tensor<2x3xf4E2M1FN>, tensor<2x1xf8E8M0FNU>)
  func.return
}

// -----

// CHECK: the scales must be tensor<2x1xf8E8M0FNU>
func.func @f(%x: tensor<2x3xf32>) {
  %e, %s = nanpass.mx_quantize %x, axis = 1, block_size = 3 : (tensor<2x3xf32>) -> (tensor<2x3xf4E2M1FN>, tensor<2x1xf32>)
  func.return
}

// -----

// CHECK: `tolerance` must be a finite f64 above 0
func.func @f(%x: f32) {
  nanpass.expect_close %x, %x, tolerance = 0.0 : f32
  func.return
}
