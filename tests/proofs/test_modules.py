"""`nanpass.prove`, in each dialect."""

import json
import pickle
import time
from html.parser import HTMLParser

import numpy as np
import pytest
from support import need_tool

import nanpass
from nanpass import InputError, prove

f32 = np.float32


def module(body, arguments="%x: tensor<4xf32>", results="tensor<4xf32>"):
    need_tool("mlir-opt")
    return nanpass.parse(f"func.func @main({arguments}) -> ({results}) {{\n{body}\n}}", "model.mlir")


def log():
    return module("%y = math.log %x : tensor<4xf32>\nreturn %y : tensor<4xf32>")


def verdict(program, *arrays, **bounds):
    proof = prove(program, *arrays, bounds=bounds, seconds=1)
    if proof.verdict == "fails":
        assert nanpass.explain(program, *proof.inputs).fails("warning")
    return proof.verdict


ONES = np.ones(4, f32)
LINALG = """
  %low = arith.constant dense<0xFF800000> : tensor<2xf32>
  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %top = linalg.reduce { arith.maximumf } ins(%x : tensor<2x2xf32>) outs(%low : tensor<2xf32>)
      dimensions = [AXIS]
  %e0 = tensor.empty() : tensor<2x2xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (KEPT)>,
      affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x, %top : tensor<2x2xf32>, tensor<2xf32>) outs(%e0 : tensor<2x2xf32>) {
  ^bb0(%a: f32, %b: f32, %o: f32):
    %d = arith.subf %a, %b : f32
    %p = math.exp %d : f32
    linalg.yield %p : f32
  } -> tensor<2x2xf32>
  %sum = linalg.reduce { arith.addf } ins(%e : tensor<2x2xf32>) outs(%zero : tensor<2xf32>) dimensions = [1]
  %y = math.log %sum : tensor<2xf32>
  return %y : tensor<2xf32>
"""
TOSA = """
  %top = tosa.reduce_max %x {axis = AXIS : i32} : (tensor<2x2xf32>) -> tensor<SHAPExf32>
  %d = tosa.sub %x, %top : (tensor<2x2xf32>, tensor<SHAPExf32>) -> tensor<2x2xf32>
  %e = tosa.exp %d : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %sum = tosa.reduce_sum %e {axis = 1 : i32} : (tensor<2x2xf32>) -> tensor<2x1xf32>
  %y = tosa.log %sum : (tensor<2x1xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
"""


@pytest.mark.parametrize(("axis", "expected"), [(1, "safe"), (0, "fails")])
@pytest.mark.parametrize(("text", "result"), [(LINALG, "2"), (TOSA, "2x1")], ids=["linalg", "tosa"])
def test_a_logsumexp_needs_the_maximum_of_its_own_axis(text, result, axis, expected):
    text = text.replace("AXIS", str(axis)).replace("KEPT", "ji"[axis]).replace("SHAPE", ["1x2", "2x1"][axis])
    program = module(text, "%x: tensor<2x2xf32>", f"tensor<{result}xf32>")
    assert verdict(program, np.zeros((2, 2), f32), x=(-100, 100)) == expected


def test_our_own_dialect_and_its_checks():
    program = module(
        """%y = nanpass.sqrt %x : tensor<4xf32>
        nanpass.check %y, "root" : tensor<4xf32>
        return %x : tensor<4xf32>"""
    )
    assert (verdict(program, ONES, x=(0, 9)), verdict(program, ONES, x=(-1, 9))) == ("safe", "fails")


@pytest.mark.parametrize(("high", "expected"), [(127.9, "safe"), (128, "fails")])
def test_a_cast_that_may_not_fit(high, expected):
    text = "%y = arith.fptosi %x : tensor<4xf32> to tensor<4xi8>\nreturn %y : tensor<4xi8>"
    assert verdict(module(text, results="tensor<4xi8>"), ONES, x=(-128.9, high)) == expected


def test_an_integer_that_is_read_as_unsigned():
    text = """%y = arith.uitofp %x : tensor<4xi32> to tensor<4xf16>\nreturn %y : tensor<4xf16>"""
    program, example = module(text, "%x: tensor<4xi32>", "tensor<4xf16>"), np.ones(4, np.int32)
    assert (verdict(program, example, x=(0, 9)), verdict(program, example, x=(-1, 9))) == ("safe", "fails")


def test_a_nan_that_a_fast_math_flag_rules_out():
    text = """%y = math.sqrt %x : tensor<4xf32>
        %z = arith.maxnumf %y, %x FLAG : tensor<4xf32>
        return %z : tensor<4xf32>"""
    assert verdict(module(text.replace("FLAG", "")), ONES, x=(-1, 1)) == "safe"
    assert verdict(module(text.replace("FLAG", "fastmath<nnan>")), ONES, x=(-1, 1)) == "fails"


def test_memory_that_is_read_before_it_is_written():
    text = """%e = tensor.empty() : tensor<4xf32>
        %c = arith.constant dense<4.9999> : tensor<4xf32>
        %m = arith.cmpf ogt, %x, %c : tensor<4xf32>
        %y = arith.select %m, %e, %x : tensor<4xi1>, tensor<4xf32>
        return %y : tensor<4xf32>"""
    assert (verdict(module(text), ONES, x=(0, 4)), verdict(module(text), ONES, x=(0, 5))) == ("safe", "fails")


def test_a_memref_that_is_written_in_a_loop():
    text = """affine.for %i = 0 to 4 {
          %v = affine.load %x[%i] : memref<4xf32>
          %r = math.sqrt %v : f32
          affine.store %r, %x[%i] : memref<4xf32>
        }
        return"""
    program = module(text, "%x: memref<4xf32>", "")
    assert verdict(program, ONES, x=(0, 1)) == "safe"
    assert verdict(program, ONES, x=(np.array([0, 0, -1, 0]), 1)) == "fails"


LOOP = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%v = %x) -> f32 {
    %w = arith.OP %v, %x : f32
    scf.yield %w : f32
  }
  return %y : f32
"""


@pytest.mark.parametrize(("op", "most", "expected"), [("addf", 10**9, "safe"), ("mulf", 200, "fails")])
def test_a_loop_of_any_length(op, most, expected):
    program = module(LOOP.replace("OP", op), "%x: f32, %n: index", "f32")
    assert verdict(program, f32(1), np.int64(3), x=(0, 2), n=(0, most)) == expected


def test_an_arm_knows_its_condition():
    text = """%zero = arith.constant 0.0 : f32
        %c = arith.cmpf PREDICATE, %x, %zero : f32
        %y = scf.if %c -> f32 {
          %l = math.log %x : f32
          scf.yield %l : f32
        } else {
          scf.yield %zero : f32
        }
        return %y : f32"""
    for predicate, expected in (("ogt", "safe"), ("oge", "fails"), ("ule", "fails"), ("ugt", "safe")):
        assert (
            verdict(module(text.replace("PREDICATE", predicate), "%x: f32", "f32"), f32(1), x=(-1, 1))
            == expected
        )


def test_what_is_not_understood_is_not_safe():
    text = "%y = arith.divsi %x, %x : tensor<4xi32>\nreturn %y : tensor<4xi32>"
    proof = prove(
        module(text, "%x: tensor<4xi32>", "tensor<4xi32>"), np.ones(4, np.int32), bounds={0: (1, 2)}
    )
    assert proof.verdict == "unknown" and not proof and "no rule for arith.divsi" in proof.risks[0].message


def unknown():
    """`sin(x)` is never above `x`, which ranges do not show."""
    text = """%s = math.sin %x : tensor<4xf32>
        %d = arith.subf %x, %s : tensor<4xf32>
        %e = arith.constant dense<1.0e-4> : tensor<4xf32>
        %p = arith.addf %d, %e : tensor<4xf32>
        %y = math.sqrt %p : tensor<4xf32> loc("<b>net.py":7:3)
        return %y : tensor<4xf32>"""
    return module(text)


def test_an_unknown_verdict_names_the_op_and_its_ranges_in_time():
    began = time.monotonic()
    proof = prove(unknown(), ONES, bounds={"x": (0, 1000)}, seconds=0.5)
    assert proof.verdict == "unknown" and proof.tried > 10 and time.monotonic() - began < 20
    (risk,) = proof.risks
    assert (risk.op, risk.values, risk.locations[0]) == ("math.sqrt", ("nan",), "<b>net.py:7:3")
    assert risk.operands[0].low == pytest.approx(-0.9999) and risk.operands[0].high == pytest.approx(1001)
    assert "risk: sqrt([-0.999899983, 1001]) may be NaN in f32" in str(proof)
    document = json.loads(proof.to_json())
    assert (document["schema"], document["verdict"], document["findings"]) == (1, "unknown", [])
    assert document["risks"][0]["operands"][0]["high"] == risk.operands[0].high
    texts = []
    (reader := HTMLParser()).handle_data = texts.append
    reader.feed(proof.to_html())
    assert risk.message in texts and "<b>net.py:7" in texts
    assert pickle.loads(pickle.dumps(proof)).risks == proof.risks
    with pytest.raises(InputError, match="no failing run"):
        proof.save("step")


def test_a_witness_is_within_its_bounds_and_leaves_the_example_alone():
    example = np.full(4, 7, f32)
    proof = prove(log(), example, bounds={"x": (np.array([1, 1, -0.1, 1]), 2)})
    assert proof.verdict == "fails" and proof.report.findings[0].index == (2,)
    assert (proof.inputs[0].astype(float) >= [1, 1, -0.1, 1]).all() and (proof.inputs[0] <= 2).all()
    assert proof.values["x"] is proof.inputs[0] and (example == 7).all()
    assert json.loads(proof.to_json())["findings"][0]["op"] == "math.log"


def test_a_subnormal_may_be_flushed():
    assert verdict(log(), ONES, x=(1e-37, np.inf)) == "safe"
    assert verdict(log(), ONES, x=(1e-40, 1)) == "unknown"
    assert prove(log(), ONES, bounds={"x": (1e-40, 1)}, flush_subnormals=True).verdict == "fails"


@pytest.mark.parametrize(
    ("bounds", "words"),
    [
        ({"xx": (0, 1)}, "`xx` names no array; did you mean `x`?"),
        ({3: (0, 1)}, "no array is at position 3"),
        ({"x": (1, 0)}, "1 to 0, which is the wrong way round"),
        ({"x": (0, 1e39)}, "but f32 holds"),
        ({"x": (0, np.nan)}, "hold a NaN"),
        ({"x": (np.zeros(3), 1)}, "shape [3], which does not fit [4]"),
        ({"x": 1}, "two real numbers"),
        ({"x": "01"}, "two real numbers"),
        ({"x": (0, 1j)}, "two real numbers"),
        ({"x": (0, 1), 0: (0, 2)}, "both 'x' and 0"),
        ({}, "which inputs vary"),
        ([(0, 1)], "which inputs vary"),
    ],
)
def test_bad_bounds(bounds, words):
    with pytest.raises(InputError) as raised:
        prove(log(), ONES, bounds=bounds)
    assert words in str(raised.value)


@pytest.mark.parametrize("bounds", [(0, 1.5), (0, 200), (-129, 0)])
def test_bounds_that_an_integer_cannot_have(bounds):
    with pytest.raises(InputError, match="i8"):
        prove(module("return %x : i8", "%x: i8", "i8"), np.int8(0), bounds={"x": bounds})


def test_the_more_exact_key_counts():
    program = module("%y = arith.divf %a, %ab : f32\nreturn %y : f32", "%a: f32, %ab: f32", "f32")
    for bounds in ({"ab": (1, 2), "*": (-1, 1)}, {"*": (-1, 1), "*b": (1, 2)}, {1: (1, 2), "a*": (-1, 1)}):
        proof = prove(program, f32(1), f32(1), bounds=bounds)
        assert proof and [(it.low, it.high) for it in proof.bounds] == [(-1, 1), (1, 2)]


@pytest.mark.parametrize("seconds", [0, -1, "3", None, float("nan"), True])
def test_bad_seconds(seconds):
    with pytest.raises(InputError, match="seconds"):
        prove(log(), ONES, bounds={"x": (1, 2)}, seconds=seconds)
