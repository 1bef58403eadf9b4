"""A NaN is blamed only if its own element reaches the result."""

import numpy as np
import pytest
from stablehlo.against_xla import jax, normal

import nanpass
from nanpass.reader import from_mlir

jnp, lax = jax.numpy, jax.lax
TARGETS = np.array([1, 1, 1, 0, 0, 9])


def max_pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID")


def batched(function):
    return lambda x: function(x.reshape(2, 3, 6)[..., ::5][:, ::2] + 9 * jnp.eye(2))[0]


# Each function's result depends on element [0, 0] of its 6x6 argument, and not on element [5, 5].
CASES = {
    "gather": lambda x: x[jnp.array([0, 0, 5]), :3],
    "scatter add": lambda x: jnp.zeros((2, 6)).at[TARGETS].add(x),
    "scatter max": lambda x: jnp.zeros((2, 6)).at[TARGETS % 2].max(x)[:, :2],
    "overwritten": lambda x: x.at[jnp.array([5])].set(1.0),
    "update slice": lambda x: lax.dynamic_update_slice(x, jnp.ones((2, 2)), (9, 9)),
    "negative padding": lambda x: lax.pad(x, 0.0, [(1, -1, 1), (0, 0, 0)]),
    "pooling": lambda x: max_pool(x)[:2],
    "pooling gradient": lambda x: jax.vjp(max_pool, normal(12, 12))[1](x)[0][:8],
    "running sum": lambda x: jnp.repeat(x.ravel(), 3).cumsum()[:-3],
    "strided convolution": lambda x: lax.conv(x[None, None], jnp.ones((2, 1, 3, 3)), (2, 2), "VALID"),
    "depthwise convolution": lambda x: lax.conv_general_dilated(
        x[None], jnp.ones((6, 1, 3)), (1,), "SAME", feature_group_count=6
    )[:, :5],
    "sort": lambda x: jnp.argsort(x)[:5],
    "top k": lambda x: lax.top_k(x, 2)[1][:5],
    "fft": lambda x: jnp.fft.rfft(x)[:5],
    "substitution": lambda x: jax.scipy.linalg.solve_triangular(jnp.tri(6), x, lower=True)[:5],
    "triangular matrix": lambda x: jax.scipy.linalg.solve_triangular(x, jnp.ones(6), lower=True)[:5],
    "cholesky": batched(jnp.linalg.cholesky),
    "qr": batched(lambda x: jnp.linalg.qr(x).R),
    "svd": batched(jnp.linalg.svdvals),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_nan_that_arrives_is_blamed(name):
    def program(first, second):
        return CASES[name](jnp.sqrt(first) + jnp.log(second))

    first, second = np.ones((2, 6, 6), np.float32)
    first[0, 0] = second[5, 5] = -1
    report = nanpass.explain(from_mlir(jax.jit(program).lower(first, second).compiler_ir()), first, second)
    blamed = [
        (found.severity, found.op, found.index) for found in report.findings if found.severity != "note"
    ]
    assert blamed == [("error", "stablehlo.sqrt", (0, 0))]
