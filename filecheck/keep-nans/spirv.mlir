// REQUIRES: mlir-opt
// RUN: nanpass-opt %s -p nanpass-keep-nans | mlir-opt | filecheck %s

// CHECK: spirv.FDiv {{.*}}#spirv.fastmath_mode<NSZ|AllowRecip>
// CHECK: spirv.FAdd {{.*}}#spirv.fastmath_mode<None>
// CHECK: spirv.FSub {{.*}}#spirv.fastmath_mode<NSZ>
// CHECK: spirv.FMul {{.*}}#spirv.fastmath_mode<NotNaN>
func.func @main(%x: f32, %y: f32) -> (i1, i1, i1, i1) {
  %a = spirv.FDiv %x, %y {fp_fast_math_mode = #spirv.fastmath_mode<Fast>} : f32
  %b = spirv.FAdd %x, %y {fp_fast_math_mode = #spirv.fastmath_mode<NotNaN|NotInf>} : f32
  %c = spirv.FSub %x, %y {fp_fast_math_mode = #spirv.fastmath_mode<NotNaN|NSZ>} : f32
  %untested = spirv.FMul %x, %y {fp_fast_math_mode = #spirv.fastmath_mode<NotNaN>} : f32
  %0 = spirv.IsInf %a : f32
  %1 = spirv.FUnordNotEqual %b, %b : f32
  %2 = spirv.Unordered %c, %y : f32
  %3 = spirv.FOrdLessThan %untested, %y : f32
  return %0, %1, %2, %3 : i1, i1, i1, i1
}
