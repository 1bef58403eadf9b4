"""Well-known NaN bugs in JAX. `# cause` marks the line that the report must name (model-labelled)."""

import numpy as np
import pytest
from cause_cases import Cases
from support import need_module

import nanpass

jax = need_module("jax")
jnp = jax.numpy

case = Cases()
f16, bf16, f32 = np.float16, jnp.bfloat16, np.float32


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(f32)


@case("underflow", "exp(-120) underflows", "log_softmax", f32([[0, 1], [0, -120]]))
def log_of_softmax(logits):
    p = jax.nn.softmax(logits)  # cause
    return -jnp.log(p)[:, 1].mean()


@case("underflow", "underflows", "subtract the maximum", f32([-200, -210, -220]))
def softmax_without_its_maximum(x):
    weights = jnp.exp(x)  # cause
    return weights / weights.sum()


@case("underflow", "exp(-1e9) underflows to 0", None, f32([1, 2]), f32([1, 0]))
def entropy_under_a_finite_mask(logits, mask):
    p = jax.nn.softmax(logits + (1 - mask) * -1e9)  # cause
    return -(p * jnp.log(p)).sum()


@case("underflow", "sigmoid(-200)", "log_sigmoid", f32([0, -200]))
def sigmoid_is_zero(x):
    p = jax.nn.sigmoid(x)  # cause
    return jnp.log(p)


@case("rounding", "sigmoid(1000) rounds to 1", "log_sigmoid", f32([1000]), f32([0]))
def sigmoid_saturates_even_in_f64(x, y):
    p = jax.nn.sigmoid(x)  # cause
    return -(y * jnp.log(p) + (1 - y) * jnp.log1p(-p)).sum()


@case("rounding", "tanh(10) rounds to 1", "softplus", f32([0.5, 10]))
def squashed_gaussian(u):
    action = jnp.tanh(u)  # cause
    return jnp.log(1 - action**2).sum()


@case("rounding", "rounds to 1", "expm1", f32([1, 1e-9]))
def one_minus_exp(rate):
    survives = jnp.exp(-rate)  # cause
    return jnp.log(1 - survives)


@case("rounding", "loses the 1e-5", None, f32([1, 4096]))
def finite_difference(x):
    moved = x + 1e-5  # cause
    return (jnp.sin(moved) - jnp.sin(x)) / (moved - x)


@case("rounding", "the cast of 0.999", "f32", f32(0.999), bf16([1.0]))
def bias_correction_in_bf16(beta, v):
    beta = beta.astype(bf16)  # cause
    return v / (1 - beta**1)


@case("rounding", "true value is 1", "clip", normal(64, 3))
def angle_to_itself(a):
    length = jnp.linalg.norm(a, axis=1)
    cosine = (a * a).sum(1) / (length * length)  # cause
    return jnp.arccos(cosine)


@case("cancellation", "cancels to", "clamp", 30 + normal(16, 8))
def pairwise_distances(x):
    squares = (x * x).sum(1)
    gram = x @ x.T
    d2 = squares[:, None] + squares[None] - 2 * gram  # cause
    return jnp.sqrt(d2)


@case("cancellation", "cancels to", "subtract before squaring", (20 + 0.3 * normal(8, 64)).astype(bf16))
def batch_norm_in_bf16(x):
    mean = x.mean(0)
    variance = (x * x).mean(0) - mean * mean  # cause
    return (x - mean) * jax.lax.rsqrt(variance + 1e-5)


@case("constant", "adds a literal 0", "at least", f16([[1, 2], [0, 0]]))
def rms_norm_in_f16(x):
    power = (x * x).mean(-1, keepdims=True)
    return x * jax.lax.rsqrt(power + 1e-8)  # cause


@case("constant", "clamps at a literal 1", "at least", f16([0.5, 1]))
def clipped_probability_in_f16(p):
    p = jnp.clip(p, 1e-7, 1 - 1e-7)  # cause
    return jnp.log(1 - p)


@case("constant", "clamps at a literal 1", "at least", f32([0.5, 1]))
def clipped_probability_in_f32(p):
    p = jnp.clip(p, 1e-15, 1 - 1e-15)  # cause
    return jnp.log(1 - p)


@case("constant", "clamps at a literal 0", "at least", f16([[3, 4], [0, 0]]))
def normalise_in_f16(x):
    length = jnp.maximum(jnp.linalg.norm(x, axis=1, keepdims=True), 1e-12)  # cause
    return x / length


@case("exact", "maximum(-2, 0) is 0", "add an epsilon", f16([1, -2]))
def relu_is_no_lost_epsilon(x):
    hidden = jax.nn.relu(x)  # cause
    return jnp.log(hidden)


@case("exact", "is all zeros", None, np.zeros((2, 2), f16), np.ones((2, 2), f16))
def relu_of_zeros_is_no_lost_epsilon(x, w):
    hidden = jax.nn.relu(x @ w + np.zeros(2, f16))
    return hidden / hidden.sum()


@case("exact", "is all 1", None, bf16(np.ones(2)))
def clip_to_the_domain_is_no_lost_epsilon(cosine):
    return jnp.arctanh(jnp.clip(cosine, -1.0, 1.0))


@case("constant", "a power of a literal 1", "keep the base", np.ones(2, bf16), np.asarray(3, bf16))
def decay_rate_in_bf16(m, t):
    remains = 0.999**t  # cause
    return m / (1 - remains)


@case("exact", "since `t` is 0", None, f32([1]), f32(0))
def step_counted_from_zero(m, t):
    correction = 1 - 0.9**t  # cause
    return m / correction


@case("rounding", "cos(0.0001) rounds to 1", "sin", f32([1e-4]))
def one_minus_cosine(angle):
    cosine = jnp.cos(angle)  # cause
    return 1 / (1 - cosine)


@case("exact", "row 0 of `x` is all zeros", "inside the root", f32([[0, 0], [3, 4]]))
def epsilon_outside_the_root(x):
    return jax.grad(lambda x: (x / (jnp.sqrt((x * x).sum(1, keepdims=True)) + 1e-6)).sum())(x)


@case("cancellation", "cancels to", None, np.linspace(0, 20, 24, dtype=f32))
def posterior_variance(t):
    kernel = jnp.exp(-((t[:, None] - t[None]) ** 2))
    v = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(kernel), kernel, lower=True)
    variance = jnp.diag(kernel) - (v * v).sum(0)  # cause
    return jnp.sqrt(variance)


@case("rounding", "the true value is", "clip", normal(6, 2))
def root_of_a_singular_covariance(x):
    values = jnp.linalg.eigvalsh(x @ x.T)  # cause
    return jnp.sqrt(values)


@case("exact", "the 0 is a constant", None, f32([1, 2]))
def log_of_padding(x):
    padded = jnp.pad(x, 1)  # cause
    return jnp.log(2 * padded)


@case("underflow", "which is subnormal", "above 1.2e-38", f32([1, 1e-40]))
def subnormal_input(p):
    return jnp.log(p)


@case("exact", "`x[0]` is 1.5", None, f32([1.5]))
def a_lost_addend_does_not_excuse_a_value_far_outside(x):
    return jnp.arcsin(x + 1e-9)


@case("rounding", "loses the 7.7e-53", None, f32([-120]))
def softplus_written_out(x):
    total = 1 + jnp.exp(x)  # cause
    return 1 / jnp.log(total)


@case("cancellation", "cancels to", None, 100 + normal(64, 9) / 1000)
def weights_that_do_not_sum_to_one(x):
    window = np.full(9, 1 / 9, f32)
    variance = (x * x) @ window - (x @ window) ** 2  # cause
    return jnp.sqrt(variance)


@case("underflow", "after an overflow", "mend the overflow", f16([300, 400]))
def norm_has_overflowed(x):
    unit = x / jnp.sqrt((x * x).sum())  # cause
    return jnp.log(unit)


@case("exact", "is all zeros", None, f16([0, 0]), f16([0, 0]))
def python_sum_is_no_lost_epsilon(a, b):
    return 1 / sum([a, b])


@case("exact", "is all zeros", None, np.zeros((3, 2), f16))
def accumulator_is_no_lost_epsilon(xs):
    total, _ = jax.lax.scan(lambda total, x: (x + total, None), f16(0), xs[:, 0])
    return 1 / total


@case("wraparound", "wraps around to -2147483648", "wider", np.int32([65536]), np.int32([32768]))
def count_of_pixels(height, width):
    pixels = height * width  # cause
    return jnp.sqrt(pixels.astype(f32))


@case("wraparound", "wraps around to 0", "wider", np.ones(256, np.uint8))
def count_in_a_byte(mask):
    count = mask.sum(dtype=jnp.uint8)  # cause
    return 1.0 / count


@case("underflow", "0", "add the logs", np.full(400, 0.5, f32))
def likelihood_in_a_loop(probabilities):
    def step(likelihood, p):
        return likelihood * p, None  # cause

    return jnp.log(jax.lax.scan(step, 1.0, probabilities)[0])


@case("divergence", "grown 2× an iteration since iteration 1: from 60", "unstable", f32([1, 2]))
def gradient_descent_diverges(w):
    def step(w, _):
        gradient = 30 * w  # cause
        return w - 0.1 * gradient, None

    return jax.lax.scan(step, w, None, length=300)[0]


@case(
    "exact",
    "`weights[1]` holds large values",
    None,
    [normal(16, 16, seed=n) * s for n, s in enumerate((0.25, 400, 0.25))],
    normal(4, 16),
)
def one_layer_has_grown(weights, x):
    x = x.astype(f16)
    for w in weights:
        x = jax.nn.relu(x @ w.astype(f16))
    return (x * x).mean()


@case("exact", "grows large here", None, f32([0.3, 0.9]))
def temperature_is_too_low(similarity):
    logits = similarity / 0.005  # cause
    return jnp.exp(logits).sum()


@case("exact", "row 1 of `mask` is all false", None, normal(2, 3), np.array([[1, 0, 1], [0, 0, 0]], bool))
def fully_masked_row(scores, mask):
    return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf))


@case("exact", "row 0 of `tokens` is all zeros", None, normal(2, 3), np.int32([[0, 0, 0], [5, 7, 0]]))
def mean_over_padding(losses, tokens):
    mask = tokens != 0
    return (losses * mask).sum(1) / mask.sum(1)


@case("exact", "`ids[1]` is 9", None, normal(4, 2), np.int32([1, 9]))
def token_out_of_range(table, ids):
    return jnp.take(table, ids, axis=0)


@case("exact", "0.7 − 0.7 is 0", None, f32([[1, 2, 3], [0.7, 0.7, 0.7]]))
def constant_row(x):
    centred = x - x.min(1, keepdims=True)  # cause
    return centred / centred.max(1, keepdims=True)


@case("exact", "`x[1]` is 1.5", None, f32([0.5, 1.5]))
def really_outside_the_domain(x):
    return jnp.arcsin(x)


@case("underflow", "underflows to 0 in f16", "f32", f16([1e-4, 1.5e-4]))
def gradient_of_a_small_norm(x):
    def length(x):
        squares = x * x  # cause
        return jnp.sqrt(squares.sum())

    return jax.grad(length)(x)


@case("underflow", "exp(-150)", None, f32([[3, -150], [1, 2]]), np.int32([1, 0]))
def through_sort_gather_and_cond(x, index):
    e = jnp.exp(x)  # cause
    picked = jnp.sort(e.T.reshape(-1))[index]
    return jax.lax.cond(index[0] > 0, jnp.log, jnp.sin, jnp.cumsum(picked[::-1]))


@case("rounding", "loses the 1e-8", None, f32([0, 1e-5, 1]))
def jitter_is_lost(t):
    kernel = jnp.exp(-((t[:, None] - t[None]) ** 2))
    jittered = kernel + 1e-8 * jnp.eye(3)  # cause
    return jnp.linalg.cholesky(jittered)


@case("exact", "row 1 of `wave` is all zeros", None, f32([[1, 2, 3, 5], [0, 0, 0, 0]]))
def log_spectrum_of_silence(wave):
    spectrum = jnp.fft.rfft(jnp.hanning(4) * wave)
    return jnp.log(spectrum.real**2 + spectrum.imag**2)


@case("exact", "`z[1]` is (0+0i)", None, np.complex64([1j, 0]))
def phase_of_zero(z):
    return z / jnp.abs(z)


@case("underflow", "exp(-200)", None, f32([200, 200]))
def underflow_before_a_transform(x):
    decay = jnp.exp(-x)  # cause
    return jnp.log(jnp.abs(jnp.fft.fft(decay)))


@case(None, None, None, f32([1, 1, 1, 1]))
def a_frequency_that_is_absent_is_not_blamed_on_one_sample(wave):
    return jnp.log(jnp.abs(jnp.fft.rfft(wave)))


@case("exact", "no update goes to element [1, 0]", "is empty", normal(3, 2), np.int32([0, 0, 2]))
def mean_of_an_empty_segment(x, segments):
    counts = jax.ops.segment_sum(jnp.ones_like(x), segments, 3)  # cause
    return jax.ops.segment_sum(x, segments, 3) / counts


@case("exact", "no update goes to element [0]", "is empty", np.int32([7, 9]))
def every_label_is_out_of_range(labels):
    counts = jnp.zeros(3).at[labels].add(1, mode="drop")  # cause
    return 1 / counts


@case("exact", "`x[1]` is 0", None, f32([1, 0]), np.int32([0, 1]))
def a_segment_of_zeros_is_not_empty(x, segments):
    return jnp.log(jax.ops.segment_sum(x, segments, 2))


@case("exact", "row 1 of `mask` is all false", None, normal(2, 2), np.array([[1, 1], [0, 0]], bool))
def variance_of_a_masked_row(x, mask):
    return jnp.var(x, axis=1, where=mask)


@case("exact", "2 − 5 is -3", None, f32([9, 2]))
def nan_marks_a_computed_value(x):
    margin = x - 5  # cause
    return jnp.where(margin >= 0, margin, jnp.nan)


@case(None, None, None, f32([0.3]))
def chaos_has_no_one_cause(x):
    x = jax.lax.fori_loop(0, 88, lambda _, x: 3.9 * x * (1 - x), x)
    return jnp.log(x - 0.5)


@pytest.mark.parametrize("bug", case, ids=lambda bug: bug.function.__name__)
def test_the_cause_of_a_known_bug(bug):
    bug.check(nanpass.jax.explain(bug.function, *bug.arguments))


def test_checked_gives_the_cause_too():
    (bug,) = (each for each in case if each.function is squashed_gaussian)
    with pytest.raises(nanpass.NanCheckError) as raised:
        nanpass.jax.checked(bug.function)(*bug.arguments)
    bug.check(raised.value.report)


def test_a_callback_is_not_called_again():
    calls = []

    def tiny(x):
        calls.append(x)
        return x * f32(1e-30)

    def f(x):
        x = jax.pure_callback(tiny, x, x)
        return jnp.log(x * x)

    assert nanpass.jax.explain(f, f32([1])).findings[0].cause.kind == "underflow"
    assert len(calls) == 1


@pytest.fixture
def short_memory(monkeypatch):
    monkeypatch.setattr("nanpass.causes.tape._MOST_KEPT", 200)


def test_a_zero_is_followed_through_iterations_that_are_forgotten(short_memory):
    def f(x):
        return jnp.log(jax.lax.fori_loop(0, 600, lambda _, x: x * 0.5, x))

    cause = nanpass.jax.explain(f, f32([1])).findings[0].cause
    assert (cause.kind, cause.iterations) == ("underflow", (126,))  # 2^-127 is the first subnormal


def test_an_early_element_of_a_long_scan_is_found(short_memory):
    def f(xs):
        return jnp.log(jax.lax.scan(lambda total, x: (total + x, jnp.exp(x)), f32(0), xs)[1])

    xs = np.ones(400, f32)
    xs[7] = -200
    cause = nanpass.jax.explain(f, xs).findings[0].cause
    assert (cause.kind, cause.iterations) == ("underflow", (7,))
