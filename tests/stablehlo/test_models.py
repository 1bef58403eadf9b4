"""The exported JAX models give the outputs that JAX gave."""

import numpy as np
import pytest
from stablehlo.against_xla import assert_same, parse
from support import MODELS

import nanpass


@pytest.mark.parametrize("folder", sorted(MODELS.glob("jax_*")), ids=lambda folder: folder.name)
def test_values(folder):
    inputs, expected = np.load(folder / "inputs.npz"), np.load(folder / "expected.npz")
    module = parse((folder / "model.mlir").read_text())
    outputs = nanpass.run(module, *(inputs[f"arg{number}"] for number in range(len(inputs))))
    wanted = [expected[f"out{number}"] for number in range(len(expected))]
    assert_same(outputs, wanted, tolerance=2e-2 if "16" in folder.name else 1e-4)
