"""A report on a JAX function speaks of the user's layers, indices, derivatives and `where`s."""

import inspect

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp, lax = jax.numpy, jax.lax
X = np.array([4, 0, -1], np.float32)


def first(function, *arguments):
    return nanpass.jax.explain(function, *arguments).findings[0]


def line_of(function, text):
    lines, start = inspect.getsourcelines(function)
    return f"{__file__}:{start + next(at for at, line in enumerate(lines) if text in line)}:"


def layer(x):
    with jax.named_scope("up"):
        return jnp.log(x)


def on_one_device(f):
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:1], ("d",))
    return jax.shard_map(f, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())


AROUND = {
    "nothing": lambda f: f,
    "jit": jax.jit,
    "vmap": jax.vmap,
    "checkpoint": jax.checkpoint,
    "scan": lambda f: lambda x: lax.map(f, x),
    "cond": lambda f: lambda x: lax.cond(x[0] > 0, f, jnp.sin, x),
    "shard_map": on_one_device,
    "pmap": lambda f: lambda x: jax.pmap(f)(x[None]),
}


@pytest.mark.parametrize("around", AROUND)
def test_the_scope_holds_only_the_users_names(around):
    def net(x):
        with jax.named_scope("Net"), jax.named_scope("block(2)"):
            return AROUND[around](layer)(x).sum()

    forward, backward = first(net, X), first(jax.grad(net), X)
    assert (forward.scope, forward.backward) == ("Net/block(2)/up", False)
    assert (backward.scope, backward.backward) == ("Net/block(2)/up", True)


def test_no_scope_where_the_user_gave_none():
    assert first(lambda x: jnp.einsum("i,i", x, x), X * 1e20).scope is None


@pytest.mark.parametrize(
    "function", [jnp.sqrt, lambda x: lax.rsqrt(x + 1e-30), jnp.linalg.norm, jax.checkpoint(jnp.sqrt)]
)
def test_the_slope_of_a_root_is_its_derivative_although_it_runs_forward(function):
    report = nanpass.jax.explain(jax.grad(function), 0.0)
    assert [finding.backward for finding in report.findings if finding.op == "stablehlo.divide"] == [True]


def test_a_line_is_not_taken_for_its_derivative():
    assert not first(jax.grad(lambda x: x * (0.5 / jnp.sqrt(x))), -1.0).backward
    assert not first(jax.grad(jax.checkpoint(lambda x: jnp.sin(jnp.exp(x)))), 100.0).backward


def test_a_reversed_scan_gives_the_stacked_layers_index():
    def net(weights):
        return lax.scan(lambda total, w: (total + jnp.maximum(jnp.log(w), -9), None), 0.0, weights)[0]

    report = nanpass.jax.explain(jax.grad(net), np.float32([1, 0, 1, 1, 1]))
    assert (report.findings[0].iterations, report.findings[0].stack_indices) == ((3,), (1,))
    assert "in loop iteration 3 (index 1 of the stacked arrays)" in str(report)
    assert first(lambda x: lax.map(jnp.log, x), X).stack_indices == (1,)


def test_a_constant_stands_where_the_element_is_first_read():
    def f(x):
        mask = -jnp.inf
        harmless = jnp.exp(jnp.where(x > 0, x, mask))
        return harmless + jnp.where(x > 0, x, mask).sum()

    assert first(f, X).locations[0].startswith(line_of(f, "return"))


@pytest.mark.parametrize("branch", [jnp.sqrt, jnp.log, lambda x: 2 * jnp.exp(1 / x)])
def test_a_where_that_lets_a_nan_into_the_gradient_is_shown(branch):
    def f(x):
        unsafe = branch(x)
        return jnp.where(x > 0, unsafe, 0).sum()

    finding = first(jax.grad(f), X)
    (step,) = (link for link in finding.chain if link.event == "unselected")
    assert step.locations[0].startswith(line_of(f, "jnp.where"))
    assert "unused branch" in finding.hint


def test_a_where_that_took_the_branch_is_not_blamed():
    def f(x, weights):
        return jnp.where(x > -9, weights * jnp.log(x), 0).sum()

    assert "`where`" not in str(nanpass.jax.explain(jax.grad(f), X, 0 * X))
    relu_of_nan = jax.grad(lambda x: jax.nn.relu(jnp.sqrt(x)).sum())
    assert "`where`" not in str(nanpass.jax.explain(relu_of_nan, X[2:]))


TABLE = np.ones((4, 2), np.float32)
PICKS = {
    "index 7321 is outside 0..3": (lambda i: jnp.take(TABLE, i, axis=0), np.array([[1, 2], [7321, 0]])),
    "index -9 is outside -4..3": (lambda i: jnp.take(TABLE, i, axis=0), np.array([-4, -9])),
    "index 2 is outside 0..1": (
        lambda i: jnp.take_along_axis(TABLE, i[:, None], 1).sum(),
        np.array([0, 1, 2, 1]),
    ),
    "index 5 is outside 0..1": (lambda i: jnp.asarray(TABLE).at[i, i + 2].get(mode="fill"), np.array([3])),
    "index 9 is outside 1..4": (lambda i: jnp.where((i > 0) & (i < 5), 1.0, jnp.nan), np.array([1, 9])),
    "index 8 is outside 0..3": (
        lambda i: jax.vmap(lambda each: jnp.take(TABLE, each, axis=0))(i)[2],
        np.array([7, 1, 8]),
    ),
    "the matrix is not positive definite": (jnp.linalg.cholesky, np.stack([np.eye(2), -np.eye(2)])),
    "a select picks NaN because -1 < 0": (lambda x: jnp.where(x >= 0, x, jnp.nan), X),
    "a select picks NaN because 0 < 2 and 0 > -0.5": (
        lambda x: jnp.where((x < 2) & ~(x < -0.5), jnp.nan, x),
        X,
    ),
    "this call gives NaN because -2 < 0": (lambda a: jax.scipy.stats.beta.logpdf(0.5, a, 1.0), -2.0),
    "there are too few elements for this variance": (lambda x: jnp.std(x, ddof=1), X[:1]),
    "this call gives NaN because 4 > 3": (lambda x: jnp.select([x < -5, x > 3], [x, jnp.nan], x), X),
    "a select picks a NaN constant": (lambda keep: jnp.where(keep, 1.0, jnp.nan), np.array([False])),
}


@pytest.mark.parametrize("words", PICKS)
def test_a_picked_nan_is_explained_by_the_condition(words):
    assert first(*PICKS[words]).message == words


SOLVERS = {
    "solve": lambda a: jnp.linalg.solve(a, jnp.ones((2, 3, 1))),
    "inv": jnp.linalg.inv,
    "triangular": lambda a: jax.scipy.linalg.solve_triangular(a, jnp.ones((2, 3, 1))),
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_singular_matrix_is_called_so(solver):
    matrices = np.stack([np.eye(3), np.diag([2, 0, 1])]).astype(np.float32)
    assert first(SOLVERS[solver], matrices).message == "the matrix is singular: pivot 1 is 0"


def test_a_regular_matrix_whose_solution_overflows_is_not_called_singular():
    matrices = np.float32([np.diag([1e-30, 1]), np.diag([1, 0])])
    finding = first(lambda a: jnp.linalg.solve(a, jnp.full((2, 2, 1), 1e30))[0], matrices)
    assert finding.severity == "error" and "singular" not in finding.message


def test_a_truth_value_after_the_first_true_one_is_not_used():
    def f(x):
        return jnp.select([x < -0.5, jnp.log(x) > 0], [x, 2 * x])

    assert not nanpass.jax.explain(f, X).fails("warning")
    assert nanpass.jax.explain(f, X / 4).fails("warning")
    assert not nanpass.jax.explain(lambda x: (jnp.log(x) > 0).any(), X).fails("warning")
    assert nanpass.jax.explain(lambda x: (jnp.log(x) > 9).any(), X).fails("warning")
