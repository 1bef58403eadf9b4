"""Notices that a checked function's guard skips every update.

The checked program does not say what its guard has decided, since a second reader of the gradients would
slow it. But its history shows when the guarded results stand still. Only then is a call made once more, by a
program that has checks on what the guard tests.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nanpass.errors import NanCheckError
from nanpass.history.log import Label
from nanpass.history.series import Series
from nanpass.jax.executables import LOOPED_GUARD, Executable
from nanpass.jax.launches import Launch
from nanpass.report.carried import carried_in
from nanpass.report.report import Report
from nanpass.report.skips import MOST_SKIPS, steps_to_find_scale
from nanpass.scalars.elements import Array

# The first of the skipped steps cannot be told from the sizes.
_MOST_STILL = MOST_SKIPS - 1
# Every so many steps the sizes are looked at. As many calls in a row must be seen to skip.
_PERIOD = 8


class Skips:
    def __init__(self) -> None:
        self._sizes: deque[Array] = deque(maxlen=_MOST_STILL + 1)
        self._labels: Sequence[Label] = ()
        self._wait, self._confirmed, self._patience = _PERIOD + 1, 0, _PERIOD

    def note(self, launch: Launch, strict: Callable[[Launch], Executable]) -> Report | None:
        """Of a call that has passed. `strict` gives the program with checks at the guard."""
        measures = launch.executable.measures
        if measures.labels is not self._labels:
            if [it.name for it in measures.labels] != [it.name for it in self._labels]:
                self._sizes.clear()
            self._labels = measures.labels
        self._sizes.append(launch.sizes)
        self._wait -= 1
        if self._wait > 0:
            return None
        confirmed, self._confirmed, self._wait = self._confirmed, 0, _PERIOD
        still = self._steps_still(launch.executable)
        if still < _PERIOD or launch.leaves() is None:
            return None
        if not launch.executable.is_repeatable:  # only the interpreter can tell, which takes long
            self._wait = max(_MOST_STILL - still, 1)
            return None if still < _MOST_STILL else self._report(launch.as_if_of(strict(launch)))
        if not (again := launch.again(strict(launch))).failures:
            self._wait = 2 * _PERIOD
            return None
        if still < _MOST_STILL or confirmed + 1 < _PERIOD:
            self._confirmed, self._wait = confirmed + 1, 1
            return None
        return self._report(again)

    def _steps_still(self, executable: Executable) -> int:
        """For how many steps the guarded results have stayed as they were, or shrunk by one factor."""
        sizes = np.array(self._sizes)[:, : len(executable.measures.results)]
        with np.errstate(all="ignore"):
            ratios = np.where(sizes[1:] == sizes[:-1], 1, sizes[1:] / sizes[:-1])
            is_still = (np.abs(ratios - ratios[-1:]) < 1e-6) & (ratios <= 1) & np.isfinite(sizes[1:])
        steps = np.logical_and.accumulate(is_still[::-1]).sum(0)
        if steps.max(initial=0) < _PERIOD:
            return 0
        guarded = [
            at for at, result in enumerate(executable.measures.results) if result in executable.guarded
        ]
        # A loss scale and a count of skips go on changing.
        tensors = [at for at in guarded if self._labels[at].shape]
        return int(steps[tensors].min() if tensors else steps[guarded].max(initial=0))

    def _report(self, launch: Launch) -> Report | None:
        report = replace(launch.replay((), lambda _: False), failure=None)
        is_real = report.fails() and _has_state(launch, report, self._sizes[-2])
        self._patience = _PERIOD if is_real else 2 * self._patience
        self._wait = steps_to_find_scale(report) if is_real else self._patience
        if self._wait:
            return None
        self._wait = MOST_SKIPS - _PERIOD + 1
        remark = (
            f"{_MOST_STILL} steps in a row have made no update; the last was skipped because of this fault"
        )
        return replace(report, remarks=(*report.remarks, remark))


def of_looped_guard(report: Report) -> Report | None:
    """The report in the user's terms, if the check that failed is that of a guard in a loop."""
    if not isinstance(report.failure, NanCheckError) or report.failure.label != LOOPED_GUARD:
        return None
    remark = f"a guard has skipped {MOST_SKIPS - 1} updates in a row, and met this fault in the next"
    return replace(report, failure=None, remarks=(*report.remarks, remark))


def _has_state(launch: Launch, report: Report, before: Array) -> bool:
    """Whether a guarded result came back as an argument. Else the guard only puts a default in a result."""
    measures = launch.executable.measures
    results = [
        (Series(*label, before), size)
        for result, label, size in zip(measures.results, measures.labels, before)
        if result in launch.executable.guarded
    ]
    return report.run is not None and bool(carried_in(report.run, results))
