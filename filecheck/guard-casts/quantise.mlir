// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-guard-casts,nanpass-guard-casts 2>%t | mlir-opt | filecheck %s
// RUN: filecheck %s --check-prefix=WARNING < %t
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{mode=saturate}' -o /dev/null 2>&1 | filecheck %s --check-prefix=SATURATE

!q = !quant.uniform<i8:f32, 0.5:3>

// CHECK-LABEL: @ranked
// CHECK: %[[NAN:.*]] = arith.cmpf uno, %arg0, %arg0
// CHECK-NOT: arith.cmpf
// CHECK: %[[SAFE:.*]] = arith.select %[[NAN]], %{{.*}}, %arg0
// CHECK-NEXT: quant.qcast %[[SAFE]]
// SATURATE: quant.qcast at {{.*}}: it is guarded against NaN alone
func.func @ranked(%x: tensor<?xf32>) -> tensor<?x!q> {
  %r = quant.qcast %x : tensor<?xf32> to tensor<?x!q>
  return %r : tensor<?x!q>
}

// CHECK-LABEL: @unranked
// CHECK-NEXT: quant.qcast %arg0
// WARNING: quant.qcast at {{.*}}: no guard can be written for its operand of type tensor<*xf32>
func.func @unranked(%x: tensor<*xf32>) -> tensor<*x!q> {
  %r = quant.qcast %x : tensor<*xf32> to tensor<*x!q>
  return %r : tensor<*x!q>
}
