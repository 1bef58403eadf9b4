"""What LLVM cannot judge, against exact arithmetic and Python's own functions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from float_formats import FORMATS, SIGNED_FORMATS, assert_same

import nanpass
from nanpass.reader import parse
from nanpass.semantics import transcendental
from nanpass.semantics.ordering import select, total_order_key


def run_op(op, result, *arrays, types):
    arguments = ", ".join(f"%{name}: {type_}" for name, type_ in zip("abc", types))
    module = parse(f"func.func @main({arguments}) -> {result} {{ %r = {op}\nreturn %r : {result} }}")
    return nanpass.run(module, *arrays)[0]


@pytest.mark.parametrize("name", ["f16", "bf16", "f8E5M2", "f8E4M3FN", "f4E2M1FN"])
@pytest.mark.parametrize("mode", ["downward", "upward", "toward_zero", "to_nearest_away"])
def test_rounding_modes(name, mode):
    format_ = FORMATS[name]
    ladder = np.array(format_.ladder)
    below, above = ladder[:-1], ladder[1:].copy()
    sizes = np.array([below + (above - below) * part for part in (0, 0.25, 0.5, 0.75)])
    above[-1] = {"ieee": math.inf, "fn": math.nan, "none": below[-1]}[format_.specials]
    away, toward = [below, above, above, above], [below] * 4
    positive, negative = {
        "downward": (toward, away),
        "upward": (away, toward),
        "toward_zero": (toward, toward),
        "to_nearest_away": ([below, below, above, above],) * 2,
    }[mode]
    source, result = "tensor<?x?x?xf64>", f"tensor<?x?x?x{name}>"
    op = f"arith.truncf %a {mode} : {source} to {result}"
    assert_same(
        run_op(op, result, np.array([sizes, -sizes]), types=[source]), [positive, np.negative(negative)]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions(name, dtype):
    x = np.concatenate([np.linspace(-7, 28, 5003), np.logspace(-30, 0, 99), [np.inf, -np.inf]]).astype(dtype)
    expected = [getattr(math, name)(value) for value in x.tolist()]
    info = np.finfo(dtype)
    np.testing.assert_allclose(getattr(transcendental, name)(x), expected, 4 * info.eps, info.smallest_normal)


@pytest.mark.parametrize("name", SIGNED_FORMATS)
def test_total_order(name):
    values = FORMATS[name].values[np.argsort(total_order_key(FORMATS[name].patterns))]
    numbers = values[~np.isnan(values)].tolist()
    assert_same(numbers, sorted(numbers, key=lambda x: (x, math.copysign(1, x))))


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.complex64, np.complex128])
def test_a_large_select_keeps_every_bit(dtype):
    rng = np.random.default_rng(0)
    size = np.dtype(dtype).itemsize
    first, second = rng.integers(0, 2 if dtype is np.bool_ else 256, (2, 90, 70 * size), np.uint8).view(dtype)
    mask = rng.random((90, 70)) < 0.5
    for operands in [
        (mask, first, second),
        (mask[0], first.T.copy().T, second[:1]),
        (mask, first[0], second[0]),
    ]:
        assert select(*operands).tobytes() == np.where(*operands).tobytes()


def test_the_number_picks_drop_a_nan_and_order_the_zeros():
    a, b = np.array([[np.nan, 2, 0.0, -0.0, np.nan], [1, np.nan, -0.0, 0.0, np.nan]], np.float32)
    t = "tensor<5xf32>"
    assert_same(run_op(f"arith.maxnumf %a, %b : {t}", t, a, b, types=[t, t]), [1, 2, 0.0, 0.0, np.nan])
    assert_same(run_op(f"arith.minnumf %a, %b : {t}", t, a, b, types=[t, t]), [1, 2, -0.0, -0.0, np.nan])


def test_fma_recovers_the_rounding_error_of_a_product():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    t = "tensor<50xf64>"
    errors = run_op(f"math.fma %a, %b, %c : {t}", t, a, b, -(a * b), types=[t] * 3)
    assert errors.tolist() == [Fraction(x) * Fraction(y) - Fraction(x * y) for x, y in zip(a, b)]


def test_a_large_odd_power_keeps_the_sign():
    result = run_op(
        "math.fpowi %a, %b : f32, i32", "f32", np.float32(-1), np.int32(2**30 + 1), types=["f32", "i32"]
    )
    assert result == -1


def test_gather_and_scatter():
    grid, at = np.arange(12, dtype=np.int32).reshape(3, 4), np.array([[3], [1]])
    whole, indices, part = "tensor<3x4xi32>", "tensor<2x1xi64>", "tensor<2x3x1xi32>"
    op = f"tensor.gather %a[%b] gather_dims([1]) : ({whole}, {indices}) -> {part}"
    columns = run_op(op, part, grid, at, types=[whole, indices])
    assert columns.tolist() == [[[3], [7], [11]], [[1], [5], [9]]]
    op = f"tensor.scatter %a into %b[%c] scatter_dims([1]) unique : ({part}, {whole}, {indices}) -> {whole}"
    assert (
        run_op(op, whole, -columns, grid, at, types=[part, whole, indices]).tolist()
        == (grid * [1, -1, 1, -1]).tolist()
    )


@pytest.mark.parametrize(("inclusive", "expected"), [("true", [1, 3, 6]), ("false", [10, 11, 13])])
def test_vector_scan(inclusive, expected):
    row, start = "vector<1x3xi32>", "vector<1xi32>"
    op = f"vector.scan <add>, %a, %b {{inclusive = {inclusive}, reduction_dim = 1}} : {row}, {start}"
    module = parse(f"func.func @main(%a: {row}, %b: {start}) -> {row} {{ %r:2 = {op}\nreturn %r#0 : {row} }}")
    assert nanpass.run(module, np.int32([[1, 2, 3]]), np.int32([10]))[0].tolist() == [expected]


def test_branches_and_calls_in_a_scalar_body_run_on_all_lanes_at_once():
    """Element by element, it would go past the limit on loop steps."""
    module = parse("""
    func.func private @logarithm(%x: f32) -> f32 {
      %zero = arith.constant 0.0 : f32
      %positive = arith.cmpf ogt, %x, %zero : f32
      %y = scf.if %positive -> f32 {
        cf.assert %positive, "a lane that did not take the branch"
        %log = math.log %x : f32
        scf.yield %log : f32
      } else {
        scf.yield %zero : f32
      }
      return %y : f32
    }
    func.func @main(%a: tensor<99xf32>) -> tensor<99xf32> {
      %r = linalg.map ins(%a : tensor<99xf32>) outs(%a : tensor<99xf32>) (%x: f32, %old: f32) {
        %y = func.call @logarithm(%x) : (f32) -> f32
        linalg.yield %y : f32
      }
      return %r : tensor<99xf32>
    }""")
    x = np.arange(-49, 50, dtype=np.float32)
    report = nanpass.explain(module, x, limits=nanpass.Limits(max_loop_steps=5))
    np.testing.assert_allclose(report.outputs[0], np.log(np.maximum(x, 1)))
    assert not report.findings
