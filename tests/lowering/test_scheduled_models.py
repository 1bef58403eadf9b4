"""The sample models, scheduled by mlir-opt, give the same bits under mlir-runner with and without checks.

`NANPASS_ALL_MODELS=1` runs every linalg and TOSA model under every schedule, which takes some minutes.
"""

import os
from functools import reduce

import llvm_tools
import numpy as np
import pytest
from lowering_tools import arrays_of
from pass_tools import apply_passes
from schedules import bufferised, fused, tiled, to_linalg, vectorised, without_masks
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.reader import load, to_text

SCHEDULES = {
    "fused": [fused],
    "tiled": [tiled],
    "vectorised": [fused, vectorised],
    "bufferised": [fused, tiled, bufferised],
    "all": [fused, vectorised, bufferised],
}
# It makes an inf from finite values, and then drops it.
FIRING = "torch_llama_left_pad"
CASES = [("torch_mlp", "tiled"), ("torch_mlp", "all"), ("torch_fake_quant_int8", "vectorised")]
if os.environ.get("NANPASS_ALL_MODELS"):
    CASES = [(folder.name, name) for folder in sorted(MODELS.glob("torch_*")) for name in SCHEDULES]


def scheduled(folder, schedule):
    need_module("torch_mlir")
    text = to_linalg(to_text(load(folder / "model.mlir"), locations=True))
    return reduce(lambda text, step: step(text), SCHEDULES[schedule], text), arrays_of(
        folder / "inputs.npz", "arg"
    )


def run(text, arrays, pipeline=""):
    """A loop that no longer updates its tensor in place fails to compile."""
    text = without_masks(to_text(apply_passes(text, pipeline)) if pipeline else text)
    return llvm_tools.run(text, *arrays, in_place_loops=True)


def bits(arrays):
    return [(array.shape, array.tobytes()) for array in arrays]


@pytest.mark.parametrize(("model", "schedule"), CASES)
def test_checks_change_no_bit(model, schedule):
    text, arrays = scheduled(MODELS / model, schedule)
    options = "{nan-only=true}" if model == FIRING else ""
    checked = run(text, arrays, f"nanpass-guard-casts,nanpass-insert-checks{options},nanpass-lower")
    assert bits(checked) == bits(run(text, arrays))
    for result, expected in zip(checked, arrays_of(MODELS / model / "expected.npz", "out"), strict=True):
        np.testing.assert_allclose(np.float32(result), expected, atol=0.05 if "bf16" in model else 1e-3)


def test_status_mode_changes_no_bit():
    text, arrays = scheduled(MODELS / "torch_mlp", "tiled")
    *results, status = run(text, arrays, "nanpass-insert-checks,nanpass-lower{mode=status}")
    assert bits(results) == bits(run(text, arrays)) and not status.any()


def test_checks_may_also_come_before_the_schedule():
    folder = MODELS / "torch_fake_quant_int8"
    text, arrays = scheduled(folder, "tiled")
    checked = to_text(apply_passes(load(folder / "model.mlir"), "nanpass-insert-checks,nanpass-lower"))
    assert bits(run(tiled(checked), arrays)) == bits(run(text, arrays))


@pytest.mark.parametrize(
    ("fault", "schedule", "message"),
    [
        ("torch_zero_scale_int8", "fused", r"NaN at .*arith\.divf"),
        ("torch_clamp_hides_nan", "fused", r"NaN at .*clamp_hides_nan"),
        ("torch_negative_variance", "all", r"NaN at .*negative_variance"),
        ("torch_softplus_overflow", "vectorised", r"\+inf at .*math\.exp"),
    ],
)
def test_a_fault_is_still_caught(fault, schedule, message):
    text, arrays = scheduled(FAULTS / fault, schedule)
    with pytest.raises(llvm_tools.Aborted, match=message):
        run(text, arrays, "nanpass-guard-casts,nanpass-insert-checks,nanpass-lower")


@pytest.mark.parametrize("schedule", ["fused", "all"])
def test_twice_is_once_and_stripping_undoes_it(schedule):
    text, _ = scheduled(FAULTS / "torch_zero_scale_int8", schedule)
    once = to_text(apply_passes(text, "nanpass-insert-checks"))
    assert "nanpass_inserted" in once
    assert to_text(apply_passes(once, "nanpass-insert-checks")) == to_text(nanpass.parse(once))
    assert to_text(apply_passes(text, "nanpass-insert-checks,nanpass-strip-checks")) == to_text(
        nanpass.parse(text)
    )
