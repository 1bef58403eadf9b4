// cos(x) in f32, by the range reduction of a math library: x = fn * pi/2 + r, in quadrant (int)fn & 3.
//
// Here an inf reaches the cast. It is no NaN, so it passes the isnan guard, and (int)inf is poison too.
// Only `nanpass-guard-casts{mode=saturate}` makes cos(inf) NaN.

func.func @main(%x: f32) -> f32 {
  %fn = func.call @quarter_turns(%x) : (f32) -> f32

  // pi/2 comes in two parts, so that fn times the first is exact.
  %head = arith.constant 1.5703125 : f32
  %tail = arith.constant 4.8382679e-04 : f32
  %fn_head = arith.mulf %fn, %head : f32
  %fn_tail = arith.mulf %fn, %tail : f32
  %rough = arith.subf %x, %fn_head : f32
  %r = arith.subf %rough, %fn_tail : f32

  // The quadrants give cos r, -sin r, -cos r and sin r.
  %cos = math.cos %r : f32
  %sin = math.sin %r : f32
  %minus_sin = arith.negf %sin : f32
  %quadrant = func.call @quadrant(%x) : (f32) -> i32
  %odd = arith.trunci %quadrant : i32 to i1
  %first_half = arith.select %odd, %minus_sin, %cos : f32
  %second_half = arith.negf %first_half : f32
  %two = arith.constant 2 : i32
  %late = arith.cmpi uge, %quadrant, %two : i32
  %result = arith.select %late, %second_half, %first_half : f32
  return %result : f32
}

func.func @quadrant(%x: f32) -> i32 {
  %fn = func.call @quarter_turns(%x) : (f32) -> f32
  %whole = arith.fptosi %fn : f32 to i32
  %three = arith.constant 3 : i32
  %quadrant = arith.andi %whole, %three : i32
  return %quadrant : i32
}

func.func private @quarter_turns(%x: f32) -> f32 {
  %two_over_pi = arith.constant 0.63661975 : f32
  %turns = arith.mulf %x, %two_over_pi : f32
  %fn = math.roundeven %turns : f32
  return %fn : f32
}
