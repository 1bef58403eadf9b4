"""Poison, fast-math flags, memory and checks, in the dialects that the core install reads."""

import numpy as np
import pytest

import nanpass
from nanpass.reader import parse

f32 = np.float32


def function(body, result="i32"):
    return parse(f"func.func @main(%x: f32) -> {result} {{\n{body}\n}}", "m.mlir")


def summary(report):
    return [(finding.severity, finding.op, finding.value) for finding in report.findings]


CAST = "%i = arith.fptosi %x : f32 to i32\n%zero = arith.constant 0 : i32\n"
USES = {
    "returned": "return %i : i32",
    "multiplied by zero": "%r = arith.muli %i, %zero : i32\nreturn %r : i32",
    "a branch": """
        %c = arith.cmpi eq, %i, %zero : i32
        %r = scf.if %c -> (i32) { scf.yield %zero : i32 } else { scf.yield %zero : i32 }
        return %r : i32""",
    "and with false": """
        %c = arith.cmpi eq, %i, %zero : i32
        %false = arith.constant false
        %both = arith.andi %c, %false : i1
        %r = arith.extui %both : i1 to i32
        return %r : i32""",
    "stored and loaded": """
        %m = "memref.alloc"() <{operandSegmentSizes = array<i32: 0, 0>}> : () -> memref<i32>
        "memref.store"(%i, %m) : (i32, memref<i32>) -> ()
        %r = "memref.load"(%m) : (memref<i32>) -> i32
        return %r : i32""",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**31])
def test_poison_that_is_used_is_reported(use, value):
    module = function(CAST + USES[use])
    with pytest.raises(nanpass.PoisonError, match="arith.fptosi at m.mlir:2:"):
        nanpass.run(module, f32(value))
    origin = "arith.fptosi" if np.isfinite(value) else "argument"
    assert summary(nanpass.explain(module, f32(value)))[0][:2] == ("error", origin)


def test_poison_that_is_not_selected_is_harmless():
    module = function(
        CAST + "%n = arith.cmpf uno, %x, %x : f32\n%r = arith.select %n, %zero, %i : i32\nreturn %r : i32"
    )
    assert nanpass.run(module, f32(np.nan)) == (0,)
    assert summary(nanpass.explain(module, f32(np.nan))) == [("note", "argument", "nan")]


def test_poison_that_is_overwritten_is_harmless():
    store = '"memref.store"(%zero, %m) : (i32, memref<i32>) -> ()\n%r = "memref.load"'
    module = function(CAST + USES["stored and loaded"].replace('%r = "memref.load"', store))
    assert nanpass.run(module, f32(np.nan)) == (0,)


@pytest.mark.parametrize(
    ("flags", "value", "is_poison"),
    [
        ("nnan", np.nan, True),
        ("fast", np.inf, True),
        ("ninf", 3e38, True),
        ("nnan", np.inf, False),
        ("reassoc", np.nan, False),
    ],
)
def test_a_bad_value_that_meets_a_fast_math_flag_is_poison(flags, value, is_poison):
    module = function(
        f"%y = arith.addf %x, %x fastmath<{flags}> : f32\n%n = arith.cmpf uno, %y, %y : f32\nreturn %n : i1",
        "i1",
    )
    report = nanpass.explain(module, f32(value))
    assert report.fails() == is_poison
    if is_poison:
        assert [link.event for link in report.findings[0].chain] == ["fastmath", "result"]
        with pytest.raises(nanpass.PoisonError, match="is flagged `n"):
            nanpass.run(module, f32(value))


def test_maxnumf_swallows_a_nan():
    module = function("%y = math.log %x : f32\n%r = arith.maxnumf %y, %x : f32\nreturn %r : f32", "f32")
    assert summary(nanpass.explain(module, f32(-1))) == [("warning", "math.log", "nan")]


def test_maxnumf_swallows_a_nan_beside_an_inf():
    body = "%y = math.log %x : f32\n%r = arith.maxnumf %y, %inf : f32\nreturn %r : f32"
    module = function("%inf = arith.constant 0x7F800000 : f32\n" + body, "f32")
    assert not nanpass.explain(module, f32(-1)).fails("error")


def test_a_nan_left_in_a_memref_argument_is_a_result():
    module = parse("""func.func @main(%x: f32, %m: memref<f32>, %mask: memref<f32>) {
        %y = math.log %x : f32
        "memref.store"(%y, %m) : (f32, memref<f32>) -> ()
        return
    }""")
    assert summary(nanpass.explain(module, f32(-1), f32(0), f32(-np.inf))) == [("error", "math.log", "nan")]


def test_a_failed_check_is_traced_and_the_run_goes_on():
    module = function('%y = math.log %x : f32\nnanpass.check %y, "log" : f32\nreturn %x : f32', "f32")
    report = nanpass.explain(module, f32(0))
    assert str(report.failure) == "-inf at index 0 of `log`"
    assert summary(report) == [("error", "math.log", "-inf")]
    assert report.outputs == (0,) and report.fails("never")


def test_a_failed_assertion_keeps_the_findings():
    module = function(
        "%y = math.log %x : f32\n%ok = arith.cmpf ogt, %y, %x : f32\n"
        'cf.assert %ok, "ordered"\nreturn %x : f32',
        "f32",
    )
    report = nanpass.explain(module, f32(-1))
    assert report.outputs is None and "ordered" in str(report.failure)
    assert summary(report) == [("warning", "math.log", "nan")]


def test_results_are_the_callers_own():
    module = parse("""func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
        %c = arith.constant dense<1.0> : tensor<2xf32>
        return %x, %c : tensor<2xf32>, tensor<2xf32>
    }""")
    x = np.zeros(2, f32)
    for result in nanpass.run(module, x):
        result[0] = 7
    assert [result.tolist() for result in nanpass.run(module, x)] == [[0, 0], [1, 1]]
