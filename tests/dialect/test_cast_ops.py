import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from dialect_programs import WAYS, Program, runnable, tensor
from float_formats import FORMATS, SIGNED_FORMATS, assert_same

from nanpass.errors import PoisonError
from nanpass.scalars.elements import FLOATS, SIGNED, UNSIGNED, mlir_name

INF, NAN = math.inf, math.nan
INTEGERS = [SIGNED[4], SIGNED[8], SIGNED[32], SIGNED[64], UNSIGNED[8], UNSIGNED[32], UNSIGNED[64]]


class Casts(Program):
    def __init__(self):
        super().__init__()
        self.expected = []

    def cast(self, value, element, wanted, options=""):
        self.op("cast", [value], tensor([len(wanted)], element), options=options)
        self.expected.append(wanted)

    def compare(self, way):
        for (line, found), wanted in zip(self.outputs(way), self.expected, strict=True):
            if found.dtype in FLOATS.values():
                assert_same(found, wanted, line)
            else:
                assert found.tolist() == wanted, line


def bounds(dtype):
    return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)


@WAYS
def test_every_bit_pattern_widens(way):
    program = Casts()
    for format_ in map(FORMATS.get, runnable(way, FORMATS)):
        patterns = program.argument(format_.patterns)
        program.cast(patterns, "f64", format_.values)
        program.cast(patterns, "i1", (format_.values != 0).tolist())
    program.compare(way)


@WAYS
def test_narrowing_rounds_to_even_once(way):
    program = Casts()
    for name in runnable(way, SIGNED_FORMATS):
        format_ = FORMATS[name]
        largest, overflow = format_.ladder[-2], format_.round(1e300)
        nan = 0.0 if format_.specials == "none" else NAN
        # The runner library's own f64 to bf16 goes through f32.
        for source in [np.float32] if (way, name) == ("compiled", "bf16") else [np.float32, np.float64]:
            numbers = format_.around_ties(source)
            value = program.argument(np.append(numbers, np.array([INF, -INF, NAN, -NAN], source)))
            for options, inf in (("", overflow), ("saturate", largest)):
                wanted = [format_.round(float(x), saturate=bool(options)) for x in numbers]
                program.cast(value, name, [*wanted, inf, -inf, nan, nan], options)
    program.compare(way)


@WAYS
def test_between_other_floats(way):
    program = Casts()
    halves = program.argument(np.float16([1 + 2**-8, 1 + 3 * 2**-8, INF]))
    program.cast(halves, "bf16", [1, 1 + 2**-6, INF])
    program.cast(halves, "f16", [1 + 2**-8, 1 + 3 * 2**-8, 65504], "saturate")
    program.cast(halves, "f64", [1 + 2**-8, 1 + 3 * 2**-8, np.finfo(np.float64).max], "saturate")
    doubles = program.argument([-1e300, NAN])
    program.cast(doubles, "f32", [-INF, NAN])
    program.cast(doubles, "f32", [np.finfo(np.float32).min, NAN], "saturate")
    program.cast(program.argument(np.array([57344, -0.0], FLOATS["f8E5M2"])), "f8E4M3FNUZ", [NAN, 0])
    program.compare(way)


def test_fp6_compiles_with_mlirs_own_soft_floats():
    program = Casts()
    program.cast(program.argument(np.float32([0.3, -100, INF, NAN])), "f6E2M3FN", [0.25, -7.5, 7.5, 0])
    program.cast(program.argument(FORMATS["f6E3M2FN"].patterns), "f32", FORMATS["f6E3M2FN"].values)
    program.compare("compiled")


def e8m0_of(number, rounding, saturate):
    if math.isnan(number) or number <= 0 and not saturate:
        return NAN
    if number <= 0 or number == INF:
        exponent = -200 if number <= 0 else 200
    else:
        exponent = math.frexp(number)[1] - 1
        rest = Fraction(number) / Fraction(2) ** exponent
        goes_up = {
            "down": False,
            "up": rest > 1,
            "nearest_value": rest >= 1.5,
            "nearest_exponent": rest**2 > 2,
        }
        exponent += goes_up[rounding]
    return NAN if exponent > 127 and not saturate else 2.0 ** min(max(exponent, -127), 127)


@WAYS
def test_e8m0(way):
    program = Casts()
    for source in (np.float32, np.float64):
        turns = np.array(
            [m * 2.0**e for m in (1, math.sqrt(2), 1.5) for e in (-140, -128, -127, -126, 0, 127)], source
        )
        near = [np.nextafter(turns, source(end)) for end in (0, INF)]
        numbers = np.concatenate(
            [turns, *near, np.array([0, -0.0, -1, INF, -INF, NAN, np.finfo(source).max], source)]
        )
        value = program.argument(numbers)
        for rounding in ("nearest_exponent", "nearest_value", "down", "up"):
            for flag in ("", ", saturate"):
                wanted = [e8m0_of(number, rounding, bool(flag)) for number in numbers.tolist()]
                program.cast(value, "f8E8M0FNU", wanted, f"rounding = {rounding}{flag}")
    program.compare(way)


@WAYS
def test_floats_to_integers(way):
    program = Casts()
    for dtype in INTEGERS[2::4] if way == "compiled" else INTEGERS:
        low, high = bounds(dtype)
        program.cast(program.argument([0.9, -0.9, 6.5, float(low)]), mlir_name(dtype), [0, 0, 6, low])
        for source in (np.float16, np.float32, np.float64):
            with np.errstate(over="ignore"):
                edges = np.array([low, high, low - 1.0, INF, -INF, NAN, 2.5]).astype(source)
                numbers = np.concatenate([edges, np.nextafter(edges, source(0))])
            wanted = [int(min(max(x, low), high)) if x == x else 0 for x in numbers.tolist()]
            program.cast(program.argument(numbers), mlir_name(dtype), wanted, "saturate")
    program.compare(way)


@pytest.mark.parametrize("way", ["interpreted", "lowered"])
@pytest.mark.parametrize("number", [NAN, INF, 128.0])
def test_an_integer_that_cannot_hold_the_float_is_poison(way, number):
    program = Casts()
    program.cast(program.argument([1.0, number]), "i8", [1, 0])
    with pytest.raises(PoisonError):
        program.outputs(way)


@WAYS
def test_from_integers_and_bool(way):
    program = Casts()
    integers = INTEGERS[1::3] if way == "compiled" else INTEGERS  # LLVM takes a while over each op
    for source in integers:
        numbers = [*bounds(source), 0, 5]
        value = program.argument(np.array(numbers, source))
        for target in integers:
            low, high = bounds(target)
            program.cast(value, mlir_name(target), [(n - low) % (high - low + 1) + low for n in numbers])
            program.cast(value, mlir_name(target), [min(max(n, low), high) for n in numbers], "saturate")
        program.cast(value, "i1", [n != 0 for n in numbers])
        program.cast(value, "f64", list(map(float, numbers)))
        for name in ("f16", "bf16", "f8E4M3FN"):
            program.cast(value, name, [FORMATS[name].round(n) for n in numbers])
            program.cast(value, name, [FORMATS[name].round(n, saturate=True) for n in numbers], "saturate")
    mask = program.argument([True, False])
    for target in ("i1", "i8", "ui4", "f32", "f16", "f4E2M1FN"):
        program.cast(mask, target, [1, 0])
    program.cast(mask, "i8", [1, 0], "saturate")
    program.compare(way)


def quantized(block, format_):
    """Section 6.3 of the OCP Microscaling specification."""
    greatest = max(map(abs, block))
    exponent = math.frexp(greatest)[1] - math.frexp(format_.ladder[-2])[1] if greatest else -127
    scale = 2.0 ** min(max(exponent, -127), 127)
    return scale, [format_.round(value / scale, saturate=True) for value in block]


@WAYS
def test_mx_blocks(way):
    program, expected = Program(), []
    random = np.random.default_rng(0)
    magnitudes = np.array([0, 1e-42, 1e-37, 1, 100, 1e37]).reshape(2, 3, 1)
    rows = (random.standard_normal((2, 3, 4)) * magnitudes).reshape(2, 12)
    cases = [("f32", name, 1) for name in runnable(way, ["f8E5M2", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN"])]
    for wide, name, axis in [*cases, ("bf16", "f4E2M1FN", 0), ("f64", "f8E4M3FN", 0)]:
        values = rows.astype(FLOATS[wide])
        blocks = [
            quantized(block, FORMATS[name]) for block in values.astype(np.float64).reshape(6, 4).tolist()
        ]
        scales, elements = (np.reshape(column, (2, -1)) for column in zip(*blocks))
        turn = np.transpose if axis == 0 else np.asarray
        expected += [turn(elements), turn(scales), turn(elements * scales.repeat(4, 1)).astype(FLOATS[wide])]

        shape, scale_shape = ((12, "?"), (3, "?")) if axis == 0 else ((2, 12), (2, 3))
        value, options = program.argument(turn(values), tensor(shape, wide)), f"axis = {axis}, block_size = 4"
        parts = program.op(
            "mx_quantize", [value], tensor(shape, name), tensor(scale_shape, "f8E8M0FNU"), options=options
        )
        program.op("mx_dequantize", parts, value[1], options=options)
    for (line, found), wanted in zip(program.outputs(way), expected, strict=True):
        assert_same(found, wanted, line)


@WAYS
@pytest.mark.parametrize("name", ["f8E4M3FN", "f4E2M1FN"])
def test_a_bad_value_spoils_its_own_mx_block_only(way, name):
    program, options = Program(), "axis = 0, block_size = 2"
    value = program.argument(np.float32([1, NAN, 1, -2, -INF, 3]))
    parts = program.op("mx_quantize", [value], tensor([6], name), tensor([3], "f8E8M0FNU"), options=options)
    program.op("mx_dequantize", parts, value[1], options=options)
    assert_same(program.outputs(way)[-1][1], [NAN, NAN, 1, -2, NAN, NAN])
