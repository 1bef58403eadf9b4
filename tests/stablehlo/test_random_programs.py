"""Random small programs give XLA's NaNs, infinities, signed zeros and values."""

import numpy as np
import pytest
from stablehlo.against_xla import assert_same, jax, run_function

jnp, lax = jax.numpy, jax.lax
SHAPE = (4, 4)
ORDER = np.int32([2, 0, 2, 3])

UNARY = [
    *(lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, lax.sqrt, lax.rsqrt, lax.square),
    *(lax.exp, lax.expm1, lax.log, lax.log1p, lax.tanh, lax.erf, lax.atan, lax.cbrt),
    jnp.transpose,
    lambda x: x[ORDER],
    lambda x: jnp.sort(x, 0),
    lambda x: lax.pad(x, x[0, 0], [(-2, -1, 1), (1, -1, 0)]),
    lambda x: x.astype(np.int8).astype(x.dtype),
    lambda x: jnp.broadcast_to(x.max(0), SHAPE),
    lambda x: jnp.broadcast_to(x.argmin(1).astype(x.dtype), SHAPE),
    lambda x: lax.reduce_window(x, np.array(np.inf, x.dtype), lax.min, (2, 2), (1, 1), "SAME"),
]
BINARY = [
    *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.pow, lax.atan2),
    lambda x, y: jnp.where(x < y, x, -y),
    lambda x, y: jnp.where(jnp.isfinite(x), x, y),
    lambda x, y: lax.clamp(x, y, x.T),
    lambda x, y: x.at[ORDER].max(y),
    lambda x, y: lax.cond(x[1, 1] >= y[2, 2], lambda: x, lambda: y),
]
# The sign of a zero sum depends on the order of summation, which is open.
SUMS = [jnp.matmul, lambda x, y: x.at[ORDER].add(y), lambda x, y: (x * y).cumsum(1)]


def random_program(generator):
    steps = []
    for count in range(3, 13):
        arity = generator.integers(1, 3)
        functions = UNARY if arity == 1 else BINARY
        steps.append((functions[generator.integers(len(functions))], generator.integers(count, size=arity)))

    def program(*inputs):
        values = list(inputs)
        for function, operands in steps:
            # Dropping the last bits hides the math libraries' differences; the barrier stops XLA's algebra.
            result = lax.reduce_precision(function(*(values[at] for at in operands)), 11, 6)
            values.append(lax.optimization_barrier(result))
        return values[3:]

    return program


def random_array(generator, dtype, extremes=True):
    limits = jnp.finfo(dtype)
    magnitudes = [0, 0.5, 1, 2, 3, 7, np.inf] + [100, float(limits.max), 4 * float(limits.tiny)] * extremes
    pool = np.array([*magnitudes, *np.negative(magnitudes), -0.0, np.nan])
    return generator.choice(pool, SHAPE).astype(dtype)


DTYPES = [np.float32, np.float32, np.float16, jnp.bfloat16, np.float64]


@pytest.mark.parametrize("seed", range(25))
def test_random_program(seed):
    generator = np.random.default_rng(seed)
    arrays = [random_array(generator, DTYPES[seed % len(DTYPES)]) for _ in range(3)]
    assert_same(*run_function(random_program(generator), *arrays, flush_subnormals=True), zero_signs=True)


@pytest.mark.parametrize("seed", range(len(DTYPES)))
def test_sums_of_nans_and_infinities(seed):
    generator = np.random.default_rng(seed)
    arrays = [random_array(generator, DTYPES[seed], extremes=False) for _ in range(2)]
    assert_same(*run_function(lambda x, y: [total(x, y) for total in SUMS], *arrays))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float32, np.float64])
def test_subnormals_are_flushed_where_xla_flushes_them(dtype):
    def program(x, y):
        return x * y, x + x, y / x, lax.log(x), lax.rsqrt(x), x > 0, jnp.where(y > 0, x, y), x[::-1], x.sum()

    limits = jnp.finfo(dtype)
    x = (np.array([0.25, -0.5, 1, -1]) * float(limits.tiny)).astype(dtype)
    assert_same(*run_function(program, x, np.full(4, 0.5, dtype), flush_subnormals=True), zero_signs=True)
