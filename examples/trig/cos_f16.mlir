// cos(x) in f16, by the range reduction of a math library: x = fn * pi/2 + r, in quadrant (int)fn & 3.
//
// An inf becomes NaN first, and (int)NaN is poison: so is all of cos(inf).
// After `nanpass-guard-casts` the quadrant is 0, and cos(inf) is NaN, as it should be.

func.func @main(%x: f16) -> f16 {
  %fn = func.call @quarter_turns(%x) : (f16) -> f16

  // pi/2 comes in two parts, so that fn times the first is exact.
  %head = arith.constant 1.5 : f16
  %tail = arith.constant 0.0708 : f16
  %fn_head = arith.mulf %fn, %head : f16
  %fn_tail = arith.mulf %fn, %tail : f16
  %rough = arith.subf %x, %fn_head : f16
  %r = arith.subf %rough, %fn_tail : f16

  // The quadrants give cos r, -sin r, -cos r and sin r.
  %cos = math.cos %r : f16
  %sin = math.sin %r : f16
  %minus_sin = arith.negf %sin : f16
  %quadrant = func.call @quadrant(%x) : (f16) -> i32
  %odd = arith.trunci %quadrant : i32 to i1
  %first_half = arith.select %odd, %minus_sin, %cos : f16
  %second_half = arith.negf %first_half : f16
  %two = arith.constant 2 : i32
  %late = arith.cmpi uge, %quadrant, %two : i32
  %result = arith.select %late, %second_half, %first_half : f16
  return %result : f16
}

func.func @quadrant(%x: f16) -> i32 {
  %fn = func.call @quarter_turns(%x) : (f16) -> f16
  %whole = arith.fptosi %fn : f16 to i32
  %three = arith.constant 3 : i32
  %quadrant = arith.andi %whole, %three : i32
  return %quadrant : i32
}

func.func private @quarter_turns(%x: f16) -> f16 {
  // x - x is NaN for an inf, and 0 for any number.
  %zero_or_nan = arith.subf %x, %x : f16
  %y = arith.addf %x, %zero_or_nan : f16
  %two_over_pi = arith.constant 0.6367 : f16
  %turns = arith.mulf %y, %two_over_pi : f16
  %fn = math.roundeven %turns : f16
  return %fn : f16
}
