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
    optimizer = optax.apply_if_finite(optax.adam(0.01), 1000)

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


def test_a_scaler_may_take_long_to_find_its_scale():
    def narrow(w, x):
        return (w.astype("float16") * x.astype("float16")).astype("float32").sum()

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
