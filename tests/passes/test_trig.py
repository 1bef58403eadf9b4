"""The range reduction in examples/trig."""

import math

import numpy as np
import pytest
from pass_tools import apply_passes
from support import ROOT

import nanpass
from nanpass.errors import PoisonError

TRIG = ROOT / "examples" / "trig"
TYPES = [("f16", np.float16), ("f32", np.float32), ("f64", np.float64)]


@pytest.mark.parametrize(("name", "dtype"), TYPES)
def test_it_is_a_cosine(name, dtype):
    module = apply_passes(TRIG / f"cos_{name}.mlir", "nanpass-guard-casts")
    for x in np.linspace(-7, 7, 15).astype(dtype):
        assert abs(float(nanpass.run(module, x)[0]) - math.cos(x)) < 2 * np.finfo(dtype).eps


@pytest.mark.parametrize("x", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize(("name", "dtype"), TYPES)
def test_the_guard_turns_poison_into_nan(name, dtype, x):
    module = nanpass.load(TRIG / f"cos_{name}.mlir")
    with pytest.raises(PoisonError, match="arith.fptosi"):
        nanpass.run(module, dtype(x))
    guarded = apply_passes(module, "nanpass-guard-casts")
    assert np.isnan(nanpass.run(guarded, dtype(x))[0])
    assert nanpass.run(guarded, dtype(x), entry="quadrant") == (0,)


def test_an_inf_that_reaches_the_cast_needs_saturation():
    path, inf = TRIG / "cos_inf_reaches_cast.mlir", np.load(TRIG / "inf.npy")
    with pytest.raises(PoisonError, match="arith.fptosi"):
        nanpass.run(apply_passes(path, "nanpass-guard-casts"), inf)
    assert np.isnan(nanpass.run(apply_passes(path, "nanpass-guard-casts{mode=saturate}"), inf)[0])
