// RUN: nanpass-opt %s -p 'nanpass-insert-checks{report=all}' | filecheck %s

// CHECK-LABEL: @types
// CHECK-NEXT: "acme.make"
// CHECK-NEXT: nanpass.check {{.*}} "result 0 of acme.make {{.*}} : bf16
// CHECK-NEXT: nanpass.check {{.*}} "result 2 of acme.make {{.*}} : vector<[4]xf16>
// CHECK-NEXT: nanpass.check {{.*}} "result 3 of acme.make {{.*}} : tensor<?x2xf8E5M2>
// CHECK-NEXT: nanpass.check {{.*}} "result 4 of acme.make {{.*}} : tensor<*xcomplex<f32>>
// CHECK-NEXT: return
func.func @types() {
  %r:6 = "acme.make"() : () -> (bf16, i32, vector<[4]xf16>, tensor<?x2xf8E5M2>, tensor<*xcomplex<f32>>, tensor<2xf4E2M1FN>)
  return
}

// CHECK-LABEL: @regions
// CHECK: "acme.inner"
// CHECK-NEXT: nanpass.check %inner
// CHECK-NEXT: "acme.yield"
// CHECK: nanpass.check %outer
func.func @regions() {
  %outer = "acme.outer"() ({
    %inner = "acme.inner"() : () -> f32
    "acme.yield"(%inner) : (f32) -> ()
  }) : () -> f32
  return
}
