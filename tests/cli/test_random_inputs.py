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
    assert all(a.tobytes() != b.tobytes() and a.shape[0] >= 8 for a, b in zip(first[::2], other[::2]))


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
    assert set(rows) == set(range(5)) and 45 < columns.max() < 90 and len(set(divisors) - {0, -1}) == 100


@pytest.mark.parametrize("name", ["jax_embedding_grad", "torch_gpt2"])
def test_token_ids_go_past_zero_and_one(name):
    need_module("jax"), need_module("iree.compiler")
    assert max(array.max() for array in drawn(MODELS / name / "model.mlir") if array.dtype.kind == "i") > 5


@pytest.mark.parametrize("name", ["jax_embedding_grad", "jax_sampling", "torch_gpt2", "torch_dynamic_batch"])
def test_a_healthy_model_stays_healthy(nanpass_run, name):
    need_module("jax"), need_module("iree.compiler")
    done = nanpass_run(MODELS / name / "model.mlir", "--random-inputs", "0", "--fail-on", "warning")
    assert done.status == 0, done


def of_function(arguments, body):
    module = nanpass.parse(f"func.func @main({arguments}) {body}")
    return random_inputs(find_entry(module), 0, nanpass.Limits())


def test_integers_that_are_only_data_have_the_whole_range():
    data, scalar, amounts = of_function(
        "%x: tensor<200xi8>, %s: i32, %n: tensor<200xi8>",
        """-> (tensor<200xf32>, i64) {
          %shifted = arith.shrsi %x, %n : tensor<200xi8>
          %y = arith.sitofp %shifted : tensor<200xi8> to tensor<200xf32>
          %t = arith.extsi %s : i32 to i64
          return %y, %t : tensor<200xf32>, i64
        }""",
    )
    assert data.min() < -100 and data.max() > 100 and scalar < 0 and set(amounts) == {0, 1}


@pytest.mark.parametrize(
    "use",
    [
        "%f = arith.sitofp %n : i32 to f32\n%y = math.sqrt %f : f32",
        """%one = arith.constant 1 : i32
        %end = arith.addi %n, %one : i32
        %y = scf.for %i = %one to %end step %one iter_args(%sum = %x) -> f32 : i32 {
          scf.yield %sum : f32
        }""",
    ],
)
def test_a_count_stays_small(use):
    assert of_function("%n: i32, %x: f32", f"-> f32 {{\n{use}\nreturn %y : f32\n}}")[0] in (0, 1)


def test_dynamic_sizes_differ_where_the_program_allows():
    matrix = "tensor<?x?xf32>"
    a, b, c = of_function(
        f"%a: {matrix}, %b: {matrix}, %c: {matrix}",
        f"""-> {matrix} {{
          %y = linalg.matmul ins(%a, %b : {matrix}, {matrix}) outs(%c : {matrix}) -> {matrix}
          return %y : {matrix}
        }}""",
    )
    assert (a @ b).shape == c.shape and len({*a.shape, *b.shape}) == 3
