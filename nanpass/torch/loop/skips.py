"""Counts the updates in a row that a `GradScaler`, or a guard of the user's own, has skipped.

A guard tests a value for NaN or inf, reads the answer out, and then drops the value:

    if not torch.isfinite(loss):
        continue

Its round ends with the call, or where the next forward pass begins. If it would be the last skip, the
value is traced as the answer is read out, while its origin is still recorded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from nanpass.report.report import Report
from nanpass.report.skips import MOST_SKIPS, steps_to_find_scale
from nanpass.torch import internals
from nanpass.torch.operators import Operator, leaves
from nanpass.torch.record.calls import Call
from nanpass.torch.record.memory import Buffer
from nanpass.torch.record.recorder import CallRecorder
from nanpass.torch.record.scans import Magnitudes
from nanpass.torch.record.stacks import Stack

_MOST_TESTS = 4096


@dataclass
class Streak:
    count: int = 0
    limit: int = MOST_SKIPS
    report: Report | None = None
    """On the fault that is about to cause the last skip."""
    site: object = None
    """Of a guard: where it was read out."""

    @property
    def is_last(self) -> bool:
        """Whether one more skip would be an error."""
        return self.count + 1 >= self.limit

    def reset(self) -> None:
        self.count, self.limit, self.report = 0, MOST_SKIPS, None

    def add(self, skipper: str) -> Report | None:
        """Gives the report, if the run has now failed."""
        self.count, report, self.report = self.count + 1, self.report, None
        if self.count < self.limit:
            return None
        wait = self.count if report is None else steps_to_find_scale(report)
        self.limit = self.count + (wait or MOST_SKIPS)
        if report is None or wait:
            return None
        remark = f"{skipper} has skipped {self.count:,} updates in a row, the last because of this fault"
        return replace(report, remarks=(*report.remarks, remark))


class _Test(NamedTuple):
    call: int
    """Its position in the recording."""
    buffer: Buffer
    tensor: Any
    """Only where it may be traced."""


class Guards:
    """Follows the tests of one run of a recorder."""

    def __init__(
        self, streak: Streak, recorder: CallRecorder, trace: Callable[[Sequence[Any]], Report | None]
    ) -> None:
        """`trace` gives the report on some tensors."""
        self._streak, self._recorder, self._trace = streak, recorder, trace
        self.restart()
        self._end_round()

    def restart(self) -> None:
        """With the recording."""
        self._tests: list[_Test] = []
        self._magnitudes = Magnitudes()

    def _end_round(self) -> None:
        self.is_in_round = self._has_fired = self._goes_on = False
        self._dropped: set[Buffer] = set()

    @internals.unobserved
    def note_test(self, tensor: Any) -> None:
        if len(self._tests) >= _MOST_TESTS:
            self.restart()
        if (view := self._recorder.buffers.part(tensor)) is not None and self._magnitudes.add(tensor):
            held = tensor.detach() if self._streak.is_last else None
            self._tests.append(_Test(len(self._recorder.calls), view.buffer, held))

    def note_readout(self, tensor: Any, stack: Stack) -> None:
        """It waits for the device anyway."""
        if self._tests and not tensor.is_floating_point():
            self._decide(tensor, stack)

    @internals.unobserved
    def _decide(self, answer: Any, stack: Stack) -> None:
        bad = [test for test, size in zip(self._tests, self._magnitudes.read()) if size == np.inf]
        self.restart()
        view, site = self._recorder.buffers.part(answer), stack.frames[:1]
        if bad and view is not None and _only_decides(self._recorder.calls, bad, view.buffer):
            if self._streak.is_last and not self._has_fired:
                self._streak.report = self._trace([test.tensor for test in bad if test.tensor is not None])
            self.is_in_round = self._has_fired = True
            self._dropped.update(test.buffer for test in bad)
            self._streak.site = site
        elif self._streak.count and site == self._streak.site:
            self.is_in_round = True

    def ends_round(self, operator: Operator | None, args: Sequence[Any], stack: Stack) -> bool:
        """To be asked at each op of a round."""
        tensors = [it for it in leaves([*args]) if torch.is_tensor(it)]
        if stack.node is not None:
            self._goes_on = True
        elif operator is not None and not (operator.tests(args) or operator.base == "abs" or operator.unread):
            views = map(self._recorder.buffers.known_part, tensors)
            if any(view is not None and view.buffer in self._dropped for view in views):
                self._end_round()  # the value is used after all
                return False
        bases = map(internals.base_of, tensors)
        is_forward = stack.node is None and torch.is_grad_enabled()
        return is_forward and (operator is None or any(it.is_leaf and it.requires_grad for it in bases))

    def end_round(self, *, has_no_gradient: bool = False) -> Report | None:
        """Gives the report, if the run has now failed."""
        is_in_round, has_fired, goes_on = self.is_in_round, self._has_fired, self._goes_on
        self._end_round()
        if has_fired and (has_no_gradient or not goes_on):
            return self._streak.add("a guard")
        if is_in_round and not has_fired:
            self._streak.reset()
        return None

    def note_update(self) -> None:
        self._streak.reset()
        self._end_round()


def _only_decides(calls: Sequence[Call], tests: Sequence[_Test], answer: Buffer) -> bool:
    """Whether the answer comes of these tests, and nothing else has been made of their values since."""
    tested, at_test = {test.buffer for test in tests}, {test.call for test in tests}
    derived: set[Buffer] = set()
    for at in range(tests[0].call, len(calls)):
        call, reads = calls[at], {view.buffer for view in calls[at].reads()}
        if at in at_test or reads & derived:
            derived.update(view.buffer for view in call.results)
        gives_floats = any(view.layout.dtype.is_floating_point for view in call.results)
        # `isfinite` takes the magnitude.
        if reads & tested and gives_floats and not (call.operator and call.operator.base == "abs"):
            return False
    return answer in derived
