"""The scan of 16M clean elements, beside NumPy's test and one plain read of the bytes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import nanpass
from benchmarks.harness import Result, compare
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import FLOATS, Array

ELEMENTS = 1 << 24
# The most that the scan may cost, as a share of NumPy's test.
TARGETS = {
    "f64": 1.0,
    "f32": 1.0,
    "f16": 0.25,
    "bf16": 0.25,
    "f8E4M3FN": 0.25,
    "f8E5M2": 0.25,
    "f8E4M3FNUZ": 0.25,
}


def _numpy_test(array: Array) -> object:
    return np.isfinite(array).all()


def _plain_read(array: Array) -> object:
    """The quickest pass over the bytes that NumPy has."""
    return array.view(np.uint32).max()


def results() -> Iterator[Result]:
    numbers = np.random.default_rng(0).standard_normal(ELEMENTS, np.float32)
    for name, target in TARGETS.items():
        array, work = round_to(numbers, FLOATS[name]), f"Scan of 16M {name}"
        ours = partial(nanpass.scan, "array", array)
        yield compare(work, "`np.isfinite(x).all()`", ours, partial(_numpy_test, array), target=target)
        yield compare(work, "one plain read", ours, partial(_plain_read, array), target=2.0, rounds=31)
