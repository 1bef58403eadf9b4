"""`nanpass.jax.checked` in a loop: its options, and callbacks."""

import gc
import json
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, need_module

import nanpass
from nanpass import NanCheckError
from nanpass.cli.run import main as nanpass_run

jax = need_module("jax")
jnp, io_callback = jax.numpy, need_module("jax.experimental").io_callback
checked, explain = nanpass.jax.checked, nanpass.jax.explain
X = np.array([1.0, 2.0, 3.0, 4.0], np.float32)
LIKE_X = jax.ShapeDtypeStruct(X.shape, X.dtype)
MASK = np.array([0, -np.inf, 0, 0], np.float32)


def report_of(function, *args):
    with pytest.raises(NanCheckError) as caught:
        function(*args)
    return caught.value.report


def assert_same_when_run_again(folder, report, capsys):
    def essence(text):
        return [
            (f["severity"], f["op"], f["message"], f["scope"], f["index"])
            for f in json.loads(text)["findings"]
        ]

    capsys.readouterr()
    assert nanpass_run([str(folder), "--json", "-"]) == 1
    assert essence(capsys.readouterr().out) == essence(report.to_json())


def sgd(w, batch):
    loss, gradient = jax.value_and_grad(lambda w: ((batch["x"] * w) ** 2).mean())(w)
    return {"w": w - 0.1 * gradient, "loss": loss}


@pytest.mark.parametrize("inf", [np.inf, -np.inf])
def test_an_inf_in_a_batch_is_an_error_and_the_loop_can_go_on(inf, tmp_path, capsys):
    reports = []
    step = checked(sgd, on_error=reports.append, save=tmp_path)
    losses = [step(1.0, {"x": x})["loss"] for x in (X, np.float32([1, 2, inf, 4]), X)]
    assert losses == [7.5, np.inf, 7.5]
    (report,) = reports
    assert "batch['x']" in report.findings[0].message
    assert report.findings[0].chain[-1].message.endswith("reaches result['loss']")
    assert_same_when_run_again(report.saved_to, report, capsys)


def test_allow_and_fail_on():
    def f(x):
        with jax.named_scope("norm"):
            return jax.lax.rsqrt(x * x)

    checked(f)(X * 1e20)
    assert report_of(checked(f, fail_on="warning"), X * 1e20).findings[0].severity == "warning"
    checked(f, fail_on="warning", allow=["norm"])(X * 1e20)


def test_without_waiting_a_call_reads_the_checks_of_the_one_before():
    step, batch = checked(lambda batch: jnp.log(batch["x"]), wait=False), {"x": X.copy()}
    step(batch)
    batch["x"][2] = -7
    assert np.isnan(step(batch)[2])
    batch["x"][2] = 1  # as a loader that refills its buffer does
    assert report_of(step, batch).findings[0].message == "log(-7) is NaN"
    step.wait()
    step({"x": -X})
    assert report_of(step.wait).findings[0].message == "log(-1) is NaN"
    step.wait()


def test_a_last_step_that_is_never_read_warns():
    step = checked(jnp.log, wait=False)
    step(-X)
    with pytest.warns(RuntimeWarning, match="wait"):
        del step
        gc.collect()


def test_arguments_that_are_gone_by_then_still_give_an_error():
    step, x = checked(jnp.log, wait=False), jnp.array(-X)
    step(x)
    x.delete()
    assert "donated or deleted" in report_of(step.wait).findings[0].message


@pytest.mark.parametrize("option", [jax.debug_nans, jax.debug_infs, jax.disable_jit])
def test_under_jaxs_own_debugging_options(option):
    with option(True):
        np.testing.assert_allclose(checked(jnp.log)(X), np.log(X), rtol=1e-6)
        assert report_of(checked(jnp.log), X - 2).findings[0].op == "stablehlo.log"
        assert explain(jnp.log, X - 2).fails()


def test_a_numpy_integer_says_which_argument_is_static():
    for position in (np.int64(1), [np.int32(1)]):
        assert checked(lambda x, n: x[:n], static_argnums=position)(X, 2).shape == (2,)


def test_strings_and_functions_are_static():
    step = checked(lambda x, config: (config["act"](x), config))
    for act in (jnp.sin, jax.nn.relu):
        y, config = step(X, {"act": act, "name": "a"})
        assert config == {"act": act, "name": "a"}
        np.testing.assert_array_equal(y, act(X))


def test_a_private_name_that_jax_drops_breaks_nothing():
    script = """
import jax.extend, jax._src.config as config, jax._src.core as core
import jax._src.interpreters.mlir as mlir
names = [(config, "trace_context"), (core, "trace_state_clean"), (mlir, "refine_polymorphic_shapes")]
kept = [(module, name, module.__dict__.pop(name)) for module, name in names]
import nanpass.jax
for module, name, value in kept:  # JAX itself needs them
    setattr(module, name, value)
f = nanpass.jax.checked(lambda x: x * jax.numpy.ones(1))
assert f(1).dtype == "float32"
with jax.enable_x64():
    assert f(jax.numpy.int32(1)).dtype == f(1).dtype == "float64"
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_a_pure_callback_is_called_and_its_answer_is_saved(tmp_path, capsys):
    def f(x):
        return jnp.exp(jax.pure_callback(lambda v: v * 30, LIKE_X, x).astype(jnp.bfloat16))

    for report in (explain(f, X), report_of(checked(f), X)):
        assert report.findings[0].message.startswith("exp(90) overflows")
        report.save(tmp_path)
        assert_same_when_run_again(tmp_path, report, capsys)


def test_a_callback_can_be_the_origin():
    report = report_of(checked(lambda x: jax.pure_callback(lambda v: v * np.nan, LIKE_X, x)), X)
    assert report.findings[0].message == "a Python callback gives NaN"


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("wait", [False, True])
def test_a_callback_with_side_effects_never_runs_twice(ordered, wait):
    draws, logged = [], []

    def draw():
        draws.append(None)
        return X - len(draws)

    def f(mask):
        io_callback(logged.append, None, mask, ordered=ordered)
        return jnp.sqrt(io_callback(draw, LIKE_X, ordered=ordered)) + mask

    reports = []
    step = checked(f, wait=wait, on_error=reports.append)
    step(0 * X)
    step(MASK)
    step.wait()
    reports.append(explain(f, MASK))
    jax.effects_barrier()
    assert (len(draws), len(logged)) == (3, 3)
    assert [report.findings[0].message for report in reports] == ["sqrt(-1) is NaN", "sqrt(-2) is NaN"]


@pytest.mark.parametrize("first", [MASK, 0 * X])
def test_a_mask_does_not_make_a_print_run_twice(first, capfd):
    step = checked(lambda mask: (jax.debug.print("step"), X + mask)[1])
    for mask in (first, MASK, MASK):
        step(mask)
    jax.effects_barrier()
    assert capfd.readouterr().out == "step\n" * 3


def test_an_ode_solve_has_a_callback_that_runs_only_when_it_gives_up(tmp_path, capsys):
    diffrax = need_module("diffrax")

    def solve(y):
        term = diffrax.ODETerm(lambda t, y, args: -jnp.sqrt(y))
        steps = diffrax.PIDController(rtol=1e-3, atol=1e-3)
        return diffrax.diffeqsolve(
            term, diffrax.Heun(), 0, 1, 0.1, y, stepsize_controller=steps, max_steps=32
        ).ys

    report = explain(solve, X)
    assert not report.fails("warning")
    np.testing.assert_allclose(report.outputs[0], jax.jit(solve)(X), rtol=1e-4)
    report = explain(solve, -X)
    assert (report.findings[0].op, report.outputs) == ("stablehlo.sqrt", None)
    report.save(tmp_path)
    assert_same_when_run_again(tmp_path, report, capsys)
    with pytest.raises(Exception, match=r"(?s)maximum number of solver steps.*sqrt\(-1\)"):
        checked(solve)(-X)
