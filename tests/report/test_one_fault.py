"""One fault is one error, and a report can be read where a test has failed."""

import json
import pickle

import numpy as np
import pytest
from support import need_module

import nanpass

jax = need_module("jax")
jnp, f32, explain = jax.numpy, np.float32, nanpass.jax.explain


def two_uses(x):
    size = x - 1
    first = jnp.log(size)
    second = 1 / size
    return first, second


def line_of(finding):
    return finding.source_places[0].line


def test_errors_that_share_a_cause_are_one():
    report = explain(two_uses, f32([1, 2]))
    (error,) = report.findings
    assert [it.op for it in (error, *error.folded)] == ["stablehlo.log", "stablehlo.divide"]
    assert "1 more op fails by the same fault" in str(report) and str(report).endswith("1 error")
    assert "1 / 0" in report.render(verbose=True) and "1 / 0" in report.to_html()
    (stored,) = json.loads(report.to_json())["findings"]
    assert [it["op"] for it in stored["folded"]] == ["stablehlo.divide"]
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_errors_with_causes_of_their_own_stay_apart():
    def two_faults(x, y):
        first = jnp.log(x - 1)
        return first, 1 / (y - 2)

    assert [it.folded for it in explain(two_faults, f32([1]), f32([2])).findings] == [(), ()]


def test_a_bad_cast_is_not_hidden_behind_an_error_with_its_cause():
    def log_and_bin(x):
        first = jnp.log(x)
        return first, (1 / x).astype(int)

    assert [it.chain[0].event for it in explain(log_and_bin, f32([0])).findings] == ["result", "cast"]


def test_one_line_in_several_layers_is_one_error():
    def layers(x):
        results = []
        for at in range(3):
            with jax.named_scope(f"layer_{at}"):
                results.append(jnp.log(x[at] - (at + 1)))
        return results

    (error,) = explain(layers, f32([1, 2, 3])).findings
    assert [it.scope for it in (error, *error.folded)] == ["layer_0", "layer_1", "layer_2"]


def test_to_accept_an_error_does_not_accept_those_folded_into_it():
    report = explain(two_uses, f32([1, 2])).allowing(["stablehlo.log"])
    assert report.fails()
    assert [(it.op, it.severity) for it in report.findings] == [
        ("stablehlo.divide", "error"),
        ("stablehlo.log", "note"),
    ]


@pytest.mark.parametrize("mark", [lambda x: jnp.where(x > 0, x, jnp.nan), lambda x: x.at[0].set(jnp.nan)])
def test_a_nan_that_marks_a_gap_leads_to_the_op_that_mixes_it_in(mark):
    def mean_return(x):
        marked = mark(x) * 2
        return marked.mean() + 1

    (error,) = explain(mean_return, f32([-1, 2, 3])).findings
    link = error.chain[0]
    assert (link.event, line_of(link)) == ("mixed", mean_return.__code__.co_firstlineno + 2)


def test_an_inf_is_not_said_to_reach_an_element_that_ends_as_nan():
    def total(x, y):
        large = jnp.exp(x)
        return large + jnp.sqrt(y)

    report = explain(total, f32([100]), f32([-1]))
    assert np.isnan(report.outputs[0][0])
    assert {it.chain[-1].value for it in report.findings} == {"nan"} and "inf reaches" not in str(report)


def test_an_inf_arrives_with_the_sign_that_it_has_by_then():
    (error,) = explain(lambda x: -jnp.log(x), f32([0])).findings
    assert error.value == "-inf" and error.chain[-1].message.startswith("+inf reaches")


def test_raise_if_failed():
    explain(jnp.log, f32([1])).raise_if_failed()
    report = explain(two_uses, f32([1, 2]))
    with pytest.raises(nanpass.NanCheckError, match=r"log\(0\) is -inf") as raised:
        report.raise_if_failed()
    assert raised.value.report is report


def test_a_warning_is_raised_only_when_that_is_asked_for():
    report = explain(lambda x: x / jnp.exp(x), f32([100]))
    report.raise_if_failed()
    with pytest.raises(nanpass.NanCheckError):
        report.raise_if_failed("warning")


def test_reprs_are_one_short_line():
    report = explain(two_uses, np.ones(1000, f32))
    for text in (repr(report), repr(report.findings[0])):
        assert "log(0) is -inf" in text and "\n" not in text and len(text) < 200
