func.func @collatz(%start: i32) -> i32 {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  cf.br ^test(%start, %c0 : i32, i32)
^test(%n: i32, %steps: i32):
  %done = arith.cmpi eq, %n, %c1 : i32
  %next = arith.addi %steps, %c1 : i32
  cf.cond_br %done, ^exit(%steps : i32), ^step
^step:
  %parity = arith.andi %n, %c1 : i32
  %half = arith.shrui %n, %c1 : i32
  cf.switch %parity : i32, [default: ^odd(%n : i32), 0: ^test(%half, %next : i32, i32)]
^odd(%m: i32):
  %triple = arith.muli %m, %c3 : i32
  %grown = arith.addi %triple, %c1 : i32
  cf.br ^test(%grown, %next : i32, i32)
^exit(%count: i32):
  return %count : i32
}

func.func @factorial(%n: index) -> index {
  %c1 = index.constant 1
  %small = index.cmp ule(%n, %c1)
  %result = scf.if %small -> index {
    scf.yield %c1 : index
  } else {
    %less = index.sub %n, %c1
    %rest = func.call @factorial(%less) : (index) -> index
    %product = index.mul %n, %rest
    scf.yield %product : index
  }
  return %result : index
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c7 = arith.constant 7 : index
  %n = arith.constant 27 : i32
  %steps = call @collatz(%n) : (i32) -> i32
  vector.print %steps : i32
  %function = func.constant @factorial : (index) -> index
  %factorial = func.call_indirect %function(%c7) : (index) -> index
  vector.print %factorial : index

  %low = arith.constant 120 : i8
  %high = arith.constant -120 : i8
  %step = arith.constant 5 : i8
  scf.for unsigned %i = %low to %high step %step : i8 {
    vector.print %i : i8
  }
  scf.for %i = %low to %high step %step : i8 {
    vector.print %i : i8
  }
  %pair:2 = scf.while (%a = %c0, %b = %c1) : (index, index) -> (index, index) {
    %more = arith.cmpi ult, %b, %factorial : index
    scf.condition(%more) %b, %a : index, index
  } do {
  ^bb0(%x: index, %y: index):
    %sum = arith.addi %x, %y : index
    scf.yield %x, %sum : index, index
  }
  vector.print %pair#0 : index
  scf.for %i = %c0 to %c7 step %c2 {
    %chosen = scf.index_switch %i -> index
    case 4 { scf.yield %c1 : index }
    case 0 { scf.yield %c7 : index }
    default {
      %inner = scf.execute_region -> index {
        cf.br ^only(%i : index)
      ^only(%j: index):
        scf.yield %j : index
      }
      scf.yield %inner : index
    }
    vector.print %chosen : index
  }
  %total:2 = scf.parallel (%i, %j) = (%c1, %c2) to (%c7, %c7) step (%c2, %c1) init (%c0, %c1) -> (index, index) {
    scf.reduce(%i, %j : index, index) {
    ^bb0(%a: index, %b: index):
      %sum = arith.addi %a, %b : index
      scf.reduce.return %sum : index
    }, {
    ^bb0(%a: index, %b: index):
      %product = arith.muli %a, %b : index
      scf.reduce.return %product : index
    }
  }
  vector.print %total#0 : index
  vector.print %total#1 : index

  affine.for %i = max affine_map<()[s] -> (s - 9, -3)>()[%c7] to min affine_map<()[s] -> (s * 2, 5)>()[%c7] step 2 {
    %a = affine.apply affine_map<(d)[s] -> (d floordiv 3 + (d ceildiv 3) * 10 + (d mod 3) * 100 + s * 1000)>(%i)[%c2]
    %b = affine.max affine_map<(d) -> (d, 1 - d)>(%a)
    %c = affine.if affine_set<(d) : (d - 1 >= 0, d mod 4 == 0)>(%i) -> index {
      affine.yield %c7 : index
    } else {
      affine.yield %b : index
    }
    vector.print %c : index
  }
  %most:2 = affine.parallel (%i, %j) = (0, max(1, symbol(%c2))) to (min(3, symbol(%c7)), 6) step (1, 2) reduce ("muli", "maximumf") -> (i32, f32) {
    %linear = affine.linearize_index [%i, %j, %c1] by (3, %c7, 2) : index
    %digits:3 = affine.delinearize_index %linear into (%c2, 5) : index, index, index
    vector.print %digits#0 : index
    vector.print %digits#1 : index
    vector.print %digits#2 : index
    %integer = index.casts %linear : index to i32
    %float = arith.sitofp %integer : i32 to f32
    affine.yield %integer, %float : i32, f32
  }
  vector.print %most#0 : i32
  vector.print %most#1 : f32
  return
}
