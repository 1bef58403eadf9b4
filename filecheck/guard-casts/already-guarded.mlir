// RUN: nanpass-opt %s -p nanpass-guard-casts | filecheck %s

// CHECK-LABEL: @after
// CHECK-NOT: uno
func.func @after(%x: f32, %other: i32) -> i32 {
  %i = arith.fptosi %x : f32 to i32
  %number = arith.cmpf oeq, %x, %x : f32
  %safe = arith.select %number, %i, %other : i32
  return %safe : i32
}

// CHECK-LABEL: @before
// CHECK-NOT: uno
func.func @before(%x: f32) -> i32 {
  %zero = arith.constant 0.0 : f32
  %nan = arith.cmpf une, %x, %x : f32
  %safe = arith.select %nan, %zero, %x : f32
  %i = arith.fptosi %safe : f32 to i32
  return %i : i32
}

// CHECK-LABEL: @branch
// CHECK-NOT: uno
func.func @branch(%x: f32, %other: i32) -> i32 {
  %number = arith.cmpf ord, %x, %x : f32
  %safe = scf.if %number -> (i32) {
    %i = arith.fptosi %x : f32 to i32
    scf.yield %i : i32
  } else {
    scf.yield %other : i32
  }
  return %safe : i32
}

// CHECK-LABEL: @wrong_side
// CHECK: arith.cmpf uno, %x, %x
func.func @wrong_side(%x: f32, %other: i32) -> i32 {
  %i = arith.fptosi %x : f32 to i32
  %number = arith.cmpf oeq, %x, %x : f32
  %unsafe = arith.select %number, %other, %i : i32
  return %unsafe : i32
}

// CHECK-LABEL: @wrong_value
// CHECK: arith.cmpf uno, %x, %x
func.func @wrong_value(%x: f32, %y: f32, %other: i32) -> i32 {
  %i = arith.fptosi %x : f32 to i32
  %number = arith.cmpf oeq, %y, %y : f32
  %unsafe = arith.select %number, %i, %other : i32
  return %unsafe : i32
}

// CHECK-LABEL: @also_used_bare
// CHECK: arith.cmpf uno, %x, %x
func.func @also_used_bare(%x: f32, %other: i32) -> (i32, i32) {
  %i = arith.fptosi %x : f32 to i32
  %number = arith.cmpf oeq, %x, %x : f32
  %safe = arith.select %number, %i, %other : i32
  return %safe, %i : i32, i32
}
