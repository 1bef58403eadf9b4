"""Finds the iterations in which one run of a compiled loop went bad.

The loop is run a stretch at a time. A stretch is bisected if a carried value gains a kind of bad element in
it, or a check fails for the first time.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from nanpass.compiled.flat_program import FEW_ITERATIONS
from nanpass.errors import UnsupportedError
from nanpass.history.series import magnitude
from nanpass.scalars.closeness import are_alike, epsilon
from nanpass.scalars.elements import Array, can_be_bad, is_float
from nanpass.scalars.scan import all_finite, bad_kinds

_MOST_FAULTS, _MOST_WITH_CHECKS = 6, 32
# Of a larger state, fewer copies are kept.
_LARGE_BYTES, _MOST_FAULTS_IF_LARGE, _MOST_LEAD_IF_LARGE = 64 << 20, 2, 4
_MOST_NUDGED = 4096
_LEAST_GROWN, _LEAST_SAMPLES, _MOST_SAMPLES = 1e3, 2, 200
_MOST_STEPS, _MOST_ITERATIONS = 1 << 30, 1 << 40

State = Sequence[Array]
# Given a state and the most iterations to run: the state after them, and how many they were.
Advance = Callable[[State, int], tuple[State, int]]
# An array's position in the state, and an index.
Element = tuple[int, tuple[int, ...]]


class LoopSearch:
    """A state goes by the number of iterations that are done."""

    def __init__(
        self,
        advance: Advance,
        first: State,
        *,
        statuses: Collection[int],
        sought: Collection[Element],
        expected: int | None,
        lead: int,
    ) -> None:
        """`statuses` are the positions of the checks' own values. `expected` is the trip count, if known.

        An iteration in which a `sought` element turns bad is a fault too. The states of `lead` iterations
        before each fault, and before the end, are quick to reach afterwards.
        """
        self._advance, self._statuses, self._sought, self._expected = advance, statuses, sought, expected
        self.is_large = is_large = sum(array.nbytes for array in first) > _LARGE_BYTES
        self._most_faults = _MOST_FAULTS_IF_LARGE if is_large else _MOST_FAULTS
        self.lead = min(lead, _MOST_LEAD_IF_LARGE) if is_large else lead
        self._states, self._kept, self._seen = {0: first}, {0}, self._signs(first)
        self.total = _MOST_ITERATIONS
        """Until the loop has been seen to end."""
        self.faults: list[int] = []
        while (fault := self._next_fault(self.faults[-1] + 1 if self.faults else 0)) is not None:
            self.faults.append(fault)
            self._kept |= {self._reach(max(fault - self.lead, 0)), fault, fault + 1}
        if self.total == _MOST_ITERATIONS:
            raise UnsupportedError("a loop does not end")
        self._forget(self.total, self.total)

    def state(self, count: int) -> State:
        return self._states[self._reach(count)]

    def states_of_growth(self) -> dict[int, State]:
        """If a value has been growing up to the first fault: states before that, ever further apart."""
        end = next(iter(self.faults), self.total)
        if end <= self.lead + 1:
            return {}
        pairs = zip(self.state(end - self.lead), self.state(end))
        sizes = ((magnitude(early), magnitude(late)) for early, late in pairs if can_be_bad(late.dtype))
        if not any(max(early, _LEAST_GROWN) < late < np.inf for early, late in sizes):
            return {}
        state, done, states = self._states[0], 0, {}
        room = min(max(_LARGE_BYTES // sum(array.nbytes for array in state), _LEAST_SAMPLES), _MOST_SAMPLES)
        for age in np.unique(np.geomspace(self.lead + 1, end - 1, room).round().astype(int))[::-1].tolist():
            state, done = self._advance(state, end - age - done)[0], end - age
            states[done] = state
        return states

    def is_chaotic(self) -> bool:
        """Whether the loop makes much of a change in the last bit, before its first fault."""
        end = min(next(iter(self.faults), self.total), _MOST_NUDGED)
        if end <= FEW_ITERATIONS:
            return False
        state, _ = self._advance(self._states[0], 1)  # the first is often 0
        nudged = [
            np.asarray(it * (1 + epsilon(it.dtype)), it.dtype) if is_float(it.dtype) else it for it in state
        ]
        return not all(map(are_alike, *(self._advance(it, end - 1)[0] for it in (state, nudged))))

    def _next_fault(self, low: int) -> int | None:
        """The first iteration from `low` on whose state shows something new."""
        step = 1
        while low < self.total:
            high = self._reach(low + min(step, _MOST_STEPS))
            if self._is_news(high):
                while high - low > 1:
                    middle = self._reach((low + high) // 2)
                    low, high = (low, middle) if self._is_news(middle) else (middle, high)
                    self._forget(low, high)
                self._seen |= self._signs(self._states[high])
                return low
            low, step = (
                high,
                max(FEW_ITERATIONS, high // 2 if self._expected is None else self._expected // 8),
            )
            if self._expected is not None and low < self._expected - self.lead:
                step = min(step, self._expected - self.lead - low)
            self._forget(low, low)
        return None

    def _reach(self, count: int) -> int:
        """Computes the state at `count`, or at the end of the loop if that comes first, and says which."""
        count = min(count, self.total)
        start = max(known for known in self._states if known <= count)
        if start < count:
            state, steps = self._advance(self._states[start], count - start)
            if start + steps < count:
                self.total = count = start + steps
            self._states[count] = state
        return count

    def _forget(self, low: int, high: int) -> None:
        """Keeps one state from which the iterations just before `low` can be reached, and the later ones."""
        base = max((count for count in self._states if count <= low - self.lead), default=0)
        kept = self._kept | {self.total}
        self._states = {at: state for at, state in self._states.items() if base <= at <= high or at in kept}

    def _is_news(self, count: int) -> bool:
        news = {at for at, _ in self._signs(self._states[count]) - self._seen}
        # A replay must come to each check that has failed, or it would blame the compiler.
        most = self._most_faults if news.isdisjoint((None, *self._statuses)) else _MOST_WITH_CHECKS
        return bool(news) and len(self.faults) < most

    def _signs(self, state: State) -> set[tuple[int | None, object]]:
        """Each value with each kind of bad element that it holds, or with each check that has failed.

        None stands with each sought element that is bad.
        """
        bad = (it for it in self._sought if not all_finite(np.asarray(state[it[0]][it[1]])))
        signs: set[tuple[int | None, object]] = {(None, it) for it in bad}
        for at, array in enumerate(state):
            if can_be_bad(array.dtype):
                signs.update((at, kind) for kind in bad_kinds(array))
            elif at in self._statuses and array.dtype != bool:  # that is the loop's condition
                signs.update((at, (check, int(array.flat[check]))) for check in np.flatnonzero(array))
        return signs
