"""A loop updates its buffers in place only where nothing can tell."""

import numpy as np
import pytest
from stablehlo.against_xla import assert_function_agrees, jax, normal

import nanpass
from nanpass import api
from nanpass.interpreter.run import Run
from nanpass.ir.ops import op_name
from nanpass.reader import from_mlir

jnp, lax = jax.numpy, jax.lax


def put(buffer, row, step):
    return lax.dynamic_update_index_in_dim(buffer, row, step, 0)


STEPS = {
    "each fills its own": lambda step, a, b: (
        put(a, jnp.full(3, step * 1.0), step),
        put(b, jnp.ones(3), step),
    ),
    "the old buffer goes on": lambda step, a, b: (put(a, b[0] + step, step), a),
    "the new buffer goes on twice": lambda step, a, b: (put(a, b[1] + step, step),) * 2,
    "a view of it goes on": lambda step, a, b: (put(a, b[0] + step, step), a[::-1]),
    "they change places": lambda step, a, b: (put(b, jnp.ones(3), step), a),
    "an inner loop fills it": lambda step, a, b: (
        lax.fori_loop(0, step, lambda inner, c: put(c, b[step], inner), a),
        b,
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_values_and_arguments_are_kept(name):
    x = normal(4, 3)
    assert_function_agrees(lambda x: (lax.fori_loop(0, 4, lambda i, ab: STEPS[name](i, *ab), (x, x)), x), x)
    np.testing.assert_array_equal(x, normal(4, 3))


def stacked_exponentials(x):
    return lax.scan(lambda carry, row: (carry, jnp.exp(row)), 0, x)[1]


def test_a_scan_copies_its_stack_once():
    x, stacks = normal(9, 3), []
    module = from_mlir(jax.jit(stacked_exponentials).lower(x).compiler_ir())

    def keep_stacks(op, calls, operands, results):
        if op_name(op) == "stablehlo.dynamic_update_slice":
            stacks.extend(results)

    api.results_of(Run(module, [x], observers=(keep_stacks,)))
    assert len(stacks) == 9
    assert len(set(map(id, stacks))) == 1


def test_an_overflow_is_traced_through_the_stack():
    x = np.float32([[0], [0], [100], [0]])
    report = nanpass.explain(from_mlir(jax.jit(stacked_exponentials).lower(x).compiler_ir()), x)
    assert report.outputs[0].ravel().tolist() == [1, 1, np.inf, 1]
    assert [(found.op, found.iterations) for found in report.findings] == [("stablehlo.exponential", (2,))]
