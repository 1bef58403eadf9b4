"""Whole programs print what they print under LLVM, and models keep their values as MLIR lowers them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from llvm_tools import mlir_opt
from support import MODELS, need_tool

import nanpass
from nanpass.reader import parse

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.mlir"))
BUFFERISE = "--one-shot-bufferize=bufferize-function-boundaries"
LOWERINGS = {
    "buffers": f"{BUFFERISE} --buffer-deallocation-pipeline",
    "scf": f"{BUFFERISE} --convert-linalg-to-loops",
    "parallel": f"{BUFFERISE} --convert-linalg-to-parallel-loops --expand-strided-metadata",
    "affine": f"{BUFFERISE} --convert-linalg-to-affine-loops",
    "vector": f"{BUFFERISE} --convert-linalg-to-affine-loops --affine-super-vectorize=virtual-vector-size=8",
    "cf": f"{BUFFERISE} --convert-linalg-to-loops --convert-scf-to-cf",
}
TO_LLVM = """
    --lower-vector-mask --one-shot-bufferize=bufferize-function-boundaries --convert-bufferization-to-memref
    --convert-linalg-to-loops --lower-vector-multi-reduction --convert-vector-to-scf=full-unroll
    --scf-forall-to-for --expand-realloc --memref-expand --expand-strided-metadata
    --affine-expand-index-ops --lower-affine
    --convert-scf-to-cf --convert-complex-to-standard --convert-math-to-funcs --convert-vector-to-llvm
    --convert-math-to-llvm
    --convert-math-to-libm --convert-to-llvm --reconcile-unrealized-casts
"""


def printed_by_llvm(text):
    runner = need_tool("mlir-runner")
    (library,) = (Path(runner).resolve().parent.parent / "lib").glob("libmlir_c_runner_utils.so.*")
    command = [runner, "--entry-point-result=void", f"--shared-libs={library}"]
    lowered = mlir_opt(text, *TO_LLVM.split())
    return subprocess.run(command, input=lowered, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_prints_as_llvm_does(path, capsys):
    expected = printed_by_llvm(path.read_text()).splitlines()
    nanpass.run(nanpass.load(path))
    assert capsys.readouterr().out.splitlines() == expected


def assert_gives_expected(module, model):
    inputs, expected = (np.load(MODELS / model / name) for name in ("inputs.npz", "expected.npz"))
    outputs = nanpass.run(module, *(inputs[f"arg{n}"] for n in range(len(inputs))))
    assert len(outputs) == len(expected)
    for n, output in enumerate(outputs):
        np.testing.assert_allclose(output, expected[f"out{n}"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("model", sorted(path.name for path in MODELS.glob("torch_*_tosa")))
def test_tosa_models(model):
    assert_gives_expected(nanpass.load(MODELS / model / "model.mlir"), model)


@pytest.mark.parametrize("lowering", LOWERINGS)
def test_lowered_model(lowering):
    model = "torch_dynamic_batch"
    assert_gives_expected(
        parse(mlir_opt((MODELS / model / "model.mlir").read_text(), *LOWERINGS[lowering].split())), model
    )
