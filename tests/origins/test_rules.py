"""Each row of the two tables in docs/origins.md, on fresh JAX exports."""

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.errors import LimitError
from nanpass.reader import from_mlir

jax = need_module("jax")
jnp, lax = jax.numpy, jax.lax
special = need_module("jax.scipy.special")
INF, NAN = np.inf, np.nan


def explain(function, *arguments):
    arrays = [np.asarray(a, np.float32) if isinstance(a, list | float) else a for a in arguments]
    return nanpass.explain(
        from_mlir(jax.jit(function, keep_unused=True).lower(*arrays).compiler_ir()), *arrays
    )


def summary(report):
    return [f"{f.severity} {f.op.removeprefix('stablehlo.')} {f.value}" for f in report.findings]


def loud(report):
    return [line for line in summary(report) if not line.startswith("note")]


def f16(*values):
    return np.array(values, np.float16)


ORIGINS = {
    "overflow": (jnp.exp, [1, 100.0], ["error exponential +inf"]),
    "pole": (lambda x: -1 / x, [0.0], ["error divide -inf"]),
    "domain": (jnp.log, [-1.0], ["error log nan"]),
    "narrowing": (lambda x: x.astype("f2"), [1e5], ["error convert +inf"]),
    "inf over inf": (lambda x: (lambda e: e / (e + 1))(jnp.exp(x)), [100.0], ["error exponential +inf"]),
    "zero times inf": (lambda x: x * jnp.log(x), [0.0], ["error log -inf"]),
    "inf into a type without one": (
        lambda x: (1 / x).astype(jnp.float8_e4m3fn),
        [0.0],
        ["error divide +inf"],
    ),
    "inf argument": (lambda x: 2 * x + 1, [INF], ["warning argument +inf"]),
    "inf constant": (lambda x: x - INF, [1.0], ["warning constant +inf"]),
    "NaN from an intended inf": (lambda x: x - x[::-1], [INF, INF], ["error subtract nan"]),
    "NaN argument": (jnp.tanh, [NAN], ["error argument nan"]),
    "NaN constant": (lambda x: x + NAN, [1.0], ["error constant nan"]),
    "picked NaN constant": (lambda x: jnp.where(x > 0, x, NAN), [-1.0], ["error select nan"]),
    "failed Cholesky": (jnp.linalg.cholesky, [[-1.0]], ["error select nan"]),
    "median": (lambda x: jnp.median(jnp.sqrt(x)), [1, -1, 4.0], ["error sqrt nan"]),
    "overflow through hypot": (lambda x: jnp.hypot(jnp.exp(x), 1), [100.0], ["error exponential +inf"]),
    "overflow that is replaced by an inf": (
        lambda x: jnp.where(jnp.isfinite(jnp.exp(x)).all(), x, -INF),
        [1, 100.0],
        ["error exponential +inf"],
    ),
    "overflow that is compared and replaced": (
        lambda x: (lambda y: jnp.where(y > np.finfo("f").max, INF, y))(jnp.exp(x)),
        [100.0],
        ["error exponential +inf"],
    ),
    "overflow that turns NaN and is replaced": (
        lambda x: jnp.nan_to_num(jnp.exp(x) * 0, nan=INF, posinf=INF),
        [100.0],
        ["error exponential +inf"],
    ),
    "overflow that a branch replaces": (
        lambda x: lax.cond(jnp.isinf(jnp.exp(x)), lambda: jnp.float32(INF), lambda: x),
        100.0,
        ["error exponential +inf"],
    ),
    "replaced overflow that saturates": (
        lambda x: jnp.tanh(jnp.hypot(jnp.exp(x), 1)),
        [100.0],
        [],
    ),
    "NaN that is replaced by an inf": (
        lambda x: jnp.where(jnp.isnan(jnp.log(x)), -INF, x),
        [-1.0],
        ["warning constant -inf"],
    ),
    "inf that is kept whatever the test says": (
        lambda x: jnp.where(jnp.isfinite(jnp.exp(x[0])), x + 1, x),
        [100, -INF],
        ["warning argument -inf"],
    ),
    "bits and back": (
        lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(1 / x, "i4"), "f4"),
        [0.0],
        ["error divide +inf"],
    ),
    "sum": (lambda x: lax.reduce(x, np.float16(0), lax.add, (0,)), f16(6e4, 6e4), ["error reduce +inf"]),
    "scatter": (lambda x: x.at[jnp.zeros(2, int)].add(x), f16(3e4, 3e4), ["error scatter +inf"]),
    "complex": (lambda x: jnp.fft.fft(jnp.log(x)), [1, -1.0], ["error log nan"]),
}
ENDS = {
    "cast to int": (lambda x: jnp.sqrt(x).astype(int), [-1.0], ["error sqrt nan"]),
    "intended inf cast to int": (lambda x: x.astype(int), [INF], ["error argument +inf"]),
    "cast to FP4": (lambda x: (1 / x).astype(jnp.float4_e2m1fn), [0.0], ["error divide +inf"]),
    "finite cast that saturates": (lambda x: x.astype("i1"), [128.0], ["warning convert out-of-range"]),
    "cast that truncates into range": (lambda x: x.astype("i1"), [127.9, -128.9], []),
    "unused cast": (lambda x: jnp.where(x < 100, x.astype("i1"), 0), [500.0], ["note convert out-of-range"]),
    "argmax": (lambda x: jnp.argmax(jnp.log(x)), [1, -1.0], ["error log nan"]),
    "argmax of another row": (lambda x: jnp.argmax(jnp.log(x), 1)[0], [[1, 2], [1, -1.0]], ["note log nan"]),
    "argsort": (lambda x: jnp.argsort(jnp.log(x)), [1, -1.0], ["error log nan"]),
    "top-k": (lambda x: lax.top_k(jnp.log(x), 1)[1], [1, -1.0], ["error log nan"]),
    "sorted away": (lambda x: jnp.sort(jnp.log(x))[0], [1, -1.0], ["warning log nan"]),
    "sorted in another row": (lambda x: jnp.sort(jnp.log(x))[0], [[1, 2], [1, -1.0]], ["note log nan"]),
    "inf sorted away": (lambda x: jnp.sort(jnp.exp(x))[0], [1, 100.0], ["note exponential +inf"]),
    "top-k values": (lambda x: lax.top_k(jnp.log(x), 2)[0].sum(), [1, -1, 2.0], ["warning log nan"]),
    "sorted, and tested later": (
        lambda x: (lambda y: (jnp.sort(y)[0], jnp.isnan(y).sum()))(jnp.log(x)),
        [1, -1.0],
        ["note log nan"],
    ),
    "sorted, and another is tested": (
        lambda x: (lambda y: (jnp.isnan(y[0]), jnp.sort(y)[0]))(jnp.log(x)),
        [-1, 1, -1.0],
        ["warning log nan"],
    ),
    "compare": (lambda x: jnp.log(x) > 0, [-1.0], ["warning log nan"]),
    "branch": (lambda x: lax.cond(jnp.log(x) > 0, lambda: 1, lambda: 1), -1.0, ["warning log nan"]),
    "compare that decides nothing": (lambda x: (x > 0) & (jnp.log(x) > 0), [-1.0], ["note log nan"]),
    "absorbed": (lambda x: lax.rsqrt(x * x), [1e20], ["warning multiply +inf"]),
    "absorbed, not selected": (
        lambda x: jnp.where(x < 9, lax.rsqrt(x * x), 0),
        [1e20],
        ["note multiply +inf"],
    ),
    "absorbed intended inf": (jnp.exp, [-INF], []),
    "sigmoid": (lambda x: 1 / (1 + jnp.exp(-x)), [-100.0], ["note exponential +inf"]),
    "clip": (lambda x: jnp.minimum(1, 1 / x), [0.0], ["note divide +inf"]),
    "clip after a second overflow": (lambda x: jnp.minimum(1, 2 * (1 / x)), [1e-39], ["warning divide +inf"]),
    "limit at a pole": (lambda x: jnp.exp(2 * jnp.log(x)), [0.0], ["note log -inf"]),
    "an overflow beside a pole": (lambda x: lax.rsqrt(1 / x), [0, 1e-39], ["warning divide +inf"]),
    "pole cast to int": (lambda x: (1 / x).astype(int), [0.0], ["error divide +inf"]),
    "saturates after a contraction": (
        lambda x: jnp.tanh((1 / x) @ jnp.full((2, 2), 0.25)),
        [0, 1.0],
        ["note divide +inf"],
    ),
    "not selected": (lambda x: jnp.where(x > 0, jnp.sqrt(x), 0), [-1.0], ["note sqrt nan"]),
    "sliced away": (lambda x: jnp.sqrt(x)[1:], [-1, 1.0], ["note sqrt nan"]),
    "not gathered": (lambda x: jnp.sqrt(x)[jnp.array([1, 1])], [-1, 1.0], ["note sqrt nan"]),
    "overwritten": (lambda x: jnp.sqrt(x).at[0].set(0), [-1, 1.0], ["note sqrt nan"]),
    "isnan": (lambda x: jnp.isnan(jnp.sqrt(x)), [-1.0], ["note sqrt nan"]),
    "isinf": (lambda x: jnp.isinf(1 / x), [0.0], ["note divide +inf"]),
    "isfinite": (lambda x: jnp.isfinite(1 / x), [0.0], ["note divide +inf"]),
    "below inf in magnitude": (lambda x: abs(jnp.log(x)) < INF, [-1.0], ["note log nan"]),
    "a first minimum loses a NaN": (lambda x: jnp.log(x) < INF, [-1.0], ["warning log nan"]),
    "a mask test loses a NaN": (lambda x: jnp.log(x) > -INF, [-1.0], ["warning log nan"]),
    "loses to another inf": (
        lambda x: jnp.stack([jnp.log(x), 1 / x]).max(),
        0.0,
        ["error divide +inf", "note log -inf"],
    ),
    "harmless inf beside a NaN": (
        lambda x: (lambda e: jnp.log(x) / (1 + e))(jnp.exp(-x)),
        [-100.0],
        ["error log nan", "note exponential +inf"],
    ),
    "two faults in one sum": (
        lambda x: jnp.exp(-x) + jnp.log(x),
        [-100.0],
        ["error exponential +inf", "error log nan"],
    ),
}
KEEP = np.array([True, False])
WEIGHT = np.array([[1, INF], [2, 3]], np.float32)
# Each takes x and w, where w is [0, 2].
MISUSES = {
    "summed": (lambda x, w: x.sum(), [1, -INF], ["error argument -inf"]),
    "a long running sum": (lambda x, w: x.cumsum(), [1] * 99 + [-INF], ["error argument -inf"]),
    "contracted": (lambda x, w: x @ w, [1, INF], ["error argument +inf"]),
    "a sum of one": (lambda x, w: x[:, None].sum(1), [1, -INF], ["warning argument -inf"]),
    "+inf times data": (lambda x, w: x * w, [1, INF], ["error argument +inf"]),
    "-inf times data": (lambda x, w: x * w, [1, -INF], ["warning argument -inf"]),
    "negated, then times data": (lambda x, w: -x * w, [1, -INF], ["error argument -inf"]),
    "+inf times a constant": (
        lambda x, w: (x * jnp.where(KEEP, 2.0, jnp.ones(2)), jnp.where(KEEP, 2.0, w)),
        [1, INF],
        ["warning argument +inf"],
    ),
    "added": (lambda x, w: x + w, [1, INF], ["warning argument +inf"]),
    "NaN in the same op": (lambda x, w: x * w, [INF, 1], ["error argument +inf"]),
    "NaN later": (lambda x, w: x - x.mean(), [INF, INF], ["error argument +inf"]),
    "NaN of a mask": (lambda x, w: x * w, [-INF, 1], ["error multiply nan"]),
    "dropped": (lambda x, w: (x * w)[0], [1, INF], []),
    "turned finite": (lambda x, w: jnp.exp(x.sum()), [1, -INF], []),
    "summed mask": (lambda x, w: jnp.where(KEEP, x, -INF).sum(), [1, 2.0], ["error constant -inf"]),
    "NaN of a summed mask": (
        lambda x, w: jnp.where(KEEP, x, -INF).sum() * w[0],
        [1, 2.0],
        ["error multiply nan"],
    ),
    "NaN of a weight": (lambda x, w: (x @ WEIGHT)[1] * w[0], [1, 2.0], ["error constant +inf"]),
}


@pytest.mark.parametrize("case", MISUSES)
def test_misused_inf(case):
    function, argument, expected = MISUSES[case]
    assert summary(explain(function, argument, [0, 2.0])) == expected


def test_a_result_is_named_with_the_index_in_it():
    (finding,) = explain(lambda x: {"n": 1, "logits": jnp.log(x).T}, [[1, 2, -1], [1, 2, 3.0]]).findings
    assert finding.chain[-1].message == "NaN reaches result['logits'] at [2, 0]"


def test_a_run_that_ends_at_a_limit_reports_what_it_found():
    def endless(x):
        return lax.while_loop(lambda e: ~(e < 0.5), lambda e: e, jnp.log(x))

    module, limits = from_mlir(jax.jit(endless).lower(1.0).compiler_ir()), nanpass.Limits(max_loop_steps=9)
    report = nanpass.explain(module, -1.0, limits=limits)
    assert (summary(report), report.outputs, report.fails()) == (["warning log nan"], None, True)
    assert "too many steps" in str(report)
    with pytest.raises(LimitError, match="too many steps"):
        nanpass.explain(module, 9.0, limits=limits)
    with pytest.raises(LimitError, match=r"Before that, .*log\(-1\)"):
        nanpass.explain(module, -1.0, limits=limits, allow=["stablehlo.log"])


@pytest.mark.parametrize("case", ORIGINS)
def test_origin(case):
    function, argument, expected = ORIGINS[case]
    assert loud(explain(function, argument)) == expected


@pytest.mark.parametrize("case", ENDS)
def test_end(case):
    function, argument, expected = ENDS[case]
    assert summary(explain(function, argument)) == expected


WIDE = [-300, -20, 0, 20, 300.0]
MASKED = [[0, -INF, 1], [-INF, 2, -INF]]
HEALTHY = {
    "softplus gradient": (jax.grad(lambda x: jax.nn.softplus(x).sum()), WIDE),
    "elu gradient": (jax.grad(lambda x: jax.nn.elu(x).sum()), WIDE),
    "silu": (jax.nn.silu, WIDE),
    "logsumexp gradient": (jax.grad(lambda x: special.logsumexp(x, 1).sum()), MASKED),
    "argsort of a mask": (jnp.argsort, MASKED),
    "xlogy": (lambda x: special.xlogy(x, x), [0, 1.0]),
    "nanmedian": (jnp.nanmedian, [1, NAN, 2]),
    "nanargmax": (jnp.nanargmax, [1, NAN, 2]),
    "sinc": (jnp.sinc, [0, 1.0]),
    "sampling with zero weights": (lambda p: jax.random.categorical(jax.random.key(0), jnp.log(p)), [0, 1.0]),
    "loss scaling": (lambda g: jnp.where(jnp.isfinite(g.astype("f2")).all(), g.astype("f2"), 0), [1, 1e6]),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_code_is_quiet(case):
    assert loud(explain(*HEALTHY[case])) == []


def test_of_two_origins_in_one_tensor_only_one_arrives():
    def function(x, pick):
        both = jnp.concatenate([jnp.log(x), jnp.sqrt(x)]).reshape(2, 2)
        return (both @ jnp.ones((2, 3))).T.sum(0)[pick]

    assert loud(explain(function, [-1, 1.0], np.int32(0))) == ["error log nan"]
    assert loud(explain(function, [-1, 1.0], np.int32(1))) == ["error sqrt nan"]


def test_the_finding_names_the_element_that_arrived():
    x = -np.arange(1, 601, dtype=np.float32).reshape(20, 30)
    (finding,) = explain(lambda x: jnp.log(x).T[7, 13], x).findings
    assert (finding.index, finding.count, finding.message) == ((13, 7), 600, "log(-398) is NaN")


def test_an_index_is_in_the_ops_own_result():
    image = np.ones((1, 1, 3, 4), np.float16)
    image[0, 0, 2, 1] = 6e4
    weights = np.array([1, 2], np.float16).reshape(2, 1, 1, 1)
    (finding,) = explain(lambda x, w: lax.conv(x, w, (1, 1), "VALID"), image, weights).findings
    assert (finding.op, finding.index, finding.shape) == ("stablehlo.convolution", (0, 1, 2, 1), (1, 2, 3, 4))


def test_one_finding_a_call_path():
    root = jax.jit(jnp.sqrt)
    report = explain(lambda x: (root(x)[1], root(x - 1)), [-1, 1.0])
    assert summary(report) == ["error sqrt nan", "note sqrt nan"]


def test_a_loop_is_one_finding_with_the_iteration_that_mattered():
    (finding,) = explain(lambda x: lax.map(jnp.log, x)[3], [1, -1, -2, -3, -4.0]).findings
    assert (finding.iterations, finding.message) == ((3,), "log(-3) is NaN")


def test_many_faulty_iterations_are_still_an_error():
    report = explain(lambda x: lax.map(jnp.log, x)[-1], -np.ones(100, np.float32))
    assert summary(report) == ["error log nan"]


def test_the_backward_pass_is_named():
    finding = explain(jax.grad(lambda x: jnp.where(x > 0, jnp.log(x), 0)), 0.0).findings[0]
    assert (finding.op, finding.backward) == ("stablehlo.divide", True)
