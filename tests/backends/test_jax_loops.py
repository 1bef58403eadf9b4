"""`nanpass.jax.checked` on long loops. The compiled run's own results say where it went bad."""

import json
import re

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass.cli.run import main as nanpass_run
from nanpass.compiled import replay

jax = need_module("jax")
jnp, lax, checked = jax.numpy, jax.lax, nanpass.jax.checked
START = np.array([1, 1, 20], np.float32)
# Far too few for a replay from the start.
FEW_STEPS = nanpass.Limits(max_loop_steps=200)


def run(function, *args, **options):
    """The result, and the report if there is one."""
    reports = []
    result = checked(function, on_error=reports.append, **{"limits": FEW_STEPS} | options)(*args)
    return result, next(iter(reports), None)


def first_nan(array):
    return int(np.isnan(np.asarray(array).reshape(len(array), -1)).any(1).argmax())


def lorenz(s):
    return s + 0.01 * jnp.stack([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])


def height(s, t):
    return jnp.log(s[2] - jnp.where(t > 3000, 9, 0))


def scanned(s):
    return lax.scan(lambda s, t: (lorenz(s), height(s, t)), s, jnp.arange(20_000))[1]


def counted(s):
    def step(t, carry):
        return lorenz(carry[0]), carry[1].at[t].set(height(carry[0], t))

    return lax.fori_loop(0, s[2].astype(int) * 1000, step, (s, jnp.zeros(20_000)))[1]


def until(s):
    def step(carry):
        s, t, heights = carry
        return lorenz(s), t + 1, heights.at[t].set(height(s, t))

    return lax.while_loop(lambda it: (it[1] < 20_000) & (it[0][2] < 99), step, (s, 0, jnp.zeros(20_000)))[2]


def mapped(s):
    return jax.vmap(scanned, out_axes=1)(s + jnp.arange(3.0)[:, None])


def in_a_branch(s):
    return lax.cond(s[0] > 0, scanned, lambda s: jnp.zeros(20_000), s)


@pytest.mark.parametrize("function", [scanned, counted, until, mapped, in_a_branch])
def test_a_chaotic_loop_is_explained_where_it_went_bad(function):
    heights, report = run(function, START)
    (finding,) = report.findings
    assert (finding.op, finding.iterations) == ("stablehlo.log", (first_nan(heights),))
    assert finding.iterations[0] > 3000
    assert finding.cause.kind == "exact"
    assert "only some iterations were traced" in str(report)


def test_nested_loops():
    def epochs(s):
        def epoch(s, number):
            return lax.scan(lambda s, t: (lorenz(s), height(s, 500 * number + t)), s, jnp.arange(500))

        return lax.scan(epoch, s, jnp.arange(40))[1].ravel()

    heights, report = run(epochs, START)
    assert report.findings[0].iterations == divmod(first_nan(heights), 500)


def test_a_gradient_names_the_first_iteration_whose_slope_is_infinite():
    def total(gains):
        def step(s, gain):
            return lorenz(s), jnp.sqrt(jnp.maximum(s[2] - 9, 0) * gain)

        return lax.scan(step, jnp.asarray(START), gains)[1].sum()

    gradient, report = run(jax.grad(total), np.ones(20_000, np.float32))
    assert np.isnan(gradient).sum() > 50
    assert (report.findings[0].message, report.findings[0].iterations) == (
        "`sqrt` has no finite derivative at 0",
        (first_nan(gradient),),
    )


def test_a_short_chaotic_loop_gets_no_cause_from_its_rounding():
    """The interpreter has XLA's very bits here, but a run in f64 would go elsewhere."""
    roots, report = run(
        lambda x: lax.scan(lambda x, _: (3.9 * x * (1 - x), jnp.sqrt(x - 0.0965)), x, length=190)[1], 0.31
    )
    assert (report.findings[0].iterations, report.findings[0].cause.kind) == ((first_nan(roots),), "exact")


def test_a_short_calm_loop_is_replayed_whole_and_its_cause_may_lie_far_back():
    def f(factors):
        return jnp.log(lax.scan(lambda product, x: (product * x, None), 1.0, factors)[0])

    _, report = run(f, np.where(np.arange(150) == 7, 0, 1).astype(np.float32))
    assert (report.remarks, report.findings[0].cause.op) == ((), "argument")


def test_a_cause_in_a_skipped_iteration_is_not_guessed():
    def f(factors):
        return jnp.log(lax.scan(lambda product, x: (product * x, None), 1.0, factors)[0])

    _, report = run(f, np.where(np.arange(50_000) == 7, 0, 1).astype(np.float32))
    assert (report.findings[0].cause, report.findings[0].no_cause) == (None, "it lies too far back in a loop")


def test_a_nan_that_only_an_argmax_meets():
    def f(x):
        return lax.fori_loop(0, 400_000, lambda t, n: n + jnp.sqrt(x - 2 * (t == 390_000)).argmax(), 0)

    finding = run(f, np.ones(3, np.float32))[1].findings[0]
    assert (finding.op, finding.iterations) == ("stablehlo.sqrt", (390_000,))


def test_a_harmless_nan_does_not_hide_a_later_one_in_the_same_value():
    def f(xs):
        logs = lax.scan(lambda c, x: (c, jnp.log(x)), 0, xs)[1]
        return jnp.where(jnp.arange(len(xs)) % 10 == 3, 0, logs).sum()

    xs = np.where(np.arange(30_000) % 10 == 3, -1, 1).astype(np.float32)
    assert run(f, xs)[1] is None
    xs[20_005] = -7
    finding = run(f, xs)[1].findings[0]
    assert (finding.message, finding.iterations) == ("log(-7) is NaN", (20_005,))


def test_a_nan_that_travels_along_a_grid(tmp_path, capsys):
    def step(t, grid):
        source = jnp.log(jnp.where(t == 9700, -1.0, 1.0))
        return jnp.append(source, grid[:-1])

    _, report = run(lambda grid: lax.fori_loop(0, 10_000, step, grid).sum(), np.ones(400, "f"), save=tmp_path)
    (finding,) = report.findings
    assert (finding.severity, finding.iterations, finding.chain[0].event) == ("error", (9700,), "spreads")
    assert nanpass_run([str(report.saved_to), "--max-loop-steps", "200"]) == 1
    assert "seems to spread" in capsys.readouterr().out


def test_a_growing_value():
    _, report = run(lambda x: lax.fori_loop(0, 10_000, lambda _, x: x * 1.0625, x), 1.0)
    overflows = int(np.log(float(np.finfo(np.float32).max)) / np.log(1.0625))
    assert report.findings[0].iterations == (overflows,)
    assert re.search("has grown 1.06[23]× an iteration", report.findings[0].cause.message)


def test_a_loop_prints_once(capfd):
    def f(x):
        def step(t, x):
            lax.cond(t % 4000 == 0, lambda: jax.debug.print("at {}", t, ordered=True), lambda: None)
            return x + jnp.log(6000.5 - t)

        return lax.fori_loop(0, 9000, step, x)

    assert run(f, 0.0)[1].findings[0].iterations == (6001,)
    jax.effects_barrier()
    assert capfd.readouterr().out == "at 0\nat 4000\nat 8000\n"


def test_sharded_state():
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu")[:4], ("x",)), jax.P("x"))

    def f(x):
        return lax.fori_loop(0, 5000, lambda t, y: lax.with_sharding_constraint(y + jnp.log(x - t), rows), x)

    finding = run(f, jax.device_put(np.float32([9e3, 9e3, 4000.5, 9e3]), rows))[1].findings[0]
    assert (finding.iterations, finding.index) == ((4001,), (2,))


def test_a_nan_that_only_xla_makes_in_a_late_iteration():
    def f(x, square):
        def step(t, total):
            y = jnp.where(t == 7000, x, 2 * x)
            return total + jnp.sqrt(y * y - square)

        return lax.fori_loop(0, 9000, step, jnp.zeros_like(x))

    x = np.linspace(1, 2, 16, dtype=np.float32)
    total, report = run(f, x, x * x)
    assert np.isnan(total).any(), "this processor has no FMA"
    assert (report.findings[0].op, report.findings[0].iterations) == ("stablehlo.sqrt", (7000,))
    assert "XLA" in report.findings[0].message
    # To allow it does not clear the iterations after it.
    assert run(f, x, x * x, allow="stablehlo.sqrt")[1].fails()


def test_a_replay_that_leaves_the_real_run_says_so_and_gives_no_cause(monkeypatch):
    retrace = replay.retrace
    monkeypatch.setattr(replay, "retrace", lambda it, arrays, *a, **k: retrace(it, [arrays[0] + 1], *a, **k))
    _, report = run(scanned, START)
    assert "differ from the compiled run's" in report.remarks[-1]
    assert report.fails() and not any(finding.cause for finding in report.findings)


def test_a_chaotic_loop_that_leaves_only_nans_cannot_be_confirmed():
    def last_state(s):
        return lax.fori_loop(0, 20_000, lambda t, s: lorenz(s) + 0 * height(s, t), s)

    assert "no finite result confirms" in run(last_state, START)[1].remarks[-1]
    assert len(run(scanned, START)[1].remarks) == 1


def test_to_allow_the_only_finding_afterwards_does_not_make_the_run_clean():
    assert run(scanned, START)[1].allowing(["stablehlo.log"]).fails()


def test_a_saved_step_and_the_back_end_show_the_same_iteration(tmp_path, capsys):
    heights, report = run(scanned, START, save=tmp_path)
    for flags in ([], ["--backend", "xla"]):
        assert nanpass_run([str(report.saved_to), "--json", "-", "--max-loop-steps", "200", *flags]) == 1
        first = json.loads(capsys.readouterr().out)["findings"][0]
        assert (first["iterations"], first["message"]) == ([first_nan(heights)], report.findings[0].message)

    # Only a whole replay can show that nothing else is wrong.
    assert nanpass_run([str(report.saved_to), "--allow", "stablehlo.log", "--max-loop-steps", "200"]) == 2
    manifest = json.loads((report.saved_to / "step.json").read_text())
    manifest["loops"][0]["jumps"].reverse()
    (report.saved_to / "step.json").write_text(json.dumps(manifest))
    capsys.readouterr()
    assert nanpass_run([str(report.saved_to)]) == 2
    assert "is damaged" in capsys.readouterr().err


def test_the_back_end_rules_out_errors_after_a_late_warning(tmp_path, capsys):
    def f(x):
        return lax.fori_loop(0, 9000, lambda t, y: y + lax.rsqrt(jnp.where(t == 7000, 1e30, x) ** 2), x)

    step = run(f, 2.0, fail_on="warning", save=tmp_path)[1].saved_to
    assert nanpass_run([str(step), "--backend", "xla", "--json", "-", "--max-loop-steps", "200"]) == 0
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert (finding["severity"], finding["iterations"], finding["cause"]["kind"]) == (
        "warning",
        [7000],
        "exact",
    )


def test_a_limit_is_named_as_python_sets_it():
    with pytest.raises(nanpass.LimitError, match=r"limits=nanpass.Limits\(max_loop_steps="):
        nanpass.jax.explain(scanned, START, limits=FEW_STEPS)
    assert nanpass.jax.explain(lambda x, limits: x * limits, 2.0, limits=3).outputs[0] == 6


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_checkpoint_does_not_make_two_findings_of_one_fault(in_loop):
    def loss(w, wrap):
        layer = wrap(lambda x, w: (jnp.log(x * w) ** 2, None))
        return (lax.scan(layer, w[0], w) if in_loop else layer(w[0], w[1]))[0].sum()

    w = np.float32([[2, 3], [2, -3], [2, 3]])
    plain, recomputed = (
        nanpass.jax.explain(jax.value_and_grad(lambda w: loss(w, wrap)), w).findings  # noqa: B023
        for wrap in (lambda f: f, jax.checkpoint)
    )
    assert [(f.severity, f.message) for f in recomputed] == [(f.severity, f.message) for f in plain]
    assert len(plain) == 1
