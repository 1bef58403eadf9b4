"""`nanpass.jax.checked` against a `jax.jit` that donates, and its `.lower` and `.eval_shape`."""

import gc
import pickle

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass import NanCheckError
from nanpass.cli.run import main as nanpass_run

jax = need_module("jax")
jnp, checked = jax.numpy, nanpass.jax.checked
donation = need_module("nanpass.jax.donation")


@pytest.fixture(autouse=True)
def long_journal(monkeypatch):
    """A journal otherwise ends by the clock."""
    monkeypatch.setattr(donation, "_TIMES_THE_COPY", 1e9)


def update(state, x):
    key, draw = jax.random.split(state["key"])
    w = 0.9 * state["w"] + jnp.log(x) * jax.random.normal(draw, (8,))
    return {"w": w, "key": key, "steps": state["steps"] + 1, "rate": state["rate"] * 0.5}, w.sum()


def start():
    return {"w": jnp.ones(8), "key": jax.random.key(0), "steps": jnp.int32(0), "rate": jnp.asarray(1.0)}


def failure(function, *args, **kwargs):
    with pytest.raises(NanCheckError) as caught:
        function(*args, **kwargs)
    return caught.value


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert (jax.typeof(a), a.sharding, a.committed) == (jax.typeof(b), b.sharding, b.committed)
        assert (a == b).all()


@pytest.mark.parametrize("most_calls", [1, 4, 100])
def test_a_loop_goes_on_as_if_the_bad_batches_had_not_come(most_calls, monkeypatch):
    monkeypatch.setattr(donation, "_MOST_CALLS", most_calls)
    step, plain = checked(update, donate_argnums=0), jax.jit(update, donate_argnums=0)
    state, wanted, batch = start(), start(), np.zeros((), np.float32)
    for number in range(24):
        batch[...] = (
            -1 if number in (0, 9, 10, 23) else number + 1
        )  # as a loader that refills its buffer does
        if number == 15:
            state["w"], wanted["w"] = state["w"] * 2, wanted["w"] * 2
        old = state["w"]
        if batch < 0:
            error = failure(step, state, batch)
            assert (error.report.step, error.report.remarks) == (number, ())
            assert error.report.findings[0].message == "log(-1) is NaN"
            state, _ = error.arguments
        else:
            (state, _), (wanted, _) = step(state, batch), jax.block_until_ready(plain(wanted, batch))
        assert old.is_deleted()
        assert_same(state, wanted)


def test_no_array_is_kept_on_the_device_and_the_copies_are_bounded(monkeypatch):
    monkeypatch.setattr(donation, "_MOST_BYTES", 3 * 4 * 777)
    step, w = checked(lambda w, frozen, x: w + frozen * x, donate_argnums=0), jnp.ones(777)
    frozen = jnp.ones(777)
    for number in range(20):
        w = step(w, frozen, jnp.full(777, float(number)))
    gc.collect()
    assert sum(array.shape == (777,) for array in jax.live_arrays()) == 2
    copies = [it for it in gc.get_objects() if type(it) is donation.HostCopy and it.nbytes == 4 * 777]
    assert len(copies) <= 3 + 4
    assert (failure(step, w, frozen, jnp.full(777, np.nan)).arguments[0] == 191).all()


def test_an_argument_that_another_function_has_donated_since():
    first, second = (checked(lambda own, other: own + jnp.log(other), donate_argnums=0) for _ in range(2))
    a, b = jnp.full(3, 2.0), jnp.full(3, 3.0)
    for _ in range(5):
        a = first(a, b)
        b = second(b, a)
    wanted = np.array(a)
    np.testing.assert_array_equal(failure(first, a, -b).arguments[0], wanted)


def test_side_effects_do_not_happen_again():
    seen = []

    def f(w, x):
        jax.debug.callback(lambda it: seen.append(float(it)), w, ordered=True)
        return w + jnp.sqrt(x)

    step, w = checked(f, donate_argnames="w"), jnp.float32(0)
    for _ in range(3):
        w = step(w=w, x=4.0)
    assert failure(step, w=w, x=-1.0).keyword_arguments == {"w": 6, "x": -1}
    jax.effects_barrier()
    assert seen == [0, 2, 4, 6]


def test_calls_that_do_not_come_out_the_same_again_are_owned_up_to():
    draws = iter(range(100))

    def f(w, x):
        w += jax.pure_callback(lambda _: np.float32(next(draws)), w, w)
        return w * jnp.sqrt(x), 2 * w

    step, w = checked(f, donate_argnums=0), jnp.float32(0)
    for _ in range(3):
        w, _ = step(w, 1.0)
    error = failure(step, w, -1.0)
    assert "did not come out the same" in error.report.remarks[0] and "not exact" in error.__notes__[0]
    assert error.report.findings[0].cause is None


def test_without_waiting_the_arguments_are_those_of_the_call_that_failed():
    step, w = checked(lambda w, x: w + jnp.sqrt(x), donate_argnums=0, wait=False), jnp.zeros(2)
    for x in (1.0, 4.0, 9.0, -1.0):
        w = step(w, x)
    error = failure(step, w, 1.0)
    assert (error.report.step, error.arguments[0].tolist()) == (3, [6, 6])
    assert error.report.findings[0].message == "sqrt(-1) is NaN"
    assert step(error.arguments[0], 1.0).tolist() == [7, 7]
    step.wait()


def test_a_step_that_stands_is_donated_by_the_next():
    reports = []
    step = checked(lambda w, x: w + jnp.sqrt(x), donate_argnums=0, on_error=reports.append)
    w = step(jnp.zeros(2), np.float32([1, -1]))
    step(w, np.float32([1, 1]))
    assert w.is_deleted()
    assert [report.outputs[0][0] for report in reports] == [1, 2]


def test_a_saved_step_runs_on_xla_again(tmp_path, capsys):
    step, w = checked(lambda w, x: w + jnp.sqrt(x), donate_argnums=0, save=tmp_path), jnp.zeros(2)
    saved = failure(step, step(w, 4.0), -1.0).report.saved_to
    assert np.load(saved / "inputs.npz")["arg0"].tolist() == [2, 2]
    assert nanpass_run([str(saved), "--backend", "xla"]) == 1
    assert "sqrt(-1) is NaN" in capsys.readouterr().out


def test_sharded_state_comes_back_sharded():
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:4], ("x",)), jax.P("x"))
    step, w = checked(lambda w, x: w + jnp.sqrt(x), donate_argnums=0), jax.device_put(np.zeros(8, "f"), rows)
    for _ in range(3):
        w = step(w, 4.0)
    assert_same(failure(step, w, -1.0).arguments[0], jax.device_put(np.full(8, 6, "f"), rows))


def test_a_donated_model_keeps_all_its_arrays():
    nnx = need_module("flax.nnx")

    def train(model, x):
        model.kernel[...] += jnp.sqrt(x)

    step, model = checked(train, donate_argnums=0), nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    model.kernel[...] = jnp.zeros((2, 2))
    old = model.kernel.get_value()
    step(model, 4.0), step(model, 4.0)
    failure(step, model, -1.0)
    assert old.is_deleted()
    assert model(jnp.ones(2)).tolist() == [8, 8]


def test_the_arguments_are_there_without_donation_too_but_not_in_a_pickle():
    x = jnp.array(-1.0)
    error = failure(checked(lambda x, how: how(x)), x, lambda x: jnp.log(x))
    assert error.arguments[0] is x and callable(error.arguments[1])
    assert pickle.loads(pickle.dumps(error)).arguments is None


def test_lowering_and_shapes_are_as_jits():
    def f(state, n, x):
        return {"w": state["w"][:n] + jnp.log(x), "all": state["w"] + 1}

    options = {"static_argnums": 1, "donate_argnums": 0}
    ours, theirs = checked(f, **options), jax.jit(f, **options)
    args = {"w": jax.ShapeDtypeStruct((4,), np.float32)}, 2, np.float32(1)
    assert ours.eval_shape(*args) == theirs.eval_shape(*args)
    compiled, plain = ours.lower(*args).compile(), theirs.lower(*args).compile()
    for name in ("in_tree", "out_tree", "out_info", "input_shardings", "output_shardings"):
        assert getattr(compiled, name) == getattr(plain, name)
    assert (
        compiled.memory_analysis().alias_size_in_bytes == 16
        and "stablehlo.log" in ours.lower(*args).as_text()
    )

    state = {"w": compiled({"w": jnp.zeros(4)}, np.float32(1))["all"]}
    assert failure(compiled, state, np.float32(-1)).arguments[0]["w"].tolist() == [1] * 4
    with pytest.raises(TypeError, match="compiled with"):
        compiled({"w": jnp.zeros(5)}, np.float32(1))


def test_a_call_after_lowering_compiles_nothing_more(compilations):
    step, x = checked(lambda x: jnp.log(x)), np.ones(3, np.float32)
    step.lower(x).compile()
    step(x)
    assert len(compilations) == 1
