"""Growths that are planted in made-up series, at a known step."""

import numpy as np
import pytest

from nanpass.history.log import Label, Log
from nanpass.history.onsets import growth_of, leading
from nanpass.history.series import Kind

HEALTHY = {
    "flat": lambda t: np.full(len(t), 0.5),
    "falling": lambda t: 3 / np.sqrt(1 + t),
    "rising from its start": lambda t: 1.01 - np.exp(-t / 20),
    "rising slowly": lambda t: 0.2 * np.sqrt(1 + t / 10),
}


def logged(**columns):
    log, keys = Log(), tuple(columns)
    for step, row in enumerate(zip(*columns.values())):
        log.add(step, keys, np.array(row))
    return log.history(lambda name: Label(name, Kind.GRADIENT if "grad" in name else Kind.PARAMETER, (4,)))


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("factor", [1.02, 1.2, 3])
@pytest.mark.parametrize("before", HEALTHY)
def test_the_onset_is_found(before, factor, noise):
    random = np.random.default_rng(0)
    for onset in random.integers(100, 1500, 4):
        span = round(np.log(1e18) / np.log(factor))
        t = np.arange(onset + span)
        values = HEALTHY[before](t) * factor ** np.maximum(t - onset, 0) * random.lognormal(0, noise, len(t))
        history = logged(w=values)
        growth = growth_of(history, history.series[0])
        assert abs(growth.since - onset) <= max(3, 0.06 * span)
        assert growth.is_exponential and growth.leap is None
        assert growth.doublings / growth.span == pytest.approx(np.log2(factor), rel=0.1)


def test_noise_is_no_growth():
    history = logged(w=np.random.default_rng(0).lognormal(0, 0.15, 3000))
    assert growth_of(history, history.series[0]) is None


def test_a_running_sum_is_not_exponential():
    history = logged(w=np.arange(1.0, 3000))
    assert not growth_of(history, history.series[0]).is_exponential


def test_one_rise_is_a_leap():
    history = logged(w=[1.0] * 50 + [1e9, 1.1e9, 1.2e9])
    growth = growth_of(history, history.series[0])
    assert growth.steps[growth.leap] == 49


@pytest.mark.parametrize("start", [0, 100])
def test_a_tensor_that_drifts_does_not_lead_one_that_blows_up(start):
    t = np.arange(600)
    history = logged(drifts=1e-3 * (1 + np.maximum(t - start, 0)), grows=1.2 ** np.maximum(t - 104, 0))
    first, *_ = leading([growth_of(history, series) for series in history.series])
    assert first.series.name == "grows" and abs(first.since - 104) <= 8


def test_the_earliest_leads_and_a_parameter_goes_before_a_gradient():
    t = np.arange(300)
    early, late = (1.3 ** np.maximum(t - onset, 0) for onset in (150, 220))
    history = logged(late=late**3, grad=early, early=early)
    growths = leading([growth_of(history, series) for series in history.series])
    assert [growth.series.name for growth in growths] == ["early", "grad", "late"]
