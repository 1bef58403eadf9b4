"""The hints that only JAX gives. Each is followed, and must give a finite, right result."""

from math import inf, log

import numpy as np
import pytest
from hint_cases import IN_JAX, assert_hint, check
from support import need_module

import nanpass

jax = need_module("jax")
pl = need_module("jax.experimental.pallas")
jnp, f16, f32 = jax.numpy, np.float16, np.float32


def summed(*, clears):
    def kernel(x_ref, total_ref):
        if clears:
            pl.when(pl.program_id(0) == 0)(lambda: total_ref.__setitem__(..., jnp.zeros(4)))
        total_ref[...] += x_ref[...]

    blocks = {
        "in_specs": [pl.BlockSpec((4,), lambda at: (at,))],
        "out_specs": pl.BlockSpec((4,), lambda _: (0,)),
    }
    return lambda x: pl.pallas_call(kernel, jnp.zeros(4), grid=(2,), interpret=True, **blocks)(x)


def block_totals(size):
    def kernel(x_ref, total_ref):
        total_ref[...] = x_ref[...].sum(keepdims=True)

    blocks = {
        "in_specs": [pl.BlockSpec((size,), lambda at: (at,))],
        "out_specs": pl.BlockSpec((1,), lambda at: (at,)),
    }
    return lambda x: pl.pallas_call(kernel, jnp.zeros(2), grid=(2,), interpret=True, **blocks)(x).sum()


def rebuilt(matrix):
    factor = jnp.linalg.cholesky(matrix)
    return factor @ factor.T


def looped(update):
    return lambda xs: jax.lax.scan(lambda total, x: (update(total, x), None), f16(0), xs)[0]


def bounded_log(epsilon):
    return lambda x: jnp.exp(jnp.log(jnp.maximum(x, epsilon)) - jnp.log(jnp.maximum(x, epsilon)))


TIMES = np.linspace(0, 1, 20)
KERNEL = np.exp(-((TIMES[:, None] - TIMES) ** 2)).astype(f32)
ROOT = f32([[1, 2], [2, 1]])

CASES = {
    "unwritten": (summed(clears=False), summed(clears=True), [np.ones(8, f32)], 2),
    "padding": (block_totals(4), block_totals(3), [np.ones(6, f32)], 6),
    "index": (jnp.take, lambda x, at: jnp.take(x, at - 1), [f32([5, 7]), np.int32([1, 2])], [5, 7]),
    "jitter": (rebuilt, lambda k: rebuilt(k + 1e-4 * jnp.eye(20)), [KERNEL], KERNEL),
    "not_definite": (rebuilt, lambda a: rebuilt(a @ a.T + jnp.eye(2)), [ROOT], [[6, 4], [4, 6]]),
    "rounded_base": (
        lambda t: 1 / (1 - 0.999**t),
        lambda t: 1 / (1 - 0.999 ** t.astype(f32)),
        [np.asarray(1, jnp.bfloat16)],
        1000,
    ),
    "flushed": (lambda p: p * jnp.log(p), lambda p: p * jnp.log(jnp.maximum(p, 1.2e-38)), [f32([1e-40])], 0),
    "lost_bound": (bounded_log(1e-8), bounded_log(6.4e-5), [f16([0])], 1),
    "outside_support": (
        lambda x: jax.scipy.stats.uniform.logpdf(x).sum(),
        lambda x: jax.scipy.stats.uniform.logpdf(x, scale=4).sum(),
        [f32([0.5, 2])],
        -2 * log(4),
    ),
    "no_zero": (
        lambda x: x / jnp.abs(x).max().astype(jnp.float8_e8m0fnu).astype(f32),
        lambda x: x / jnp.maximum(jnp.abs(x).max(), 2.0**-126).astype(jnp.float8_e8m0fnu).astype(f32),
        [np.zeros(2, f32)],
        0,
    ),
    "no_inf": (
        lambda x: jax.nn.softmax(jnp.where(x > 0, x, -inf).astype(jnp.float8_e4m3fn).astype(f32)),
        lambda x: jax.nn.softmax(jnp.where(x > 0, x, -448).astype(jnp.float8_e4m3fn).astype(f32)),
        [f32([1, 0])],
        [1, 0],
    ),
    "running_sum": (
        looped(lambda total, x: total + x),
        looped(lambda total, x: total + x / 128),
        [np.full(128, 1024, f16)],
        1024,
    ),
}


@pytest.mark.parametrize("name", sorted(IN_JAX))
def test_the_advice_mends_the_program(name):
    check(nanpass.jax.explain, name, *CASES[name])


def test_the_jitter_that_is_advised_is_the_one_that_was_followed():
    assert "add 0.0001 times" in assert_hint(nanpass.jax.explain(rebuilt, KERNEL), "jitter")
