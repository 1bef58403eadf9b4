"""`nanpass.jax.prove`. Each verdict is worked out from the formula, and each witness is run in JAX."""

import numpy as np
import pytest
from support import need_module

need_module("jax")

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402

from nanpass import InputError  # noqa: E402
from nanpass.jax import prove  # noqa: E402

ROWS, HALVES, MASK = jnp.ones((4, 8)), jnp.ones((4, 8), jnp.float16), jnp.ones((4, 8), bool)


def gradient(function):
    return jax.grad(lambda *arguments: function(*arguments).sum())


def unit(x):
    return x / jnp.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)


def picked(logits, labels):
    return jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)


SAFE = {
    "double where": (
        gradient(lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)),
        [ROWS],
        (-9, 9),
    ),
    "logsumexp and its gradient": (gradient(lambda x: jax.nn.logsumexp(x, -1)), [ROWS], (-1e30, 1e30)),
    "a causal softmax, scaled": (
        lambda x: jax.nn.softmax(jnp.where(jnp.tri(4, 8) > 0, x, -jnp.inf) / 0.7),
        [ROWS],
        (-50, 50),
    ),
    "cosines as logits": (lambda x: jnp.exp(unit(x) @ unit(x).T / 0.02), [ROWS], (-5, 5)),
    "min-max scaling": (lambda x: (x - x.min()) / (x.max() - x.min() + 1e-8), [ROWS], (-9, 9)),
    "the gradient of a maximum": (gradient(jnp.max), [ROWS], (-9, 9)),
    "p(1 - p) + 1/4 under a root": (lambda x: jnp.sqrt(x * x - 2 * x + 2), [ROWS], (-9, 9)),
    "an ordered difference": (lambda x: jnp.where(x > x[::-1], jnp.sqrt(x - x[::-1]), 0), [ROWS], (-9, 9)),
    "softmax in f16": (jax.nn.softmax, [HALVES], (-300, 300)),
    "a long running sum": (
        lambda x: lax.scan(lambda c, x: (c + x * x, None), 0.0, x)[0],
        [jnp.ones(10**6)],
        (-5, 5),
    ),
    "a long average": (
        lambda x: lax.scan(lambda c, x: (0.99 * c + x, None), 0.0, x)[0],
        [jnp.ones(10**6)],
        (-5, 5),
    ),
    "stacked results": (
        lambda x: jnp.log(lax.scan(lambda c, x: (c / 2 + x,) * 2, 1.0, x)[1]),
        [jnp.ones(40)],
        (1, 5),
    ),
    "a loop of any length": (lambda x: lax.while_loop(lambda v: v > 1, lambda v: v / 2, x), [3.0], (0, 1e6)),
    "a branch": (lambda x: lax.cond(x > 0, jnp.log, lambda x: x, x), [3.0], (-5, 5)),
    "any labels": (lambda y: gradient(picked)(ROWS, y), [jnp.zeros(4, int)], (0, 7)),
    "any key": (lambda key: jax.random.normal(key, (4,)), [jax.random.key(0)], (0, 2**32 - 1)),
    "the high half of a float": (
        lambda x: 1 / (x.view(jnp.int32) & -4096).view(jnp.float32),
        [ROWS],
        (1e-3, 9),
    ),
    "a mask that is returned": (lambda x: jnp.where(x > 0, x, -jnp.inf), [ROWS], (-1, 1)),
}
FAILING = {
    "a sum that overflows": (lambda x: jnp.exp(x).sum(-1), [ROWS], (-50, 88)),
    "the gradient of a saturated sigmoid": (gradient(lambda x: 1 / (1 + jnp.exp(-x))), [ROWS], (-100, 100)),
    "the high half of a small float": (
        lambda x: 1 / (x.view(jnp.int32) & -(2**30)).view(jnp.float32),
        [ROWS + 3],
        (1, 9),
    ),
    "a pole inside the bounds": (lambda x: 1 / (x - 0.3217), [ROWS], (-1, 1)),
    "a pole of a sum": (lambda x: 1 / (x[0] @ jnp.arange(8.0) - 1.2345), [ROWS], (-0.7, 0.9)),
    "a row that is wholly masked": (
        lambda m: jax.nn.softmax(jnp.where(m, ROWS, -jnp.inf)),
        [MASK],
        (False, True),
    ),
    "a long product": (lambda x: lax.scan(lambda c, x: (c * x, None), 1.0, x)[0], [jnp.ones(200)], (0.5, 2)),
    "a narrow branch": (lambda x: lax.cond(x > 4.9, lambda: jnp.log(4.95 - x), lambda: x), [3.0], (-5, 5)),
    "an index past the end": (lambda i: jnp.take(ROWS[0], i), [jnp.zeros(3, int)], (0, 8)),
    "distances by their expansion": (
        lambda x: jnp.sqrt((x * x).sum(-1)[:, None] + (x * x).sum(-1) - 2 * x @ x.T),
        [ROWS],
        (1, 3),
    ),
    "an op without a rule": (lambda x: jnp.linalg.cholesky(x @ x.T), [jnp.eye(3)], (-1, 1)),
    "an overflow that is replaced": (lambda x: jnp.where(jnp.isinf(jnp.exp(x)), jnp.inf, x), [ROWS], (0, 99)),
}


@pytest.mark.parametrize("name", SAFE)
def test_safe(name):
    function, example, bounds = SAFE[name]
    proof = prove(function, *example, bounds={0: bounds}, seconds=60)
    assert proof and not proof.risks and not proof.remarks, proof


@pytest.mark.parametrize("name", FAILING)
def test_fails(name):
    function, example, (low, high) = FAILING[name]
    proof = prove(function, *example, bounds={0: (low, high)}, seconds=60)
    assert proof.verdict == "fails" and proof.report.fails(), proof
    (found,) = proof.inputs
    assert type(found) is type(example[0]) and low <= np.min(found).item() <= np.max(found).item() <= high
    assert not np.isfinite(function(found)).all()
    assert "test_jax.py" in proof.report.findings[0].locations[0] or "via" in str(proof)


def test_an_epsilon_that_xla_folds_away():
    def function(p):
        return jnp.log(1 - p + 1e-12)

    is_folded = not np.isfinite(jax.jit(function)(jnp.ones_like(ROWS))).all()  # not by every release
    proof = prove(function, ROWS / 2, bounds={"p": (0, 1)}, seconds=60 if is_folded else 1)
    assert proof.verdict == ("fails" if is_folded else "unknown")
    if is_folded:
        assert "under jax.jit, but not op by op" in str(proof)
        assert not np.isfinite(jax.jit(function)(*proof.inputs)).all()
    assert prove(lambda p: jnp.log(1 - p + 1e-6), ROWS / 2, bounds={"p": (0, 1)})


def test_a_cast_that_clamps_counts():
    assert prove(lambda x: (x * 255).astype(jnp.uint8), ROWS, bounds={"x": (0, 1)})
    proof = prove(lambda x: (x * 256).astype(jnp.uint8), ROWS / 2, bounds={"x": (0, 1)})
    assert proof.verdict == "fails" and proof.report.findings[0].value == "out-of-range"


def test_a_proof_that_needs_flushing_says_so():
    function = gradient(lambda x: jnp.where(x > 0, jnp.log(jnp.where(x > 0, x, 1)), 0))
    proof = prove(function, ROWS, bounds={0: (0, 9)})
    assert proof and "subnormals" in proof.remarks[0]


def test_a_proof_for_one_key_says_so():
    proof = prove(lambda key, x: x + jax.random.normal(key), jax.random.key(1), ROWS, bounds={"x": (0, 1)})
    assert proof and "this one `key`" in proof.remarks[0]


def test_names_in_a_pytree_and_a_keyword():
    def function(params, power, *, shift):
        return jnp.log(params["w"] ** power + params["b"] + shift)

    params, given = {"w": ROWS, "b": np.ones(8)}, {"shift": 1.0}
    assert prove(function, params, 2, **given, bounds={"params": (-0.5, 1), 'params["w"]': (-9, 9)})
    proof = prove(function, params, 2, **given, bounds={"params['b']": (-1, 1), "shift": (-2, 2)})
    assert proof.verdict == "fails" and proof.inputs[1] == 2 and proof.inputs[0]["b"].dtype == np.float64
    assert not np.isfinite(function(*proof.inputs, shift=proof.values["shift"])).all()
    with pytest.raises(InputError, match="`power` names no array.*An int or a bool is static"):
        prove(function, params, 2, **given, bounds={"power": (0, 3)})


def test_a_model_is_left_as_it_was():
    nnx = need_module("flax.nnx")
    norm = nnx.BatchNorm(8, rngs=nnx.Rngs(0))
    proof = prove(
        lambda norm, x: jnp.log(norm(x) + 3), norm, ROWS, bounds={"norm.bias": (-9, 0), "x": (0, 1)}
    )
    assert proof.verdict == "fails" and proof.inputs[0] is not norm
    assert not norm.bias[...].any() and not norm.mean[...].any()


def test_a_callback_is_not_called_and_not_trusted():
    calls = []

    def function(x):
        return jax.pure_callback(lambda x: calls.append(x) or x, x, x)

    assert prove(function, ROWS, bounds={"x": (0, 1)}, seconds=1).verdict == "unknown" and not calls
