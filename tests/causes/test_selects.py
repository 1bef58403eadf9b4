"""The walks back that say what a select has to do with a NaN."""

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp = jax.numpy
TABLE = np.arange(5, dtype=np.float32)


def shields_no_gradient(finding):
    return [link.event for link in finding.chain].count("unselected") == 1 and "`where`" in finding.hint


def test_a_note_says_why_its_select_picked_a_nan():
    report = nanpass.jax.explain(lambda t, i: jnp.where(i < 5, jnp.take(t, i), 0), TABLE, np.int32([1, 7]))
    assert [(each.severity, each.message) for each in report.findings] == [
        ("note", "index 7 is outside 0..4")
    ]


def test_a_select_is_explained_in_a_loop_that_is_too_long_for_the_tape(monkeypatch):
    for module in ("tape", "search"):
        monkeypatch.setattr(f"nanpass.causes.{module}.MOST_ITERATIONS", 20)

    def total(table, indices):
        return jax.lax.scan(lambda total, i: (total + jnp.take(table, i), total), 0.0, indices)[0]

    finding = nanpass.jax.explain(total, TABLE, np.int32([1] * 50 + [8, 2])).findings[0]
    assert (finding.iterations, finding.message) == ((50,), "index 8 is outside 0..4") and finding.no_cause


@pytest.mark.parametrize("x", [np.float32(-1), np.float32([2, -1])], ids=["scalar", "vector"])
def test_a_where_is_named_whatever_the_shape(x):
    gradient = jax.grad(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum())
    assert shields_no_gradient(nanpass.jax.explain(gradient, x).findings[0])


def test_a_zero_that_no_where_gave_leaves_no_trace():
    def loss(x, weights):
        return (jnp.where(x > -5, jnp.sqrt(x), 0) * weights).sum()

    (finding,) = nanpass.jax.explain(jax.grad(loss), np.float32([2, -1]), np.float32([1, 0])).findings
    assert [link.event for link in finding.chain] == ["result"] and "where" not in finding.hint


def test_a_where_is_found_through_a_fused_operator():
    torch = need_module("torch")

    def gradient(x):
        return torch.autograd.grad(torch.where(x > 0, x.sqrt().tanh(), 0).sum(), x)

    report = nanpass.torch.explain(gradient, torch.tensor([0.0, 2.0], requires_grad=True))
    assert shields_no_gradient(report.findings[0])
