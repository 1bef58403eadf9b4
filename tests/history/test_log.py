"""The log of a run's sizes, and its form as JSON."""

import json

import ml_dtypes
import numpy as np
import pytest

from nanpass.history.document import from_document, to_document
from nanpass.history.log import Label, Log
from nanpass.history.series import Kind, magnitude

inf, nan = np.inf, np.nan


def as_state(name):
    return Label(name, Kind.STATE)


def test_a_long_run_keeps_few_steps_and_all_of_the_latest():
    log = Log()
    for step in range(100_000):
        log.add(step, ("w",), np.array([step + 0.5]))
    history = log.history(as_state)
    steps = history.steps
    assert len(steps) <= 512 and steps[0] == 0 and [*steps[-40:]] == [*range(99_960, 100_000)]
    assert (np.diff(steps) <= np.maximum(1, 0.1 * (steps[-1] - steps[:-1]))).all()
    assert (history.series[0].values == steps + 0.5).all()


def test_a_step_may_come_in_parts_or_lack_a_series():
    log = Log()
    log.add(0, ("a",), np.array([1.0]))
    log.add(0, ("b", "nameless"), np.array([2.0, 9.0]))
    log.add(1, ("b",), np.array([3.0]))
    log.add(1, ("b",), np.array([inf]))
    log.add(2, ("a",), np.array([5.0]))
    history = log.history(lambda name: None if name == "nameless" else as_state(name), 1)
    assert {it["name"]: it["values"] for it in to_document(history)["series"]} == {
        "a": [1, None],
        "b": [2, "bad"],
    }


def document(**changes):
    series = {"name": "w", "kind": "parameter", "shape": [2], "values": [0.5, None, "bad"]}
    return {"steps": changes.pop("steps", [0, 4, 5]), "series": [series | changes]}


def test_a_document_is_read_back_whole():
    history = from_document(document())
    np.testing.assert_array_equal(history.series[0].values, [0.5, nan, inf])
    assert json.loads(json.dumps(to_document(history), allow_nan=False)) == document()


def test_a_kind_of_a_later_release_is_passed_over():
    assert from_document(document(kind="activation")).series == ()


@pytest.mark.parametrize(
    "changes",
    [
        {"steps": [5, 4, 0]},
        {"steps": [0, 4, 10**30]},
        {"steps": [0, 4]},
        {"shape": ["2"]},
        {"name": None},
        *({"values": [1, 2, value]} for value in (-1, nan, "1", [1], 10**400)),
    ],
)
def test_a_damaged_document_is_refused(changes):
    with pytest.raises(ValueError):
        from_document(document(**changes))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32([1, -3]), 3),
        (np.array([2, -448], ml_dtypes.float8_e4m3fn), 448),
        (np.array([1, nan], ml_dtypes.bfloat16), inf),
        (np.complex64([1 - 4j, 3]), 4),
        (np.zeros((0, 2)), 0),
    ],
)
def test_magnitudes(array, expected):
    assert magnitude(array) == expected
