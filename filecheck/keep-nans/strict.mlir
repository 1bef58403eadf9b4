// RUN: nanpass-opt %s -p 'nanpass-keep-nans{strict=true}' | filecheck %s

// CHECK-LABEL: @loop
// CHECK: arith.mulf %x, %x fastmath<contract>
// CHECK: arith.addf %sum, %square fastmath<reassoc>
// CHECK: arith.addf %part, %x fastmath<reassoc>
// CHECK: arith.subf %total, %x : f32
func.func @loop(%x: f32, %n: index) {
  %total = scf.for %i = %n to %n step %n iter_args(%sum = %x) -> (f32) {
    %square = arith.mulf %x, %x fastmath<reassoc,contract> : f32
    %part = arith.addf %sum, %square fastmath<reassoc,nnan> : f32
    %next = arith.addf %part, %x fastmath<reassoc> : f32
    scf.yield %next : f32
  }
  %rest = arith.subf %total, %x fastmath<reassoc> : f32
  nanpass.check %rest, "rest" : f32
  return
}

#all = affine_map<(i) -> (i)>
#one = affine_map<(i) -> ()>
// CHECK-LABEL: @nests
// CHECK: arith.mulf %a, %b : f32
// CHECK: arith.addf %c, %d fastmath<reassoc>
func.func @nests(%x: tensor<4xf32>, %zero: tensor<f32>) {
  %y = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b fastmath<reassoc> : f32
    linalg.yield %product : f32
  } -> tensor<4xf32>
  %total = linalg.generic {indexing_maps = [#all, #one], iterator_types = ["reduction"]}
      ins(%y : tensor<4xf32>) outs(%zero : tensor<f32>) {
  ^bb0(%c: f32, %d: f32):
    %sum = arith.addf %c, %d fastmath<reassoc> : f32
    linalg.yield %sum : f32
  } -> tensor<f32>
  nanpass.check %total, "total" : tensor<f32>
  return
}
