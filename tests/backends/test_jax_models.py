"""`nanpass.jax` on the models of Equinox and Flax NNX, against those libraries' own `jit`."""

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp, checked, explain = jax.numpy, nanpass.jax.checked, nanpass.jax.explain
X = np.array([1.0, 2.0, 3.0, 4.0], np.float32)


def report_of(function, *args):
    return pytest.raises(nanpass.NanCheckError, function, *args).value.report


def test_an_equinox_model_trains_as_under_filter_jit(compilations):
    eqx = need_module("equinox")

    def step(model, x, key):
        loss, gradient = eqx.filter_value_and_grad(lambda model: (model(x, key=key) ** 2).sum())(model)
        return eqx.apply_updates(model, jax.tree.map(lambda g: -0.1 * g, gradient)), loss

    key = jax.random.key(0)
    ours = theirs = eqx.nn.Sequential([eqx.nn.MLP(4, 4, 8, 1, key=key), eqx.nn.Dropout(0.25)])
    our_step, their_step = checked(step), eqx.filter_jit(step)
    compilations.clear()
    for _ in range(3):
        (ours, _), (theirs, _) = our_step(ours, X, key), their_step(theirs, X, key)
    assert len(compilations) == 2
    assert eqx.tree_equal(ours, theirs, rtol=1e-6, typematch=True)
    bad = eqx.tree_at(lambda model: model.layers[0].layers[1].bias, ours, jnp.array(X * np.nan))
    for report in (report_of(our_step, bad, X, key), explain(step, bad, X, key)):
        assert "model.layers[0].layers[1].bias" in report.findings[0].message


def nnx_training():
    nnx, optax = need_module("flax.nnx"), need_module("optax")

    class Net(nnx.Module):
        def __init__(self, rngs):
            self.up, self.down = nnx.Linear(4, 4, rngs=rngs), nnx.Linear(4, 4, rngs=rngs)
            self.down.kernel = self.up.kernel
            self.norm, self.drop = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)

        def __call__(self, x):
            return self.down(self.drop(self.norm(self.up(x))))

    def step(model, optimizer, x):
        loss, gradient = nnx.value_and_grad(lambda model: jnp.sqrt((model(x) ** 2).sum()))(model)
        optimizer.update(model, gradient)
        return loss

    model = Net(nnx.Rngs(0))
    return nnx, step, model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)


def state_of(nnx, *objects):
    leaves = jax.tree.leaves(nnx.state(objects))
    return [np.array(jax.random.key_data(x) if "key" in str(x.dtype) else x) for x in leaves]


def test_an_nnx_model_is_updated_as_by_nnx_jit(compilations):
    batch, runs = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32), []
    for wrap in (checked, need_module("flax.nnx").jit):
        nnx, step, model, optimizer = nnx_training()
        step = wrap(step)
        losses = [step(model, optimizer, x=batch)]
        compilations.clear()
        losses += [step(model, optimizer, x=batch) for _ in range(2)]
        assert wrap is not checked or not compilations
        assert model.down.kernel is model.up.kernel
        runs.append([*losses, model.up.kernel[...], model.norm.var[...], optimizer.step[...]])
    for ours, theirs in zip(*runs, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_a_nan_that_only_reaches_an_nnx_model_is_an_error_and_leaves_it_as_it_was():
    nnx, step, model, optimizer = nnx_training()
    before, zeros = state_of(nnx, model, optimizer), np.zeros((8, 4), np.float32)
    for report in (report_of(checked(step), model, optimizer, zeros), explain(step, model, optimizer, zeros)):
        assert report.outputs == (0,)
        assert "reaches `model." in report.findings[0].chain[-1].message
    np.testing.assert_equal(state_of(nnx, model, optimizer), before)


def test_attributes_that_a_step_sets_on_an_nnx_model_stay():
    nnx, _, model, _ = nnx_training()

    def step(model, x):
        model.eval()
        model.up.seen = nnx.Intermediate(x.sum())
        del model.down

    step = checked(step)
    step(model, X)
    assert (model.drop.deterministic, model.up.seen.get_value(), hasattr(model, "down")) == (
        True,
        10,
        False,
    )
