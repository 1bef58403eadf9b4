import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from float_formats import FORMATS, assert_same

from nanpass import NanpassError, scalars
from nanpass.scalars import e8m0
from nanpass.scalars.typed import (
    BF16,
    E4M3FN,
    E8M0,
    F16,
    F32,
    F64,
    I8,
    I64,
    U8,
    U64,
    Bool,
    ScalarError,
    close,
    epsilon_close,
    scalar_type,
)

INTEGERS = [f"{sign}{width}" for sign in "IU" for width in (2, 4, 8, 16, 32, 64)]
NARROW = [name for name, format_ in FORMATS.items() if format_.width >= 8]


@pytest.mark.parametrize("name", NARROW)
def test_to_f64_of_every_bit_pattern(name):
    type_, format_ = scalar_type(name), FORMATS[name]
    assert type_.dtype == format_.dtype
    assert_same([type_(bits=bits).to_f64() for bits in range(1 << format_.width)], format_.values)


@pytest.mark.parametrize("name", NARROW)
def test_finite_values_come_back_with_their_bits(name):
    format_ = FORMATS[name]
    patterns = np.flatnonzero(np.isfinite(format_.values)).tolist()[:: 1 if format_.width == 8 else 61]
    assert [scalar_type(name).from_f64(format_.values[bits]).bits for bits in patterns] == patterns


@pytest.mark.parametrize("name", [*INTEGERS, "f32", "f64", "Bool", *(n for n in NARROW if n != "f8E8M0FNU")])
def test_zero_and_one(name):
    type_ = scalar_type(name)
    assert (type_.zero().bits, type_.zero().to_f64(), type_.one().to_f64()) == (0, 0.0, 1.0)
    assert type_.one().to_array().dtype == type_.one().dtype == type_.dtype


def test_bits_are_kept():
    signalling = F32(bits=0x7F800001)
    assert signalling.to_array().tobytes() == np.uint32(0x7F800001).tobytes()
    assert math.isnan(signalling.to_f64())
    assert pickle.loads(pickle.dumps(signalling)) == signalling
    assert F32.from_f64(-0.0) != F32.zero() != F16.zero()
    assert int(I64.from_int(2**63 - 2)) == 2**63 - 2
    with pytest.raises(ScalarError, match="U8 refuses 256"):
        U8(bits=256)


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_truncate_and_saturate(name):
    width, type_ = int(name[1:]), getattr(scalars, name)
    low, high = (-(2 ** (width - 1)), 2 ** (width - 1) - 1) if name[0] == "I" else (0, 2**width - 1)
    cases = {1.9: 1, -0.9: 0, -1.9: max(low, -1), high + 1.0: high, low - 1.0: low, 10**400: high}
    cases |= {math.inf: high, -math.inf: low, math.nan: 0}
    assert [int(type_.from_f64(value)) for value in cases] == list(cases.values())


def test_floats_round_to_even_once():
    assert BF16.from_f64(1 + 2**-8).to_f64() == 1
    assert BF16.from_f64(1 + 2**-8 + 2**-40).to_f64() == 1 + 2**-7
    assert E4M3FN.from_f64(1 + 2**-4 + 2**-40).to_f64() == 1.125
    assert F64.from_f64(0.1).to_f64() == 0.1


def test_saturation_is_an_option():
    assert F16.from_f64(65520).to_f64() == math.inf
    assert math.isnan(E4M3FN.from_f64(465).to_f64())
    assert E4M3FN.from_f64(465, saturate=True).to_f64() == 448
    assert F16.from_f64(-math.inf, saturate=True).to_f64() == -65504
    assert F32.from_f64(1e300, saturate=True).bits == 0x7F7FFFFF
    assert math.isnan(F16.from_f64(math.nan, saturate=True).to_f64())
    assert (E8M0.from_f64(1e300, saturate=True).bits, E8M0.from_f64(1e-300, saturate=True).bits) == (254, 0)


def test_e8m0_takes_the_nearest_exponent():
    assert E8M0.one().bits == 127
    assert [E8M0.from_f64(value).to_f64() for value in (1.4, 1.45, 3.0, 0.7)] == [1, 2, 4, 0.5]
    above, below = math.sqrt(2), math.nextafter(math.sqrt(2), 0)
    assert Fraction(below) ** 2 < 2 < Fraction(above) ** 2
    assert (E8M0.from_f64(below * 2.0**100).bits, E8M0.from_f64(above * 2.0**100).bits) == (227, 228)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("nearest_exponent", [1, 1, 2, 2, 2]),
        ("nearest_value", [1, 1, 1, 2, 2]),
        ("down", [1, 1, 1, 1, 1]),
        ("up", [1, 2, 2, 2, 2]),
    ],
)
def test_e8m0_roundings_of_arrays(rounding, expected):
    assert_same(e8m0.encode(np.array([1, 1.01, 1.45, 1.5, 1.99], np.float32), rounding), expected)
    edges, least, most = np.array([0, -1, 1e-60, 1e60, np.inf, -np.inf, np.nan]), 2.0**-127, 2.0**127
    assert_same(e8m0.encode(edges, rounding), [np.nan, np.nan, least, *[np.nan] * 4])
    assert_same(e8m0.encode(edges, rounding, saturate=True), [least, least, least, most, most, least, np.nan])


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        *((E8M0, value) for value in (0.0, -1.0, math.inf, math.nan, 2.0**128, 2.0**-128, 1.5 * 2.0**127)),
        *((Bool, value) for value in (0.5, 2.0, -1.0, math.nan)),
        (F32, "1.0"),
        (F32, 1j),
    ],
)
def test_a_refusal_names_the_type_and_the_value(type_, value):
    with pytest.raises(ScalarError) as caught:
        type_.from_f64(value)
    assert str(caught.value).startswith(f"{type_.__name__} refuses {value!r}: ")
    assert caught.value.type_name == type_.__name__
    assert isinstance(caught.value, NanpassError) and isinstance(caught.value, ValueError)


def test_e8m0_has_no_zero():
    with pytest.raises(ScalarError, match="E8M0 refuses 0.0: it has no zero"):
        E8M0.zero()


@pytest.mark.parametrize("name", ["E2M1", "E2M3", "E3M2", "E6M2"])
def test_types_without_a_scalar(name):
    type_ = getattr(scalars, name)
    assert scalar_type(name) is type_
    for construct in (type_.zero, type_.one, lambda: type_.from_f64(1.0), lambda: type_(bits=0)):
        with pytest.raises(ScalarError, match=f"{name} refuses .*no (scalar|encoding)"):
            construct()


def test_names():
    assert scalar_type("u8") is scalar_type("ui8") is U8
    assert scalar_type("i1") is Bool
    assert all(hasattr(scalars, name) for name in scalars.__all__)
    with pytest.raises(ScalarError, match="did you mean bf16"):
        scalar_type("bfl16")


def test_close_is_strict():
    one, other = F32.one(), F32.from_f64(1.5)
    assert close(one, other, 0.5000001) and close(other, one, F32.one())
    assert not close(one, other, 0.5)
    assert not close(one, one, 0)


def test_the_difference_is_taken_in_the_type():
    # 2049 is no f16, and rounds to 2048; 120000 rounds to inf.
    assert close(F16.from_f64(2048), F16.from_f64(-1), 2048.5)
    assert not close(F16.from_f64(60000), F16.from_f64(-60000), 1e9)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_what_is_not_finite_is_close_to_nothing(value):
    bad = F32.from_f64(value)
    assert not close(bad, bad, math.inf) and not close(bad, F32.one(), math.inf)


def test_integer_distances_do_not_wrap():
    assert close(U8.from_int(3), U8.from_int(5), 2.5) and not close(U8.from_int(3), U8.from_int(5), 2)
    assert not close(I8.from_int(127), I8.from_int(-128), 255)
    assert not close(U64.from_int(2**64 - 1), U64.from_int(2**64 - 2), 1)
    assert close(I64.from_int(2**63 - 1), I64.from_int(-(2**63)), 2.0**64)


@pytest.mark.parametrize(("type_", "step"), [(F64, 2**-52), (F32, 2**-23), (BF16, 2**-7), (E4M3FN, 2**-3)])
def test_epsilon_close(type_, step):
    assert epsilon_close(type_.one(), type_.from_f64(1 - step / 2))
    assert not epsilon_close(type_.one(), type_.from_f64(1 + step))


@pytest.mark.parametrize(("type_", "other"), [(I8, 2), (Bool, 0), (E8M0, 2)])
def test_epsilon_close_where_the_step_is_one(type_, other):
    assert epsilon_close(type_.one(), type_.one())
    assert not epsilon_close(type_.one(), type_.from_f64(other))


def test_close_needs_one_type():
    with pytest.raises(ScalarError, match="only scalars of one type"):
        close(F32.one(), F16.one(), 1)
