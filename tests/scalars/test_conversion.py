import math

import ml_dtypes
import numpy as np
import pytest
from float_formats import FORMATS, SIGNED_FORMATS, assert_same

from nanpass.interpreter.rows import rounded
from nanpass.scalars.conversion import fits_integer, round_to, saturate_to_float, saturate_to_integer, widen
from nanpass.scalars.elements import SIGNED, UNSIGNED


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("size", [256, 1 << 16])
def test_widen_is_exact(name, size):
    format_ = FORMATS[name]
    wide = widen(np.resize(format_.patterns, size))
    assert wide.dtype == np.float32
    assert_same(wide, np.resize(format_.values, size))


@pytest.mark.parametrize("name", SIGNED_FORMATS)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_round_once(name, source):
    format_ = FORMATS[name]
    numbers, dtype = format_.around_ties(source), np.dtype(format_.dtype)
    assert_same(round_to(numbers, dtype), [format_.round(float(x)) for x in numbers])
    assert_same(saturate_to_float(numbers, dtype), [format_.round(float(x), saturate=True) for x in numbers])


@pytest.mark.parametrize("source", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers_round_once(source):
    bounds, bf16 = np.iinfo(source), FORMATS["bf16"]
    ties = [sign * (odd << shift) for sign in (1, -1) for odd in (257, 259, 511) for shift in range(56)]
    numbers = [n for tie in ties for n in (tie - 1, tie, tie + 1) if bounds.min <= n <= bounds.max]
    numbers += [bounds.min, bounds.max]
    assert_same(round_to(np.array(numbers, source), np.dtype(bf16.dtype)), [bf16.round(n) for n in numbers])


def test_i64_rounds_once_to_f32():
    just_past_a_tie = np.array([2**60 + 2**36 + 1])
    for dtype in (np.int64, np.uint64):
        assert int(round_to(just_past_a_tie.astype(dtype), np.dtype(np.float32))[0]) == 2**60 + 2**37


def test_the_quick_f16_rounding_gives_numpys_bits():
    tops = np.arange(1 << 19, dtype=np.uint32) << 13
    for low in (0, 1, 0xFFF, 0x1000, 0x1001):
        numbers = (tops | low).view(np.float32)
        with np.errstate(all="ignore"):
            expected = numbers.astype(np.float16)
        assert np.array_equal(round_to(numbers, expected.dtype).view(np.uint16), expected.view(np.uint16))


@pytest.mark.parametrize(
    "view",
    [lambda x: x.transpose(1, 2, 0), lambda x: x[::-1, :, ::3], lambda x: np.broadcast_to(x[:1], x.shape)],
)
def test_the_quick_paths_take_any_layout(view):
    numbers = np.random.default_rng(0).standard_normal((30, 40, 70), np.float32)
    halves = numbers.astype(np.float16)
    assert_same(round_to(view(numbers), halves.dtype), view(halves))
    assert_same(widen(view(halves)), view(halves))


@pytest.mark.parametrize("name", FORMATS)
def test_narrow_types_convert_to_each_other(name):
    numbers = np.array([1, 2, 4])
    for source in (ml_dtypes.int4, ml_dtypes.float8_e8m0fnu, ml_dtypes.float4_e2m1fn, np.float16, np.int8):
        assert_same(round_to(numbers.astype(source), np.dtype(FORMATS[name].dtype)), numbers)
    assert round_to(np.array(2.0), np.dtype(FORMATS[name].dtype)).shape == ()


@pytest.mark.parametrize("dtype", [*SIGNED.values(), *UNSIGNED.values()], ids=str)
@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
def test_floats_to_integers_at_the_bounds(dtype, source):
    low, high = int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    with np.errstate(over="ignore"):
        edges = np.array([low - 1.0, low, high, high + 1.0, -0.9, 0.9, np.inf, -np.inf, np.nan]).astype(
            source
        )
        numbers = np.concatenate(
            [edges, np.nextafter(edges, source(np.inf)), np.nextafter(edges, source(-np.inf))]
        )
    whole = [math.trunc(x) if math.isfinite(x) else x for x in numbers.tolist()]
    assert fits_integer(numbers, dtype).tolist() == [low <= x <= high for x in whole]
    assert saturate_to_integer(numbers, dtype).tolist() == [
        min(max(x, low), high) if x == x else 0 for x in whole
    ]


@pytest.mark.parametrize("name", ["f16", "f8E4M3FN", "f8E5M2"])
def test_a_large_elementwise_op_gives_the_bits_of_f32_arithmetic(name):
    dtype = np.dtype(FORMATS[name].dtype)
    x = np.resize(FORMATS[name].patterns, (512, 256)).T
    three = np.broadcast_to(np.array(3, dtype), x.shape)
    for function, operands in [
        (np.divide, (three, x)),
        (np.multiply, (x, x)),
        (np.add, (x, x[::-1])),
        (np.exp, (x,)),
    ]:
        with np.errstate(all="ignore"):
            expected = function(*[operand.astype(np.float32) for operand in operands]).astype(dtype)
            assert_same(rounded(function, dtype)(*operands), expected)
