"""A fault inside one of JAX's functions is told in terms of what the user gave it."""

import numpy as np
import pytest
from diagnosis_cases import Says
from support import need_module

import nanpass

jax, nn, optax = need_module("jax"), need_module("flax.linen"), need_module("optax")
jnp, lax, f32, explain = jax.numpy, jax.lax, np.float32, nanpass.jax.explain
TIMES = np.linspace(0, 1, 30, dtype=f32)


def vectors(decompose):
    return jax.grad(lambda a: (decompose(a) ** 2 * jnp.arange(3)).sum())


def two_masks(scores, keep):
    causal = jnp.tril(jnp.ones((4, 4), bool))
    return jax.nn.softmax(jnp.where(causal & keep, scores, -jnp.inf))


def applied(layer):
    return lambda x: layer.apply(layer.init(jax.random.key(0), x), x)


def descent(gradient):
    optimizer = optax.sgd(float("nan"))
    return optimizer.update(gradient, optimizer.init(gradient))[0]


@jax.custom_vjp
def size(x):
    return jnp.abs(x)


size.defvjp(lambda x: (jnp.abs(x), x), lambda x, g: (g * x / jnp.abs(x),))


@jax.custom_jvp
def root(x):
    return jnp.sqrt(x)


@root.defjvp
def root_rule(points, tangents):
    value = root(*points)
    slope = 0.5 / value
    return value, slope * tangents[0]


EQUAL = Says("are equal, so their vectors have no derivative", "0 and 1 of the matrix", backward=True)
CASES = {
    "eigh": (vectors(lambda a: jnp.linalg.eigh(a)[1]), [np.diag(f32([1, 1, 2]))], EQUAL),
    "scipy's eigh": (vectors(lambda a: jax.scipy.linalg.eigh(a)[1]), [np.diag(f32([1, 1, 2]))], EQUAL),
    "svd": (vectors(lambda a: jnp.linalg.svd(a, full_matrices=False)[0]), [np.diag(f32([2, 2, 1]))], EQUAL),
    "inverse": (lambda a: jnp.linalg.inv(a), [f32([[1, 2], [2, 4]])], Says("singular")),
    "indefinite": (
        lambda a: jnp.linalg.cholesky(a),
        [f32([[1, 2], [2, 1]])],
        Says("not positive definite", "not rounding: its eigenvalues run from -1 to 3", "L @ L.T"),
    ),
    "lost jitter": (
        lambda t: jnp.linalg.cholesky(jnp.exp(-((t[:, None] - t) ** 2)) + 1e-9 * jnp.eye(30)),
        [TIMES],
        Says("not positive definite", "loses the 1e-9", "times the identity"),
    ),
    "two masks": (
        two_masks,
        [np.ones((4, 4), f32), np.arange(4) > 1],
        Says("every element of this row is masked", "`keep` and the mask at"),
    ),
    "masked target": (
        lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(jnp.where(x > 0, x, -jnp.inf)), y, 1).mean(),
        [f32([[1, 2], [3, 0]]), np.int32([[0], [1]])],
        Says("the target is a class that the mask has set to -inf", "`y[1, 0]` is 1"),
    ),
    "empty mean": (lambda x: x.mean(where=x > 9), [f32([1, 2])], Says("no element is selected", None)),
    "draw": (
        lambda key: jnp.sqrt(jax.random.normal(key, (8,))),
        [np.uint32([0, 0])],
        Says("sqrt(-", "a random draw came out as -", "softplus"),
    ),
    "LayerNorm": (
        applied(nn.LayerNorm(epsilon=0)),
        [np.ones((2, 4), f32)],
        Says("`LayerNorm` divides by a standard deviation of 0", hint="epsilon of 0"),
    ),
    "RMSNorm": (
        applied(nn.RMSNorm(epsilon=0)),
        [np.zeros((2, 4), f32)],
        Says("`RMSNorm` divides a vector by a length of 0", "`x` is all zeros"),
    ),
    "rate": (descent, [[f32([1, 2]), f32([3])]], Says("the learning rate", None)),
    "custom_vjp": (jax.grad(size), [f32(0)], Says("backward rule of your own `custom_vjp`", backward=True)),
    "custom_vjp under vmap": (
        jax.grad(lambda x: jax.vmap(size)(x).sum()),
        [f32([1, 0])],
        Says("your own `custom_vjp`", backward=True),
    ),
    "custom_jvp": (jax.grad(root), [f32(0)], Says("your own `custom_jvp` rule", backward=True)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_report_speaks_of_the_users_op(name):
    function, arguments, says = CASES[name]
    says.check(explain(function, *arguments))


# Each is finite at its point, and its derivative is not.
STEEP = {
    "sqrt": (lambda x: jnp.sqrt(x), 0),
    "cbrt": (lambda x: jnp.cbrt(x), 0),
    "power": (lambda x: x**0.3, 0),
    "exponent": (lambda x: jnp.power(-2.0, x), 2),
    "arccos": (lambda x: jnp.arccos(x), 1),
    "arcsin": (lambda x: jnp.arcsin(x), -1),
    "arccosh": (lambda x: jnp.arccosh(x), 1),
    "arctan2": (lambda x: jnp.arctan2(x, x), 0),
    "norm": (lambda x: jnp.linalg.norm(x), 0),
    "std": (lambda x: jnp.std(x), 3),
}
AROUND = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda x: lax.scan(lambda total, row: (total + f(row).sum(), None), 0.0, x[None])[0],
}


@pytest.mark.parametrize("around", AROUND)
@pytest.mark.parametrize("name", STEEP)
def test_every_derivative_is_marked_as_backward(name, around):
    function, point = STEEP[name]
    step = jax.value_and_grad(lambda x: AROUND[around](function)(x).sum())
    value, gradient = step(x := np.full(2, point, f32))
    assert np.isfinite(value) and not np.isfinite(gradient).all()
    errors = [it for it in explain(step, x).findings if it.severity == "error"]
    assert errors and all(it.backward for it in errors)


def test_a_factor_that_is_taken_out_of_a_loop_is_backward():
    def total(scale, rows):
        return lax.scan(lambda total, row: (total + jnp.sqrt(scale) * row, None), 0.0, rows)[0]

    Says("`sqrt` has no finite derivative at 0", backward=True).check(explain(jax.grad(total), f32(0), TIMES))


ALIKE = [lambda x: 0.5 / jnp.sqrt(x), lambda x: lax.rsqrt(1 - (x + 1) ** 2), lambda x: jnp.arange(2.0) / x]


@pytest.mark.parametrize("function", ALIKE)
def test_a_users_formula_that_looks_like_a_derivative_is_forward(function):
    report = explain(jax.value_and_grad(lambda x: function(x).sum()), np.zeros(2, f32))
    assert not report.findings[0].backward


def test_a_difference_of_a_value_with_itself_does_not_blame_the_value():
    def inverse_distances(x):
        return 1 / jnp.abs(x[:, None] - x).sum(-1)

    points = f32([[0, 0], [1, 2]])
    assert not np.isfinite(inverse_distances(points + 5)).all()
    assert "subtracted from itself" in explain(inverse_distances, points).findings[0].cause.message


@pytest.mark.parametrize("clamp", [jax.nn.relu, lambda x: jnp.maximum(x, 0)])
def test_a_relu_has_lost_no_epsilon(clamp):
    cause = explain(lambda x: jnp.log(clamp(x)), np.float16([0, 0.5, 1])).findings[0].cause
    assert (cause.kind, cause.message) == ("exact", "`x[0]` is 0")
