// REQUIRES: mlir-opt
// DEFINE: %{bufferise} = mlir-opt --lower-affine --convert-elementwise-to-linalg --one-shot-bufferize=bufferize-function-boundaries
// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s
// RUN: nanpass-opt %s -p nanpass-insert-checks,nanpass-lower | %{bufferise}
// RUN: nanpass-opt %s -p 'nanpass-insert-checks,nanpass-lower{mode=status}' | %{bufferise}

// A tensor that a loop updates in place is recorded before the op, and not read after it.

// CHECK-LABEL: sym_name = "matmul"
// CHECK: %[[HELD:.*]] = "nanpass.held"
// CHECK-NEXT: linalg.matmul
// CHECK: "nanpass.check"({{.*}}, %[[HELD]]) {{.*}}linalg.matmul
func.func @matmul(%x: tensor<2x2xf32>, %start: tensor<2x2xf32>, %n: index) -> tensor<2x2xf32> {
  %r = scf.for %i = %n to %n step %n iter_args(%sum = %start) -> tensor<2x2xf32> {
    %next = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%sum : tensor<2x2xf32>) -> tensor<2x2xf32>
    scf.yield %next : tensor<2x2xf32>
  }
  return %r : tensor<2x2xf32>
}

func.func private @step(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = math.exp %x : tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}

func.func @nested(%start: tensor<2x2xf32>, %n: index, %c: i1) -> tensor<2x2xf32> {
  %r = scf.for %i = %n to %n step %n iter_args(%outer = %start) -> tensor<2x2xf32> {
    %s = affine.for %j = 0 to 4 iter_args(%inner = %outer) -> tensor<2x2xf32> {
      %next = arith.addf %inner, %inner : tensor<2x2xf32>
      affine.yield %next : tensor<2x2xf32>
    }
    %t = scf.if %c -> tensor<2x2xf32> {
      %u = func.call @step(%s) : (tensor<2x2xf32>) -> tensor<2x2xf32>
      scf.yield %u : tensor<2x2xf32>
    } else {
      scf.yield %s : tensor<2x2xf32>
    }
    scf.yield %t : tensor<2x2xf32>
  }
  return %r : tensor<2x2xf32>
}

func.func @transposed(%start: tensor<2x2xf32>, %c: i1) -> tensor<2x2xf32> {
  %r = scf.while (%x = %start) : (tensor<2x2xf32>) -> tensor<2x2xf32> {
    scf.condition(%c) %x : tensor<2x2xf32>
  } do {
  ^bb0(%x: tensor<2x2xf32>):
    %e = tensor.empty() : tensor<2x2xf32>
    %t = linalg.transpose ins(%x : tensor<2x2xf32>) outs(%e : tensor<2x2xf32>) permutation = [1, 0]
    %next = linalg.exp ins(%t : tensor<2x2xf32>) outs(%x : tensor<2x2xf32>) -> tensor<2x2xf32>
    scf.yield %next : tensor<2x2xf32>
  }
  return %r : tensor<2x2xf32>
}

// A tensor of the function's own may be copied, so it costs no scan on the clean path.
// CHECK-LABEL: sym_name = "local"
// CHECK-NOT: nanpass.held
func.func @local(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  %z = arith.addf %x, %y : tensor<2x2xf32>
  return %z : tensor<2x2xf32>
}
