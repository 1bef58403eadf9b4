"""Guarded casts against Python's own integers."""

import math
from functools import cache

import numpy as np
import pytest
from float_formats import FORMATS
from pass_tools import apply_passes

import nanpass
from nanpass.errors import PoisonError, UnsupportedError
from nanpass.reader import parse, to_text

SMALL_FLOATS = [name for name, format_ in FORMATS.items() if format_.width >= 8]
CASTS = ["arith.fptosi", "arith.fptoui", "stablehlo.convert", "tosa.cast", "nanpass.cast"]


def program(cast, source, target, container="tensor<?x{}>"):
    """Wholly generic text needs no reader but xDSL."""
    source, target = container.format(source), container.format(target)
    return f"""
    "func.func"() <{{sym_name = "main", function_type = ({source}) -> {target}}}> ({{
    ^bb0(%x: {source}):
      %i = "{cast}"(%x) : ({source}) -> {target}
      "func.return"(%i) : ({target}) -> ()
    }}) : () -> ()"""


def bounds(cast, target):
    width = int(target.lstrip("ui"))
    unsigned = cast.endswith("ui") or target.startswith("u")
    return (0, 2**width - 1) if unsigned else (-(2 ** (width - 1)), 2 ** (width - 1) - 1)


def whole_number(value, nearest):
    return value if math.isinf(value) else 0 if math.isnan(value) else (round if nearest else int)(value)


@cache
def whole_numbers(name, nearest):
    return np.array([whole_number(value, nearest) for value in FORMATS[name].values.tolist()], object)


def run_guarded(text, mode, values, low):
    (result,) = nanpass.run(apply_passes(text, f"nanpass-guard-casts{{mode={mode}}}"), values)
    return (result.view(f"u{result.itemsize}") if low == 0 else result).tolist()


def targets(cast):
    return ["i8", "i32", "i64"] + ["ui16"] * (cast in ("stablehlo.convert", "nanpass.cast"))


@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_bit_pattern(name, cast):
    patterns, whole = FORMATS[name].patterns, whole_numbers(name, nearest=cast == "tosa.cast")
    for target in targets(cast):
        low, high = bounds(cast, target)
        text = program(cast, name, target)
        assert run_guarded(text, "saturate", patterns, low) == np.clip(whole, low, high).tolist()
        defined = (low <= whole) & (whole <= high)
        assert run_guarded(text, "nan", patterns[defined], low) == whole[defined].tolist()


@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturation_is_exact_at_the_bounds(dtype, cast):
    for target in targets(cast):
        low, high = bounds(cast, target)
        edges = np.array(
            [low - 1, low - 0.5, low, high, high + 0.5, high + 1, np.inf, -np.inf, np.nan], dtype
        )
        values = np.concatenate(
            [edges, np.nextafter(edges, dtype(np.inf)), np.nextafter(edges, dtype(-np.inf))]
        )
        expected = [
            min(max(whole_number(value, cast == "tosa.cast"), low), high) for value in values.tolist()
        ]
        text = program(cast, f"f{8 * values.itemsize}", target)
        assert run_guarded(text, "saturate", values, low) == expected


@pytest.mark.parametrize("value", [np.inf, -np.inf, 128.0, -129.0])
def test_the_nan_guard_leaves_other_poison(value):
    module = apply_passes(program("arith.fptosi", "f32", "i8", "{}"), "nanpass-guard-casts")
    with pytest.raises(PoisonError):
        nanpass.run(module, np.float32(value))


@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize("container", ["tensor<2x{}>", "tensor<?x{}>"])
def test_a_guard_is_never_repeated(cast, container):
    text = program(cast, "f32", "i32", container)
    for mode in ("nan", "saturate"):
        once = to_text(apply_passes(text, f"nanpass-guard-casts{{mode={mode}}}"))
        assert once != to_text(parse(text))
        assert to_text(apply_passes(once, f"nanpass-guard-casts{{mode={mode}}},nanpass-guard-casts")) == once


@pytest.mark.parametrize("cast", CASTS)
def test_saturation_can_be_added_to_a_nan_guard(cast):
    guarded = apply_passes(program(cast, "f32", "i8"), "nanpass-guard-casts")
    module = apply_passes(guarded, "nanpass-guard-casts{mode=saturate}")
    report = nanpass.explain(module, np.float32([np.nan, np.inf, -500, 3]))
    low, high = bounds(cast, "i8")
    assert report.outputs[0].tolist() == np.array([0, high, low, 3]).astype(np.int8).tolist()
    assert all(finding.op != cast or finding.severity == "note" for finding in report.findings)


@pytest.mark.parametrize(
    ("container", "shape"),
    [("{}", ()), ("vector<2x3x{}>", (2, 3)), ("tensor<{}>", ()), ("tensor<?x2x?x{}>", (3, 2, 1))],
)
def test_shapes(container, shape):
    text = program("arith.fptosi", "f32", "i16", container)
    for value, expected in ((np.nan, 0), (1e9, 32767), (-2.5, -2)):
        result = run_guarded(text, "saturate", np.full(shape, value, np.float32), low=-1)
        assert result == np.full(shape, expected).tolist()


def test_a_complex_number_is_judged_by_its_real_part():
    text = program("stablehlo.convert", "complex<f32>", "i8")
    values = np.complex64([complex(np.nan, 1), complex(2, np.nan), 300])
    assert run_guarded(text, "saturate", values, low=-1) == [0, 2, 127]
    once = to_text(apply_passes(text, "nanpass-guard-casts{mode=saturate}"))
    assert to_text(apply_passes(once, "nanpass-guard-casts{mode=saturate}")) == once


def test_what_cannot_be_guarded_is_refused():
    with pytest.raises(UnsupportedError, match="arith.fptosi at .*f128"):
        apply_passes(program("arith.fptosi", "f128", "i8", "{}"), "nanpass-guard-casts{mode=saturate}")
