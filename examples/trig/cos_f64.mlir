// cos(x) in f64, by the range reduction of a math library: x = fn * pi/2 + r, in quadrant (int)fn & 3.
//
// An inf becomes NaN first, and (int)NaN is poison: so is all of cos(inf).
// After `nanpass-guard-casts` the quadrant is 0, and cos(inf) is NaN, as it should be.

func.func @main(%x: f64) -> f64 {
  %fn = func.call @quarter_turns(%x) : (f64) -> f64

  // pi/2 comes in two parts, so that fn times the first is exact.
  %head = arith.constant 1.5707963267341256 : f64
  %tail = arith.constant 6.077100506506192e-11 : f64
  %fn_head = arith.mulf %fn, %head : f64
  %fn_tail = arith.mulf %fn, %tail : f64
  %rough = arith.subf %x, %fn_head : f64
  %r = arith.subf %rough, %fn_tail : f64

  // The quadrants give cos r, -sin r, -cos r and sin r.
  %cos = math.cos %r : f64
  %sin = math.sin %r : f64
  %minus_sin = arith.negf %sin : f64
  %quadrant = func.call @quadrant(%x) : (f64) -> i32
  %odd = arith.trunci %quadrant : i32 to i1
  %first_half = arith.select %odd, %minus_sin, %cos : f64
  %second_half = arith.negf %first_half : f64
  %two = arith.constant 2 : i32
  %late = arith.cmpi uge, %quadrant, %two : i32
  %result = arith.select %late, %second_half, %first_half : f64
  return %result : f64
}

func.func @quadrant(%x: f64) -> i32 {
  %fn = func.call @quarter_turns(%x) : (f64) -> f64
  %whole = arith.fptosi %fn : f64 to i32
  %three = arith.constant 3 : i32
  %quadrant = arith.andi %whole, %three : i32
  return %quadrant : i32
}

func.func private @quarter_turns(%x: f64) -> f64 {
  // x - x is NaN for an inf, and 0 for any number.
  %zero_or_nan = arith.subf %x, %x : f64
  %y = arith.addf %x, %zero_or_nan : f64
  %two_over_pi = arith.constant 0.6366197723675814 : f64
  %turns = arith.mulf %y, %two_over_pi : f64
  %fn = math.roundeven %turns : f64
  return %fn : f64
}
