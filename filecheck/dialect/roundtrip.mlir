// RUN: nanpass-opt %s | nanpass-opt | filecheck %s
// RUN: nanpass-opt %s --print-op-generic | xdsl-opt | filecheck %s
// RUN: xdsl-opt %s | filecheck %s

// CHECK-LABEL: func.func @constants(
func.func @constants(%value: f32, %n: index) {
  // CHECK-NEXT: {{%.*}} = nanpass.constant 1.5 : f32
  %0 = nanpass.constant 1.5 : f32
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0.1 : f64
  %1 = nanpass.constant 0.1 : f64
  // CHECK-NEXT: {{%.*}} = nanpass.constant -0.0 : f16
  %2 = nanpass.constant -0.0 : f16
  // CHECK-NEXT: {{%.*}} = nanpass.constant 1.0e-30 : f32
  %3 = nanpass.constant 1.0e-30 : f32
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0xFF800000 : f32
  %4 = nanpass.constant 0xFF800000 : f32
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0x7F800001 : f32
  %5 = nanpass.constant 0x7F800001 : f32
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0x7FC1 : bf16
  %6 = nanpass.constant 0x7FC1 : bf16
  // CHECK-NEXT: {{%.*}} = nanpass.constant 448.0 : f8E4M3FN
  %7 = nanpass.constant 448.0 : f8E4M3FN
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0x80 : f8E5M2FNUZ
  %8 = nanpass.constant 0x80 : f8E5M2FNUZ
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0.25 : f8E8M0FNU
  %9 = nanpass.constant 0.25 : f8E8M0FNU
  // CHECK-NEXT: {{%.*}} = nanpass.constant 0xFF : f8E8M0FNU
  %10 = nanpass.constant 0xFF : f8E8M0FNU
  // CHECK-NEXT: {{%.*}} = nanpass.constant -128 : i8
  %11 = nanpass.constant -128 : i8
  // CHECK-NEXT: {{%.*}} = nanpass.constant 255 : ui8
  %12 = nanpass.constant 255 : ui8
  // CHECK-NEXT: {{%.*}} = nanpass.constant -9223372036854775807 : i64
  %13 = nanpass.constant -9223372036854775807 : i64
  // CHECK-NEXT: {{%.*}} = nanpass.constant 18446744073709551615 : ui64
  %14 = nanpass.constant 18446744073709551615 : ui64
  // CHECK-NEXT: {{%.*}} = nanpass.constant true
  %15 = nanpass.constant true
  // CHECK-NEXT: {{%.*}} = nanpass.constant dense<[1, 2, 3]> : tensor<3xi32>
  %16 = nanpass.constant dense<[1, 2, 3]> : tensor<3xi32>
  // CHECK-NEXT: {{%.*}} = nanpass.constant {note} 7 : i4
  %17 = nanpass.constant {note} 7 : i4
  // CHECK-NEXT: {{%.*}} = nanpass.fill %value : (f32) -> tensor<2x3xf32>
  %18 = nanpass.fill %value : (f32) -> tensor<2x3xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.fill %value, %n : (f32, index) -> tensor<?x3xf32>
  %19 = nanpass.fill %value, %n : (f32, index) -> tensor<?x3xf32>
  func.return
}

// CHECK-LABEL: func.func @elementwise(
func.func @elementwise(%x: tensor<2x?xf32>, %y: tensor<2x?xf32>, %mask: tensor<2x?xi1>, %i: ui8, %v: vector<4xbf16>, %s: f32) {
  // CHECK-NEXT: {{%.*}} = nanpass.add %x, %y : tensor<2x?xf32>
  %0 = nanpass.add %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.sub %x, %y : tensor<2x?xf32>
  %1 = nanpass.sub %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.mul %x, %y : tensor<2x?xf32>
  %2 = nanpass.mul %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.div %x, %y : tensor<2x?xf32>
  %3 = nanpass.div %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.rem %x, %y : tensor<2x?xf32>
  %4 = nanpass.rem %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.maximum %x, %y : tensor<2x?xf32>
  %5 = nanpass.maximum %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.minimum %x, %y : tensor<2x?xf32>
  %6 = nanpass.minimum %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.pow %x, %y : tensor<2x?xf32>
  %7 = nanpass.pow %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.atan2 %x, %y : tensor<2x?xf32>
  %8 = nanpass.atan2 %x, %y : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.neg %x : tensor<2x?xf32>
  %9 = nanpass.neg %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.abs %x : tensor<2x?xf32>
  %10 = nanpass.abs %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.floor %x : tensor<2x?xf32>
  %11 = nanpass.floor %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.ceil %x : tensor<2x?xf32>
  %12 = nanpass.ceil %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.round_even %x : tensor<2x?xf32>
  %13 = nanpass.round_even %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.sqrt %x : tensor<2x?xf32>
  %14 = nanpass.sqrt %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.rsqrt %x : tensor<2x?xf32>
  %15 = nanpass.rsqrt %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.exp %x : tensor<2x?xf32>
  %16 = nanpass.exp %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.exp2 %x : tensor<2x?xf32>
  %17 = nanpass.exp2 %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.expm1 %x : tensor<2x?xf32>
  %18 = nanpass.expm1 %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.log %x : tensor<2x?xf32>
  %19 = nanpass.log %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.log2 %x : tensor<2x?xf32>
  %20 = nanpass.log2 %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.log1p %x : tensor<2x?xf32>
  %21 = nanpass.log1p %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.sin %x : tensor<2x?xf32>
  %22 = nanpass.sin %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.cos %x : tensor<2x?xf32>
  %23 = nanpass.cos %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.tan %x : tensor<2x?xf32>
  %24 = nanpass.tan %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.tanh %x : tensor<2x?xf32>
  %25 = nanpass.tanh %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.erf %x : tensor<2x?xf32>
  %26 = nanpass.erf %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.sigmoid %x : tensor<2x?xf32>
  %27 = nanpass.sigmoid %x : tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.and %mask, %mask : tensor<2x?xi1>
  %28 = nanpass.and %mask, %mask : tensor<2x?xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.or %mask, %mask : tensor<2x?xi1>
  %29 = nanpass.or %mask, %mask : tensor<2x?xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.xor %mask, %mask : tensor<2x?xi1>
  %30 = nanpass.xor %mask, %mask : tensor<2x?xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.not %mask : tensor<2x?xi1>
  %31 = nanpass.not %mask : tensor<2x?xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.add %i, %i {note = 1 : i32} : ui8
  %32 = nanpass.add %i, %i {note = 1 : i32} : ui8
  // CHECK-NEXT: {{%.*}} = nanpass.exp %v : vector<4xbf16>
  %33 = nanpass.exp %v : vector<4xbf16>
  // CHECK-NEXT: {{%.*}} = nanpass.compare %x, %y, predicate = le : (tensor<2x?xf32>, tensor<2x?xf32>) -> tensor<2x?xi1>
  %34 = nanpass.compare %x, %y, predicate = le : (tensor<2x?xf32>, tensor<2x?xf32>) -> tensor<2x?xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.compare %mask, %mask, predicate = ne : tensor<2x?xi1>
  %35 = nanpass.compare %mask, %mask, predicate = ne : tensor<2x?xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.select %mask, %x, %y : (tensor<2x?xi1>, tensor<2x?xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>
  %36 = nanpass.select %mask, %x, %y : (tensor<2x?xi1>, tensor<2x?xf32>, tensor<2x?xf32>) -> tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.masked_fill %x, %mask, %s : (tensor<2x?xf32>, tensor<2x?xi1>, f32) -> tensor<2x?xf32>
  %37 = nanpass.masked_fill %x, %mask, %s : (tensor<2x?xf32>, tensor<2x?xi1>, f32) -> tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.is_nan %v : (vector<4xbf16>) -> vector<4xi1>
  %38 = nanpass.is_nan %v : (vector<4xbf16>) -> vector<4xi1>
  // CHECK-NEXT: {{%.*}} = nanpass.replace_nan %x, %s : (tensor<2x?xf32>, f32) -> tensor<2x?xf32>
  %39 = nanpass.replace_nan %x, %s : (tensor<2x?xf32>, f32) -> tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.replace_nan %x, %y : tensor<2x?xf32>
  %40 = nanpass.replace_nan %x, %y : tensor<2x?xf32>
  func.return
}

// CHECK-LABEL: func.func @tensors(
func.func @tensors(%a: tensor<2x3xf16>, %b: tensor<3x?xf16>, %mask: tensor<4xi1>, %n: index) {
  // CHECK-NEXT: {{%.*}} = nanpass.matmul %a, %b : (tensor<2x3xf16>, tensor<3x?xf16>) -> tensor<2x?xf32>
  %0 = nanpass.matmul %a, %b : (tensor<2x3xf16>, tensor<3x?xf16>) -> tensor<2x?xf32>
  // CHECK-NEXT: {{%.*}} = nanpass.reduce_sum %a, axes = [1] : (tensor<2x3xf16>) -> tensor<2xf16>
  %1 = nanpass.reduce_sum %a, axes = [1] : (tensor<2x3xf16>) -> tensor<2xf16>
  // CHECK-NEXT: {{%.*}} = nanpass.reduce_prod %a, axes = [] : tensor<2x3xf16>
  %2 = nanpass.reduce_prod %a, axes = [] : tensor<2x3xf16>
  // CHECK-NEXT: {{%.*}} = nanpass.reduce_max %a, axes = [0, 1] : (tensor<2x3xf16>) -> tensor<f16>
  %3 = nanpass.reduce_max %a, axes = [0, 1] : (tensor<2x3xf16>) -> tensor<f16>
  // CHECK-NEXT: {{%.*}} = nanpass.reduce_min %b, axes = [0] : (tensor<3x?xf16>) -> tensor<?xf16>
  %4 = nanpass.reduce_min %b, axes = [0] : (tensor<3x?xf16>) -> tensor<?xf16>
  // CHECK-NEXT: {{%.*}} = nanpass.reduce_any %mask, axes = [0] : (tensor<4xi1>) -> tensor<i1>
  %5 = nanpass.reduce_any %mask, axes = [0] : (tensor<4xi1>) -> tensor<i1>
  // CHECK-NEXT: {{%.*}} = nanpass.reduce_all %mask, axes = [0] : (tensor<4xi1>) -> tensor<i1>
  %6 = nanpass.reduce_all %mask, axes = [0] : (tensor<4xi1>) -> tensor<i1>
  // CHECK-NEXT: {{%.*}} = nanpass.reshape %b, %n : (tensor<3x?xf16>, index) -> tensor<?xf16>
  %7 = nanpass.reshape %b, %n : (tensor<3x?xf16>, index) -> tensor<?xf16>
  // CHECK-NEXT: {{%.*}} = nanpass.transpose %a, permutation = [1, 0] : (tensor<2x3xf16>) -> tensor<3x2xf16>
  %8 = nanpass.transpose %a, permutation = [1, 0] : (tensor<2x3xf16>) -> tensor<3x2xf16>
  // CHECK-NEXT: {{%.*}} = nanpass.broadcast %a, %n, axes = [0, 2] : (tensor<2x3xf16>, index) -> tensor<2x?x3xf16>
  %9 = nanpass.broadcast %a, %n, axes = [0, 2] : (tensor<2x3xf16>, index) -> tensor<2x?x3xf16>
  func.return
}

// CHECK-LABEL: func.func @casts(
func.func @casts(%x: f32, %t: tensor<?x64xf32>) {
  // CHECK-NEXT: {{%.*}} = nanpass.cast %x : (f32) -> i32
  %0 = nanpass.cast %x : (f32) -> i32
  // CHECK-NEXT: {{%.*}} = nanpass.cast %x, saturate : (f32) -> f8E4M3FN
  %1 = nanpass.cast %x, saturate : (f32) -> f8E4M3FN
  // CHECK-NEXT: {{%.*}} = nanpass.cast %x, rounding = up, saturate : (f32) -> f8E8M0FNU
  %2 = nanpass.cast %x, rounding = up, saturate : (f32) -> f8E8M0FNU
  // CHECK-NEXT: {{%.*}} = nanpass.mx_quantize %t, axis = 1, block_size = 32 : (tensor<?x64xf32>) -> (tensor<?x64xf4E2M1FN>, tensor<?x2xf8E8M0FNU>)
  %elements, %scales = nanpass.mx_quantize %t, axis = 1, block_size = 32 : (tensor<?x64xf32>) -> (tensor<?x64xf4E2M1FN>, tensor<?x2xf8E8M0FNU>)
  // CHECK-NEXT: {{%.*}} = nanpass.mx_dequantize %elements, %scales, axis = 1, block_size = 32 : (tensor<?x64xf4E2M1FN>, tensor<?x2xf8E8M0FNU>) -> tensor<?x64xbf16>
  %back = nanpass.mx_dequantize %elements, %scales, axis = 1, block_size = 32 : (tensor<?x64xf4E2M1FN>, tensor<?x2xf8E8M0FNU>) -> tensor<?x64xbf16>
  func.return
}

// CHECK-LABEL: func.func @expectations(
func.func @expectations(%x: tensor<2x?xf32>, %i: i8) {
  // CHECK-NEXT: nanpass.expect_close %i, %i : i8
  nanpass.expect_close %i, %i : i8
  // CHECK-NEXT: nanpass.expect_close %x, %x, tolerance = 1.0e-05, label = "logits" : tensor<2x?xf32>
  nanpass.expect_close %x, %x, tolerance = 1.0e-05, label = "logits" : tensor<2x?xf32>
  func.return
}
