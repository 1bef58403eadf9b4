// RUN: nanpass-opt %s -p 'nanpass-insert-checks{include="math.exp"}' | filecheck %s
// RUN: nanpass-opt %s -p nanpass-insert-checks | filecheck %s

// The empty tensor is neither checked nor read, the body is left alone, and the captured scalar is read.

// CHECK-LABEL: @scaled
// CHECK-NOT: nanpass.check
// CHECK: linalg.yield
// CHECK: nanpass.check %y, "math.exp, arith.mulf in linalg.generic at net.py:6:0" reads(%x, %scale : tensor<4xf32>, f32)
#id = affine_map<(i) -> (i)>
func.func private @scaled(%x: tensor<4xf32>, %scale: f32) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %y = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    %exp = math.exp %in : f32
    %minus = arith.negf %exp : f32
    %product = arith.mulf %minus, %scale : f32
    linalg.yield %product : f32
  } -> tensor<4xf32> loc("net.py":6:0)
  nanpass.check %y, "mine" : tensor<4xf32>
  return %y : tensor<4xf32>
}
