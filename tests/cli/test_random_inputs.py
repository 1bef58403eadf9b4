import numpy as np
import pytest
from support import MODELS, need_module

import nanpass
from nanpass.cli.random_inputs import random_inputs
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import fit_arrays
from nanpass.scalars.elements import COMPLEX, FLOATS


def drawn(path, seed=0):
    entry = find_entry(nanpass.load(path))
    arrays = random_inputs(entry, seed, nanpass.Limits())
    fit_arrays(entry, arrays, notify=pytest.fail)
    return arrays


def test_every_type_gets_finite_values_that_depend_on_the_seed_alone(tmp_path):
    elements = [*FLOATS, *COMPLEX, "i1", "i4", "ui8", "index"]
    types = [shape.format(element) for element in elements for shape in ("tensor<?x50x{}>", "tensor<{}>")]
    arguments = ", ".join(f"%a{i}: {type_}" for i, type_ in enumerate(types))
    (path := tmp_path / "model.mlir").write_text(f"func.func @main({arguments}) {{ return }}")
    first, again, other = drawn(path), drawn(path), drawn(path, seed=1)
    assert all(np.isfinite(array.astype(complex)).all() for array in first)
    assert [a.tobytes() for a in first] == [a.tobytes() for a in again]
    assert all(a.tobytes() != b.tobytes() and a.shape == (8, 50) for a, b in zip(first[::2], other[::2]))


def test_indices_span_their_table_and_a_divisor_is_not_zero(tmp_path):
    (path := tmp_path / "model.mlir").write_text("""
    func.func @main(%table: tensor<5x90xf32>, %row: i32, %column: index, %divisor: i32) -> (f32, i32) {
      %i = arith.index_cast %row : i32 to index
      %0 = tensor.extract %table[%i, %column] : tensor<5x90xf32>
      %1 = arith.divsi %divisor, %divisor : i32
      return %0, %1 : f32, i32
    }""")
    entry = find_entry(nanpass.load(path))
    draws = [random_inputs(entry, seed, nanpass.Limits())[1:] for seed in range(100)]
    rows, columns, divisors = np.array(draws).T
    assert set(rows) == set(range(5)) and 45 < columns.max() < 90 and set(divisors) == {1}


@pytest.mark.parametrize("name", ["jax_embedding_grad", "torch_gpt2"])
def test_token_ids_go_past_zero_and_one(name):
    need_module("jax"), need_module("iree.compiler")
    assert max(array.max() for array in drawn(MODELS / name / "model.mlir") if array.dtype.kind == "i") > 5


@pytest.mark.parametrize("name", ["jax_embedding_grad", "jax_sampling", "torch_gpt2", "torch_dynamic_batch"])
def test_a_healthy_model_stays_healthy(nanpass_run, name):
    need_module("jax"), need_module("iree.compiler")
    done = nanpass_run(MODELS / name / "model.mlir", "--random-inputs", "0", "--fail-on", "warning")
    assert done.status == 0, done
