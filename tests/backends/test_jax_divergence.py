"""The history of `nanpass.jax.checked`, and runs that blow up over many steps.

Gradient descent on `w²/2` multiplies `w` by `1 − rate` in each step, so the pace and the onset are known.
"""

import json

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.cli.run import main as nanpass_run

jax = need_module("jax")
jnp, checked = jax.numpy, nanpass.jax.checked


def loss(params, x):
    return ((0.1 * params["flat"] ** 2 + params["steep"] ** 2) * x[0]).sum() / 2


def descend(params, x, lr):
    value, gradient = jax.value_and_grad(loss)(params, x)
    return jax.tree.map(lambda it, slope: it - lr * slope, params, gradient), value


def failure(step, rate, batch=lambda _: 1.0):
    params = {"flat": jnp.ones(3), "steep": jnp.ones(3)}
    with pytest.raises(nanpass.NanCheckError) as raised:
        for at in range(2000):
            params, _ = step(params, np.full((1, 3), batch(at), np.float32), rate(at))
    return raised.value.report


def raised_rate(at):
    return 0.01 if at < 40 else 4.0


@pytest.mark.parametrize("options", [{}, {"donate_argnums": 0}, {"wait": False}])
def test_the_tensor_the_onset_the_pace_and_the_rate_are_named(options):
    report = failure(checked(descend, **options), raised_rate)
    cause = report.findings[0].cause
    assert report.step == 81  # 0.99⁴⁰ × 3⁴¹ is the first whose square overflows
    assert (cause.kind, cause.since) == ("divergence", 40)
    assert cause.message.startswith(
        "`params['steep']` has grown 3× a step since step 40, when the learning rate rose from 0.01 to 4"
    )
    assert "wider" not in str(report)


def test_a_slow_divergence_is_found_in_a_thinned_history():
    report = failure(checked(descend), lambda at: 1e-4 if at < 700 else 2.05)
    cause = report.findings[0].cause
    assert len(report.history.steps) <= 512 < report.step
    assert abs(cause.since - 700) <= 25 and "1.05× a step since about step" in cause.message


def test_one_huge_batch_after_slow_growth_is_blamed():
    report = failure(checked(descend), lambda _: 2.03, lambda at: 3e38 if at == 200 else 1.0)
    cause = report.findings[0].cause
    assert (report.step, cause.kind) == (200, "exact") and "`x`" in cause.message


def test_one_leap_is_no_divergence_and_names_its_batch():
    cause = failure(checked(descend), lambda _: 0.01, lambda at: 1e25 if at == 50 else 1.0).findings[0].cause
    assert cause.kind == "exact" and "leapt" in cause.message and "batch of step 50" in cause.hint


def test_a_saved_step_finds_the_divergence_again(tmp_path):
    report = failure(checked(descend, save=tmp_path), raised_rate)
    assert nanpass_run([str(report.saved_to), "--json", str(tmp_path / "again.json")]) == 1
    first, again = json.loads(report.to_json()), json.loads((tmp_path / "again.json").read_text())
    assert again["history"] == first["history"]
    assert again["findings"][0]["cause"]["message"] == first["findings"][0]["cause"]["message"]


def test_each_result_is_measured_whatever_its_type_size_and_sharding():
    random = np.random.default_rng(0)
    shapes = [(), (1, 1), (33,), (7, 11, 13), (40_003,), (1031, 1033)]
    with jax.enable_x64():
        arrays = [jnp.asarray(random.normal(size=shape), "float32") for shape in shapes]
        types = ("float16", "bfloat16", "float8_e4m3fn", "float64")
        arrays += [jnp.asarray(random.normal(size=(200, 201)), it) for it in types]
        arrays += [arrays[-1] * 1e200, arrays[3] * (1 - 2j), jnp.zeros(40_003).at[-1].set(-7)]
        mesh = jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
        sharded = jax.device_put(random.normal(size=(256, 300)), jax.NamedSharding(mesh, jax.P("rows")))
        for given in (arrays, [sharded]):
            step = checked(lambda given, x: ([-it for it in given], jnp.log(x)))
            step(given, 1.0)
            with pytest.raises(nanpass.NanCheckError) as raised:
                step(given, -1.0)
            sizes = {it.name: it.values for it in raised.value.report.history.series}
            assert [*sizes["result[1]"]] == [0, np.inf]
            for at, array in enumerate(given):
                parts = np.asarray(array).astype(complex)
                expected = max(abs(parts.real).max(), abs(parts.imag).max())
                assert sizes[f"result[0][{at}]"][0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("onset", [30, 30_000])
def test_a_loop_that_blows_up_names_its_iteration(onset):
    def rollout(state):
        return jax.lax.fori_loop(0, onset + 200, lambda t, x: x * jnp.where(t < onset, 1.0, 2.0), state)

    with pytest.raises(nanpass.NanCheckError) as raised:
        checked(rollout)(jnp.ones(2))
    cause = raised.value.report.findings[0].cause
    assert cause.kind == "divergence" and abs(cause.since - onset) <= 8
