"""The passes on real exports."""

import json

import llvm_tools
import numpy as np
import pytest
from pass_tools import apply_passes
from support import FAULTS, MODELS, ROOT, need_module

import nanpass
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.run import Run
from nanpass.ir.locations import describe
from nanpass.ir.ops import op_name
from nanpass.reader import parse, to_text

# These compute a NaN or an inf from finite values, and then drop it.
FIRING = {"jax_guarded_nans", "jax_saturation_fp16", "torch_llama_left_pad"}


class Persistent(Machine):
    def fail_check(self, error, value):
        self.state.setdefault("failures", []).append(error)


def load(folder):
    need_module("jax" if folder.name.startswith("jax") else "torch_mlir")
    with np.load(folder / "inputs.npz") as inputs:
        return nanpass.load(folder / "model.mlir"), [inputs[f"arg{i}"] for i in range(len(inputs))]


def run_to_the_end(module, arrays, *observers):
    machine = Persistent(Run(module, arrays, observers=observers))
    outputs = machine.execute()
    return [(x.dtype, x.shape, x.tobytes()) for x in outputs], machine.state.get("failures", [])


@pytest.mark.parametrize("folder", sorted(MODELS.iterdir()), ids=lambda folder: folder.name)
def test_checks_and_guards_change_no_bit(folder):
    module, arrays = load(folder)
    bad_ops = set()

    def observe(op, calls, operands, results):
        arrays = [result for result in results if isinstance(result, np.ndarray)]
        if not all(np.isfinite(array).all() for array in arrays):
            bad_ops.add(describe(op))

    expected, _ = run_to_the_end(module, arrays, observe)
    guarded = apply_passes(module, "nanpass-guard-casts")
    text = to_text(apply_passes(guarded, "nanpass-insert-checks"))
    checked = parse(text)
    outputs, failures = run_to_the_end(checked, arrays)
    assert outputs == expected
    assert bool(failures) == (folder.name in FIRING)
    assert all(error.label.endswith(tuple(bad_ops)) for error in failures)

    count = sum(1 for _ in checked.walk())
    again = apply_passes(checked, "nanpass-guard-casts,nanpass-insert-checks")
    assert sum(1 for _ in again.walk()) == count
    stripped = apply_passes(again, "nanpass-strip-checks")
    assert list(map(op_name, stripped.walk())) == list(map(op_name, guarded.walk()))


@pytest.mark.parametrize(
    ("name", "index"),
    [("clamp_hides_nan", 1), ("negative_variance", 0), ("softplus_overflow", 2), ("zero_scale_int8", 2)],
)
def test_the_first_failure_names_the_op_line_and_index(name, index):
    folder = FAULTS / f"torch_{name}"
    module, arrays = load(folder)
    expected = json.loads((folder / "expected.json").read_text())
    with pytest.raises(nanpass.NanCheckError) as caught:
        nanpass.run(apply_passes(module, "nanpass-insert-checks"), *arrays)
    assert (caught.value.kind, caught.value.index) == (expected["value"], index)
    assert caught.value.label == f"{expected['op']} in linalg.generic at {expected['line']}:0"


@pytest.mark.parametrize("loops", [(), ("--convert-linalg-to-affine-loops",)], ids=["linalg", "loops"])
def test_a_bufferised_fault(loops):
    folder = FAULTS / "torch_softplus_overflow"
    module, arrays = load(folder)
    text = llvm_tools.mlir_opt(module, *llvm_tools.BUFFERIZE, *loops, "--mlir-print-debuginfo")
    checked = apply_passes(text, "nanpass-insert-checks")
    with pytest.raises(nanpass.NanCheckError, match=r"\+inf at .* `math.exp .*softplus_overflow.py:6"):
        nanpass.run(checked, *arrays)
    small = arrays[0] / 10
    np.testing.assert_array_equal(nanpass.run(checked, small), nanpass.run(module, small))


def test_mlir_reads_checks_through_the_irdl_text():
    module, _ = load(MODELS / "torch_mlp")
    checked = to_text(apply_passes(module, "nanpass-insert-checks"), generic=True)
    irdl = f"--irdl-file={ROOT / 'dialects' / 'nanpass.irdl.mlir'}"
    optimised = llvm_tools.mlir_opt(checked, irdl, "--canonicalize", "--cse")
    assert optimised.count("nanpass.check") == checked.count("nanpass.check") > 0
