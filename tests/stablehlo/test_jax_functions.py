"""What JAX exports for everyday functions gives XLA's values."""

import numpy as np
import pytest
from stablehlo.against_xla import assert_function_agrees, jax, normal

jnp, lax, nn, random, special = jax.numpy, jax.lax, jax.nn, jax.random, jax.scipy.special
X, IMAGE = normal(4, 6), normal(2, 7, 6, 4)
INDICES = np.array([3, 0, 3, 9, -1, 3, 1, 0], np.int32)
mulhi = getattr(lax, "mulhi", lax.mul)  # JAX 0.10.0 has none


def with_gradient(function):
    def both(*arrays):
        result, pull_back = jax.vjp(function, *arrays)
        return result, pull_back(jnp.cos(jnp.arange(result.size, dtype=result.dtype)).reshape(result.shape))

    return both


def convolve(**options):
    options = {"window_strides": (1, 1), "padding": "SAME"} | options
    numbers = ("NHWC", "HWIO", "NCHW")
    return with_gradient(lambda x, w: lax.conv_general_dilated(x, w, dimension_numbers=numbers, **options))


def pool(start, combine, **options):
    return lambda x: lax.reduce_window(x, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), **options)


def draws(key):
    key = random.wrap_key_data(key)
    logits = jnp.arange(5.0)
    return (
        random.normal(key, (5,)),
        random.randint(key, (5,), -3, 1000),
        random.permutation(key, 9),
        random.categorical(key, logits, shape=(7,)),
        random.truncated_normal(key, -1, 2, (4,)),
    )


def loops(x):
    carry, rows = lax.scan(lambda c, row: (jnp.tanh(c + row), c * row), x[0], x)
    doubled = lax.while_loop(lambda v: v.max() < 100, lambda v: 2 * v, jnp.abs(x))
    branches = [jnp.sin, jnp.cos, jnp.exp]
    return (
        carry,
        rows,
        doubled,
        lax.switch(x.argmax() % 3, branches, x),
        lax.cond(x[0, 0] > 0, jnp.sin, abs, x),
    )


CASES = {
    "activations": (lambda x: [f(x) for f in (nn.gelu, nn.softplus, nn.elu, nn.log_softmax, nn.mish)], X),
    "attention": (with_gradient(lambda x: nn.dot_product_attention(x, x, x, is_causal=True)), IMAGE),
    "statistics": (lambda x: (x.var(0), jnp.median(x, 1), jnp.histogram(x, 4), jnp.cov(x), x.argmin(1)), X),
    "searching": (
        lambda x: (jnp.unique(x.round(), size=5), jnp.nonzero(x > 0, size=9), x.argpartition(2)),
        X,
    ),
    "special": (
        lambda x: [
            f(x) for f in (special.ndtri, special.gammaln, special.digamma, special.i1e, special.erfc)
        ],
        X,
    ),
    "series": (
        lambda x: (special.gammainc(x, x.T[0, 0]), special.zeta(x + 1, x), special.polygamma(2, x)),
        abs(X),
    ),
    "complex": (
        lambda z: (abs(z), jnp.log(z), z**z, jnp.sign(z), z.conj() @ z.T, jnp.sort(z)),
        X + 1j * X[::-1],
    ),
    "complex extremes": (
        lambda z: (lax.logistic(z[0]), lax.log1p(z[1]), lax.pow(z[2], z[1])),
        np.complex64([-100 + 0.5j, complex(-2, -0.0), 1e20]),
    ),
    "integers": (lambda i: (i // 3, i % -2, i << 30, lax.clz(i), i**2, mulhi(i, i << 28)), INDICES),
    "sub-byte": (lambda x: ((4 * x).astype(jnp.int4) + 7, x.astype(jnp.float4_e2m1fn).T[::2]), X),
    "control flow": (loops, X),
    "random": (draws, np.array([1, 2], np.uint32)),
    "pad": (lambda x: lax.pad(x, 9.0, [(-3, 2, 1), (1, -4, 2)]), X),
    "pad away": (lambda x: lax.pad(x, 9.0, [(-5, 3, 0), (8, -20, 2)]), X),
    "take": (with_gradient(lambda x: jnp.take(x, INDICES, 1)), X),
    "take along": (with_gradient(lambda x: jnp.take_along_axis(x, jnp.argsort(x)[:, :4] // 2, 1)), X),
    "batched slices": (
        with_gradient(
            lambda x: jax.vmap(lambda m, i: lax.dynamic_slice(m, (i, 1, i), (3, 2, 4)))(x, INDICES[2:4])
        ),
        IMAGE,
    ),
    "batched updates": (
        lambda x: jax.vmap(lambda m, i: lax.dynamic_update_slice(m, -m[:2], (i,)))(x, INDICES[:4]),
        X,
    ),
    "scatter with duplicates": (
        lambda x, u: [
            getattr(x.at[INDICES, 1:4], name)(u) for name in ("set", "add", "mul", "min", "subtract")
        ],
        X,
        normal(8, 3),
    ),
    "scatter with any body": (lambda x: x.at[INDICES].apply(lambda v: 2 * v + 1), X),
    "overlapping scatter windows": (
        lambda x, u: lax.scatter_add(
            x, INDICES.reshape(4, 2) % 5, u, lax.ScatterDimensionNumbers((0, 2), (), (1, 0)), mode="drop"
        ),
        X,
        normal(2, 4, 3),
    ),
    "grouped convolution": (
        convolve(feature_group_count=2, window_strides=(2, 1)),
        IMAGE,
        normal(3, 2, 2, 6),
    ),
    "batch-grouped convolution": (convolve(batch_group_count=2), IMAGE, normal(2, 2, 4, 6)),
    "dilated convolution": (
        convolve(lhs_dilation=(2, 1), rhs_dilation=(1, 3), padding=((-1, 2), (3, 0))),
        IMAGE,
        normal(3, 2, 4, 2),
    ),
    "empty convolution": (lambda x, w: lax.conv(x, w, (1,), "VALID"), normal(1, 2, 3), normal(4, 2, 5)),
    "max pool": (with_gradient(pool(-np.inf, lax.max, padding="SAME")), IMAGE.round()),
    "dilated pool": (
        pool(0.0, lax.add, padding=[(0, 0), (2, -1), (0, 1), (0, 0)], base_dilation=(1, 2, 1, 1)),
        IMAGE,
    ),
    "pool tangent": (lambda x: jax.jvp(pool(np.inf, lax.min, padding="VALID"), [x], [x * x]), IMAGE),
    "long running sums": (
        lambda x: (
            x.cumsum(1),
            lax.cummax(x, 1, reverse=True),
            lax.cumprod(1 + x / 9, 1),
            lax.cumlogsumexp(x, 1),
        ),
        normal(2, 77),
    ),
    "sort": (lambda x: (jnp.argsort(x, descending=True), jnp.lexsort(x), lax.top_k(x, 3)), X.round()),
    "sort specials": (
        lambda x: (jnp.argsort(x), lax.top_k(x, 7)),
        np.array([0.0, np.nan, -0.0, -np.inf, -np.nan, 0.0, np.inf], np.float32),
    ),
    "approximate top k": (lambda x: (lax.approx_max_k(x, 2), lax.approx_min_k(x, 3, 0)), X),
    "fft": (
        lambda x: (jnp.fft.fftn(x, axes=(1, 2)), jnp.fft.ifft(x), jnp.fft.rfft2(x), jnp.fft.irfft(x, 7)),
        IMAGE,
    ),
    "einsum": (lambda x: jnp.einsum("abcd,aecd->eab", x, x), IMAGE),
    "int8 dot": (lambda i: jnp.dot(i, i.T, preferred_element_type=jnp.int32), (50 * X).astype(np.int8)),
    "barrier and composite": (
        lambda x: lax.composite(lambda v: lax.optimization_barrier(v) + 1, "my.increment")(x),
        X,
    ),
    "empty": (lambda x: (x.sum(0), jnp.sort(x, 0), x.T @ x, x.cumsum(0), jnp.pad(x, 1)), normal(0, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_xla(name):
    assert_function_agrees(*CASES[name])


@pytest.mark.parametrize("algorithm", ["RNG_DEFAULT", "RNG_THREE_FRY", "RNG_PHILOX"])
def test_random_bits_are_xlas(algorithm):
    def generate(key):
        options = {"algorithm": lax.RandomAlgorithm[algorithm]}
        return [
            lax.rng_bit_generator(key, shape, dtype, **options)
            for shape, dtype in [((), "u4"), ((3, 4), "u4"), ((3, 5, 1), "u2"), ((7,), "u1"), ((3, 3), "u8")]
        ]

    assert_function_agrees(generate, np.array([0x123456789ABCDEF, 2**64 - 2], np.uint64))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_reduce_precision_of_every_16_bit_float(dtype):
    widths = [(5, 2), (4, 3), (8, 0), (2, 1), (3, 10), (8, 7)]
    everything = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    assert_function_agrees(
        lambda x: [lax.reduce_precision(x, *pair) for pair in widths],
        everything,
        tolerance=0,
        zero_signs=True,
    )
