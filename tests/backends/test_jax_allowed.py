"""An allowed finding is replayed once at most, and hides no other."""

import numpy as np
import pytest
from support import need_module

import nanpass
from nanpass import NanCheckError

jax = need_module("jax")
jnp, lax, checked = jax.numpy, jax.lax, nanpass.jax.checked
X = np.float32([1, 2, 3, 4])
KEEP = np.array([True, False, True, True])


def by_design(function, *args):
    with jax.named_scope("metric"):
        return function(*args)


def empty_mean(x):
    return by_design(lambda: x.mean(where=x > 50))


def failing(function, *args):
    with pytest.raises(NanCheckError) as caught:
        function(*args)
    return [finding.op for finding in caught.value.report.findings if finding.severity == "error"]


def in_a_long_loop(x, y):
    def step(total, t):
        return total, empty_mean(x + t % 2) + jnp.sqrt(jnp.where(t == 7000, y[0], 1))

    return lax.scan(step, 0, jnp.arange(9000))[1]


# Each has a NaN or an inf by design, and another fault if `y` is negative.
PROGRAMS = {
    "another result": lambda x, y: (empty_mean(x), jnp.sqrt(y)),
    "its operand": lambda x, y: by_design(jnp.divide, jnp.sqrt(y), x - x),
    "the same element": lambda x, y: empty_mean(x) + jnp.sqrt(y),
    "the same array": lambda x, y: jnp.append(jnp.sqrt(y), empty_mean(x)),
    "later": lambda x, y: jnp.sqrt(jnp.append(y, empty_mean(x))),
    "a sum of both": lambda x, y: (jnp.append(jnp.sqrt(y), empty_mean(x)) ** 2).sum(),
    "a select": lambda x, y: jnp.where(KEEP, empty_mean(x), jnp.sqrt(y - 9 * KEEP)),
    "a NaN that is picked": lambda x, y: by_design(jnp.where, KEEP, jnp.sqrt(y), np.nan),
    "a NaN constant": lambda x, y: jnp.append(jnp.sqrt(y), by_design(lambda: jnp.full(2, np.nan))),
    "the same function": lambda x, y: (by_design(jax.jit(jnp.sqrt), -x), jax.jit(jnp.sqrt)(y)),
    "beside a mask": lambda x, y: jnp.where(KEEP, jnp.sqrt(y), -jnp.inf) + empty_mean(x),
    "a branch": lambda x, y: lax.cond(x[0] > 0, lambda: empty_mean(x) * jnp.sqrt(y), lambda: x),
    "a long loop": in_a_long_loop,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_free_once_seen_and_another_fault_is_found(name, replays):
    step = checked(PROGRAMS[name], allow="metric", limits=nanpass.Limits(max_loop_steps=200))
    step(X, X)
    assert replays
    replays.clear()
    assert not np.isfinite(jax.tree.leaves(step(X + 1, X))[0]).all()
    assert not replays
    assert failing(step, X, -X) == ["stablehlo.sqrt"]


def test_a_fault_late_in_the_first_call_is_found_too():
    step = checked(in_a_long_loop, allow="metric", limits=nanpass.Limits(max_loop_steps=200))
    assert failing(step, X, -X) == ["stablehlo.sqrt"]


def test_with_donation_and_a_print(capfd):
    def f(w, y):
        jax.debug.print("step")
        return w + 1, in_a_long_loop(X, y)

    step, w = checked(f, allow="metric", donate_argnums=0), jnp.zeros(2)
    for _ in range(3):
        w, _ = step(w, X)
    assert w.tolist() == [3, 3]
    assert failing(step, w, -X) == ["stablehlo.sqrt"]
    jax.effects_barrier()
    assert capfd.readouterr().out == "step\n" * 4


def with_metrics(x, y):
    roots = jnp.sqrt(y)
    return roots[0], {"mean_return": empty_mean(x), "roots": roots}


@pytest.mark.parametrize("pattern", ["result[1]", "result[1]['mean_return']", 'result[1]["mean_return"]'])
def test_a_result_that_is_allowed_is_never_replayed(pattern, replays):
    step = checked(with_metrics, allow=pattern)
    step(X, X)
    assert not replays
    assert failing(step, X, -X) == ["stablehlo.sqrt"]


def test_a_report_allows_a_finding_only_if_all_the_results_that_it_reaches_are():
    report = nanpass.jax.explain(with_metrics, X, -X)
    left = [
        [finding.op for finding in report.allowing(patterns).findings if not finding.allowed]
        for patterns in (["result[1]"], ["result[0]"], ["result[0]", "result[1]"], ["result[1]['mean']"])
    ]
    both = ["stablehlo.sqrt", "stablehlo.divide"]
    assert left == [both[:1], both, [], both]
