// RUN: nanpass-opt %s -p nanpass-guard-casts | filecheck %s

// CHECK: arith.subf %x, %x fastmath<reassoc,nsz,arcp,contract,afn>
// CHECK: arith.mulf %x, %x fastmath<fast>
func.func @main(%x: f32) -> (i32, f32) {
  %difference = arith.subf %x, %x fastmath<fast> : f32
  %i = arith.fptosi %difference : f32 to i32
  %square = arith.mulf %x, %x fastmath<fast> : f32
  return %i, %square : i32, f32
}
