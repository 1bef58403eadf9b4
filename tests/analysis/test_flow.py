"""The flow relation hands values on as MLIR's documentation of each op says."""

import pytest
from support import need_module, need_tool

from nanpass.analysis.flow import Flow
from nanpass.reader import parse


def sources(text):
    """By name, for each value that has any."""
    flow = Flow(parse(text))
    blocks = [block for op in flow.ops for region in op.regions for block in region.blocks]
    values = [*(x for op in flow.ops for x in op.results), *(x for block in blocks for x in block.args)]
    for op in flow.ops:  # the relation is the same from either side
        for position, operand in enumerate(op.operands):
            assert all(operand in flow.sources(target) for target in flow.targets(op, position))
    named = {value.name_hint: " ".join(sorted(x.name_hint for x in flow.sources(value))) for value in values}
    return {name: found for name, found in named.items() if found}


def test_a_counted_loop_carries_all_but_its_bounds():
    assert sources("""
    func.func @f(%n: index, %a: f32, %b: f32) {
      %p, %q = scf.for %i = %n to %n step %n iter_args(%x = %a, %y = %b) -> (f32, f32) {
        %sum = arith.addf %x, %y : f32
        scf.yield %sum, %x : f32, f32
      }
      return
    }""") == {"x": "a sum", "y": "b x", "p": "a sum", "q": "b x"}


def test_a_while_loop_hands_on_what_its_condition_forwards():
    assert sources("""
    func.func @f(%c: i1, %a: f32) {
      %r = scf.while (%before = %a) : (f32) -> f32 {
        %half = arith.negf %before : f32
        scf.condition(%c) %half : f32
      } do {
      ^bb0(%after: f32):
        %next = arith.negf %after : f32
        scf.yield %next : f32
      }
      return
    }""") == {"before": "a next", "after": "half", "r": "half"}


def test_calls_and_branches():
    assert sources("""
    func.func private @pick(%c: i1, %x: f32, %y: f32) -> f32 {
      cf.cond_br %c, ^left(%x : f32), ^right(%y : f32)
    ^left(%l: f32):
      return %l : f32
    ^right(%r: f32):
      return %r : f32
    }
    func.func @f(%d: i1, %a: f32, %b: f32) {
      %called = func.call @pick(%d, %a, %b) : (i1, f32, f32) -> f32
      %either = scf.if %d -> (f32) { scf.yield %a : f32 } else { scf.yield %called : f32 }
      return
    }""") == {"c": "d", "x": "a", "y": "b", "l": "x", "r": "y", "called": "l r", "either": "a called"}


def test_a_stablehlo_loop_keeps_its_condition_apart():
    need_module("jaxlib")
    assert sources("""
    "func.func"() <{sym_name = "f", function_type = (tensor<i1>, tensor<i1>) -> ()}> ({
    ^bb0(%a: tensor<i1>, %go: tensor<i1>):
      %r = "stablehlo.while"(%a) ({
      ^bb0(%tested: tensor<i1>):
        "stablehlo.return"(%go) : (tensor<i1>) -> ()
      }, {
      ^bb0(%x: tensor<i1>):
        %y = "stablehlo.not"(%x) : (tensor<i1>) -> tensor<i1>
        "stablehlo.return"(%y) : (tensor<i1>) -> ()
      }) : (tensor<i1>) -> tensor<i1>
      "func.return"() : () -> ()
    }) : () -> ()""") == {"tested": "a y", "x": "a y", "r": "a y"}


@pytest.mark.parametrize(("addend", "result"), [("old", "out sum"), ("x", "sum")])
def test_a_linalg_result_holds_its_start_value_only_if_that_is_read(addend, result):
    need_tool("mlir-opt")
    assert sources(f"""
    "func.func"() <{{sym_name = "f", function_type = (tensor<2xf32>, tensor<2xf32>) -> ()}}> ({{
    ^bb0(%in: tensor<2xf32>, %out: tensor<2xf32>):
      %r = "linalg.generic"(%in, %out) <{{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = [#linalg.iterator_type<parallel>], operandSegmentSizes = array<i32: 1, 1>}}> ({{
      ^bb0(%x: f32, %old: f32):
        %sum = "arith.addf"(%x, %{addend}) : (f32, f32) -> f32
        "linalg.yield"(%sum) : (f32) -> ()
      }}) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      "func.return"() : () -> ()
    }}) : () -> ()""") == {"x": "in", "old": "out sum", "r": result}


def test_an_unknown_op_may_hand_anything_to_its_region():
    assert sources("""
    func.func @f(%a: f32, %b: f32) {
      %r = "my.loop"(%a, %b) ({
      ^bb0(%x: f32):
        %y = arith.negf %x : f32
        "my.yield"(%y) : (f32) -> ()
      }) : (f32, f32) -> f32
      return
    }""") == {"x": "a b y"}
