// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p 'nanpass-guard-casts{mode=saturate},nanpass-guard-casts{mode=saturate}' | mlir-opt | filecheck %s

// The op, not the result's type, gives the sign. A `spirv.module` takes no op of another dialect.
spirv.module Logical GLSL450 {
  // CHECK-LABEL: @signed
  // CHECK: spirv.Constant 2147483647 : ui32
  // CHECK: spirv.Constant 2147483648 : ui32
  // CHECK: spirv.IsNan %arg0
  // CHECK-NOT: spirv.IsNan
  spirv.func @signed(%x: f32) -> ui32 "None" {
    %r = spirv.ConvertFToS %x : f32 to ui32
    spirv.ReturnValue %r : ui32
  }

  // CHECK-LABEL: @unsigned
  // CHECK: spirv.Constant dense<-1> : vector<2xi32>
  // CHECK: %[[NAN:.*]] = spirv.IsNan %arg0
  // CHECK: %[[R:.*]] = spirv.Select %[[NAN]]
  // CHECK-NEXT: spirv.ReturnValue %[[R]]
  spirv.func @unsigned(%x: vector<2xf16>) -> vector<2xi32> "None" {
    %r = spirv.ConvertFToU %x : vector<2xf16> to vector<2xi32>
    spirv.ReturnValue %r : vector<2xi32>
  }
}
