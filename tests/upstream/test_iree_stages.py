"""Models keep their values, and their faults, at each stage of IREE that still works on tensors."""

import numpy as np
import pytest
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass.errors import ProgramError, UnsupportedError

TARGET = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]


def at_stage(folder, stage):
    tools = need_module("iree.compiler.tools")
    flags = [*TARGET, f"--compile-to={stage}", "--iree-opt-const-eval=false", "--mlir-print-debuginfo"]
    return nanpass.parse(tools.compile_file(str(folder / "model.mlir"), extra_args=flags))


def arrays(path, prefix):
    saved = np.load(path)
    return [saved[f"{prefix}{n}"] for n in range(len(saved))]


@pytest.mark.parametrize(
    "model, stage",
    [
        ("torch_dynamic_batch", "dispatch-creation"),
        ("torch_dynamic_batch", "flow"),
        ("jax_sampling", "global-optimization"),
        ("jax_embedding_grad", "flow"),
        ("jax_lstm_scan", "flow"),
    ],
)
def test_a_model_gives_its_frameworks_results(model, stage):
    folder = MODELS / model
    report = nanpass.explain(at_stage(folder, stage), *arrays(folder / "inputs.npz", "arg"))
    assert not report.fails("warning")
    for output, expected in zip(report.outputs, arrays(folder / "expected.npz", "out"), strict=True):
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-5)


def test_a_fault_is_named_inside_its_dispatch():
    folder = FAULTS / "torch_softplus_overflow"
    report = nanpass.explain(at_stage(folder, "flow"), *arrays(folder / "inputs.npz", "arg"))
    assert report.findings[0].op == "math.exp"


def test_a_region_and_a_mutable_global():
    need_module("iree.compiler")
    module = nanpass.parse("""
    util.global private mutable @total = dense<1.0> : tensor<2xf32>
    util.func private @add(%x: tensor<2xf32>) {
      %old = util.global.load @total : tensor<2xf32>
      %new = flow.dispatch.region -> (tensor<2xf32>) {
        %sum = arith.addf %old, %x : tensor<2xf32>
        flow.return %sum : tensor<2xf32>
      }
      util.global.store %new, @total : tensor<2xf32>
      util.return
    }
    util.func public @main(%x: tensor<2xf32>) -> tensor<8xi8> {
      util.call @add(%x) : (tensor<2xf32>) -> ()
      util.call @add(%x) : (tensor<2xf32>) -> ()
      %total = util.global.load @total : tensor<2xf32>
      %bytes = flow.tensor.bitcast %total : tensor<2xf32> -> tensor<8xi8>
      util.return %bytes : tensor<8xi8>
    }""")
    assert nanpass.run(module, [2.0, 3.0])[0].view(np.float32).tolist() == [5, 7]


def test_a_slice_out_of_bounds_is_an_error():
    need_module("iree.compiler")
    module = nanpass.parse("""
    util.func public @main(%x: tensor<4xf32>, %at: index) -> tensor<2xf32> {
      %two = arith.constant 2 : index
      %0 = flow.tensor.slice %x[%at for %two] : tensor<4xf32> -> tensor<2xf32>
      util.return %0 : tensor<2xf32>
    }""")
    with pytest.raises(ProgramError, match="out of bounds"):
        nanpass.run(module, np.ones(4, np.float32), 3)


def test_a_later_stage_is_refused():
    folder = MODELS / "torch_mlp"
    with pytest.raises(UnsupportedError):
        nanpass.run(at_stage(folder, "stream"), *arrays(folder / "inputs.npz", "arg"))
