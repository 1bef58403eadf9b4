"""Runs of `nanpass.jax.checked` whose updates a guard skips."""

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp, checked = jax.numpy, nanpass.jax.checked


def loss(w, x):
    return (w * jnp.sqrt(x)).sum()


def by_where(w, x):
    gradient = jax.grad(loss)(w, x)
    return jnp.where(jnp.isfinite(gradient).all(), w + 0.01 * gradient, w)


def by_cond(w, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    return jax.lax.cond(jnp.isnan(value), lambda: w, lambda: w + 0.01 * gradient)


def by_bound(w, x):
    gradient = jax.grad(loss)(w, x)
    return w + jnp.where(jnp.linalg.norm(gradient) < 1e6, 0.01 * gradient, 0)


def with_callback(w, x):
    return by_where(w, jax.experimental.io_callback(lambda x: x, jax.ShapeDtypeStruct(x.shape, x.dtype), x))


def by_optax():
    optax = need_module("optax")
    optimizer = optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(9), optax.adam(0.01)), 1000)

    def step(state, x):
        updates, rest = optimizer.update(jax.grad(loss)(state[0], x), state[1])
        return optax.apply_updates(state[0], updates), rest

    return step, (jnp.ones(3), optimizer.init(jnp.ones(3)))


def by_dynamic_scale(loss=loss, scale=65536.0):
    def step(state, x):
        scaler, is_finite, _, gradient = state[1].value_and_grad(loss)(state[0], x)
        return jnp.where(is_finite, state[0] + 0.01 * gradient, state[0]), scaler

    return step, (jnp.ones(3), need_module("flax.training.dynamic_scale").DynamicScale(scale=scale))


def by_hand(step):
    return pytest.param(lambda: (step, jnp.ones(3)), id=step.__name__)


GUARDS = [*map(by_hand, (by_where, by_cond, by_bound)), by_optax, by_dynamic_scale]


def train(step, state, is_bad, steps=100, **options):
    step = checked(step, **options)
    for at in range(steps):
        state = step(state, np.full(3, -1 if is_bad(at) else 1, np.float32))
    return state


@pytest.mark.parametrize("guard", [*GUARDS, by_hand(with_callback)])
def test_at_most_25_skips_in_a_row_are_an_error_with_its_origin(guard):
    with pytest.raises(nanpass.NanCheckError) as raised:
        train(*guard(), lambda at: at >= 11)
    report = raised.value.report
    assert report.findings[0].message == "sqrt(-1) is NaN" and "skipped" in str(report)
    assert 11 + 20 <= report.step < 11 + 25


def test_a_donated_state_is_handed_back():
    with pytest.raises(nanpass.NanCheckError) as raised:
        train(by_where, jnp.ones(3), lambda _: True, donate_argnums=0)
    assert raised.value.report.step < 25 and raised.value.arguments[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("guard", GUARDS)
def test_skips_that_end_in_time_are_quiet_and_never_replayed(guard, replays):
    state = train(*guard(), lambda at: at % 20 != 0)
    assert (jax.tree.leaves(state)[0] != 1).all() and not replays


def test_a_rare_skip_compiles_nothing(compilations):
    w = jnp.ones(3)
    compilations.clear()
    train(by_where, w, lambda at: at % 7 == 0)
    assert len(compilations) == 1


def narrow(w, x):
    return (w.astype("float16") * x.astype("float16")).astype("float32").sum()


def test_a_scaler_may_take_long_to_find_its_scale():
    w, _ = train(*by_dynamic_scale(narrow, 2.0**55), lambda _: False)
    assert (w != 1).all()


def test_a_guarded_run_that_has_converged_is_quiet():
    assert train(lambda w, x: by_where(w, 0 * x), jnp.ones(3), lambda _: False).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "step",
    [
        lambda w, x: w + jnp.nan_to_num(jax.grad(loss)(w, x)),
        lambda w, x: jnp.where(jnp.log(w[0] / 2) < loss(w, x) - w.sum(), x, w),
    ],
    ids=["nan_to_num", "sampler"],
)
def test_a_nan_by_design_is_quiet(step, replays):
    assert train(step, jnp.ones(3), lambda _: True).tolist() == [1, 1, 1] and not replays


def in_loops(step, state, is_bad, shape=(100,), **options):
    """One call, with a `scan` for each axis of `shape`."""

    def scanned(state, xs):
        return (
            step(state, xs) if xs.ndim == 1 else jax.lax.scan(lambda *it: (scanned(*it), None), state, xs)[0]
        )

    xs = np.float32([[-1 if is_bad(at) else 1] * 3 for at in range(np.prod(shape))]).reshape(*shape, 3)
    return checked(scanned, **options)(state, xs), jax.jit(scanned)(state, xs)


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize(("shape", "iterations"), [((100,), (54,)), ((10, 10), (5, 4))])
def test_a_guard_in_a_loop_fails_at_the_25th_skip(guard, shape, iterations):
    with pytest.raises(nanpass.NanCheckError) as raised:
        in_loops(*guard(), lambda at: at == 3 or at >= 30, shape)
    finding = raised.value.report.findings[0]
    assert (finding.message, finding.iterations) == ("sqrt(-1) is NaN", iterations)
    assert "skipped 24 updates in a row" in str(raised.value)


@pytest.mark.parametrize("guard", GUARDS)
def test_a_loop_whose_skips_end_in_time_gives_what_jit_does(guard, replays):
    ours, theirs = map(jax.tree.leaves, in_loops(*guard(), lambda at: at % 25 != 0))
    assert all(map(np.array_equal, ours, theirs)) and not replays


def test_a_guard_may_be_on_each_device():
    mesh = jax.make_mesh((3,), ("all",), axis_types=(jax.sharding.AxisType.Auto,))
    step = jax.shard_map(by_where, mesh=mesh, in_specs=jax.P("all"), out_specs=jax.P("all"))
    assert np.array_equal(*in_loops(step, jnp.ones(3), lambda at: at % 25 != 0))
    with pytest.raises(nanpass.NanCheckError, match="skipped 24 updates"):
        in_loops(step, jnp.ones(3), lambda _: True, (30,))


def test_a_scaler_in_a_loop_may_take_long_to_find_its_scale():
    (w, _), _ = in_loops(*by_dynamic_scale(narrow, 2.0**55), lambda _: False)
    assert (w != 1).all()


def test_skips_may_be_allowed():
    assert in_loops(by_where, jnp.ones(3), lambda _: True, allow="stablehlo.sqrt")[0].tolist() == [1, 1, 1]
    assert train(by_where, jnp.ones(3), lambda _: True, allow="stablehlo.sqrt").tolist() == [1, 1, 1]


def filters(w, x):
    return jnp.where(jnp.isnan(jnp.sqrt(x[0])), w, w + x)


def samples(w, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    proposal = jnp.where(jnp.isnan(value), w, w + gradient)
    return jnp.where(jnp.log(w[0] / 2) < value - w.sum(), proposal, w)


def mends_a_scalar(w, x):
    return w + jnp.nan_to_num(jax.grad(loss)(w[0], x))


def keeps_a_metric(w, x):
    return by_where(w, jnp.ones(3)) + jnp.where(jnp.isnan(mean := jnp.sqrt(x).mean()), 0, mean)


@pytest.mark.parametrize("step", [filters, samples, mends_a_scalar, keeps_a_metric])
def test_a_loop_may_pass_over_nans_by_design(step, replays):
    assert np.array_equal(*in_loops(step, jnp.ones(3), lambda _: True)) and not replays
