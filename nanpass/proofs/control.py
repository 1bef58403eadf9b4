"""Branches that may go either way, and loops that are too long to follow or may end at any time."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, cast

import numpy as np

from nanpass.interpreter.machine import Loop
from nanpass.interpreter.values import MemRef, Tensor, Value
from nanpass.proofs.conditions import Narrowing, implied
from nanpass.proofs.formats import Format
from nanpass.proofs.hazards import Undecided
from nanpass.proofs.images import truth
from nanpass.proofs.machine import RangeMachine
from nanpass.proofs.ranges import Range, between, covers, hull, join, shrunk, spread
from nanpass.proofs.terms import Node, Term
from nanpass.proofs.values import Bounded, example_of, hazards_of, is_free
from nanpass.scalars.elements import BOOL
from nanpass.semantics.arithmetic import ADD, SUBTRACT

_MOST_ARMS = 64
_PLAIN_JOINS, _MOST_JOINS = 2, 40


class Prover(RangeMachine):
    unrolled: float = 32
    """How many iterations of a loop it follows one by one."""
    has_cut_short = False
    """Whether it has summed up a loop that it could have followed."""

    def branch(self, selector: Tensor, arm: Callable[[int], Sequence[Value]]) -> Sequence[Value]:
        term = self.term(selector)
        if not is_free(selector) or term.range.is_point:
            return self._chosen(arm(int(self.use(selector).item())))
        self.expose(selector)
        low, high = (int(end) for end in hull(term.range)[:2])
        if high - low >= _MOST_ARMS:
            raise Undecided(f"branches on a value that can be anything from {low:,} to {high:,}")
        frame, arms = self.frame, []
        for case in range(low, high + 1):
            keys = [key for key, value in frame.items() if isinstance(value, Bounded)]
            narrowed = _narrowed([frame[key] for key in keys], term, between(case, case))
            self.frame = frame | dict(zip(keys, narrowed))
            with self.speculating():
                arms.append(arm(case))
        self.frame = frame
        return self._chosen([self._joined(*values) for values in zip(*arms)])

    def _chosen(self, results: Sequence[Value]) -> Sequence[Value]:
        return [self.as_chosen(it) if isinstance(it, Bounded | np.ndarray) else it for it in results]

    def _joined(self, first: Value, *others: Value) -> Value:
        if all(other is first for other in others):
            return first
        if isinstance(first, tuple):
            return tuple(self._joined(*parts) for parts in zip(first, *cast(Sequence[tuple[Value]], others)))
        values = [_tensor(value, first) for value in (first, *others)]
        terms = [self.term(value) for value in values]
        range_, blur = join(*(term.range for term in terms)), max(term.blur for term in terms)
        return self._leaf(values, range_, blur)

    def _leaf(self, values: Sequence[Tensor], range_: Range, blur: float) -> Tensor:
        example = example_of(values[0])
        if not example.size:
            return example
        term = Term(Node(example.shape, self.format(example.dtype)), range_.map(shrunk), blur=blur)
        return Bounded(example, term, True, hazards_of(*values).union(*map(self.given_hazards, values)))

    def take_over(self, loop: Loop, carried: Sequence[Value]) -> Sequence[Value]:
        with self.loop() as next_iteration:
            for iteration in count():
                next_iteration()
                condition, *passed = loop.test(carried)
                truth_ = cast(Tensor, condition)
                is_known = not is_free(truth_) or self.term(truth_).range.is_point
                if is_known and not self.use(truth_).item():
                    return passed
                has_memory = any(isinstance(value, MemRef) for value in carried) or self.has_memory
                if not is_known or (
                    iteration >= self.unrolled and not has_memory and any(map(is_free, carried))
                ):
                    self.has_cut_short |= is_known
                    break
                carried = loop.advance(passed)
            with self.speculating():
                return self._fixed_point(loop, carried)

    def _fixed_point(self, loop: Loop, start: Sequence[Value]) -> Sequence[Value]:
        """Finds a state that covers those of all iterations from here on, and runs the last on that."""
        state, before, began = list(start), self.checkpoint(), Node((), self.format(BOOL)).serial
        for round_ in range(_MOST_JOINS):
            following, trips = self._iterate(loop, state)
            sums = [self._as_sum(*values, trips) for values in zip(start, state, following)]
            wanted = [total or value for total, value in zip(sums, following)]
            if all(self._covers(old, new, began) for old, new in zip(state, wanted)):
                break
            state = [self._widened(old, new, round_) for old, new in zip(state, wanted)]
        else:
            raise Undecided("is a loop for whose values no bounds were found")
        # What the loop makes of a state that covers all is such a state too, and tighter.
        state = [
            old if old is first else self._joined(first, new) for first, old, new in zip(start, state, wanted)
        ]
        self.roll_back(before)
        self._iterate(loop, state)
        condition, *passed = loop.test(state)
        return _narrowed(passed, self.term(cast(Tensor, condition)), truth(False, True))

    def _iterate(self, loop: Loop, state: Sequence[Value]) -> tuple[Sequence[Value], float]:
        """The next state, and how many iterations there can be, going by a counter."""
        condition, *passed = loop.test(state)
        self.expose(cast(Tensor, condition))
        passed = _narrowed(passed, self.term(cast(Tensor, condition)), truth(True, False))
        following, trips = loop.advance(passed), np.inf
        for old, new in zip(state, following):
            step = self._addend(old, new)
            if step is None or cast(Bounded, old).term.node.format.is_float or cast(Bounded, old).size != 1:
                continue
            after, format_ = cast(Bounded, new).term.range, cast(Bounded, new).term.node.format
            is_whole = after.low.min() <= format_.lowest or after.high.max() >= format_.largest  # it may wrap
            if not is_whole and (step.low.min() >= 1 or step.high.max() <= -1):
                trips = min(trips, float(after.high.max() - after.low.min()) + 1)
        return following, trips

    def _addend(self, old: Value, new: Value) -> Range | None:
        """What an iteration adds to a carried value, if that is all it does to it."""
        if not (
            isinstance(old, Bounded) and isinstance(new, Bounded) and new.term.node.applies(ADD, SUBTRACT)
        ):
            return None
        first, second = new.term.operands
        if first.is_same(old.term):
            return second.range.negated if new.term.node.applies(SUBTRACT) else second.range
        return first.range if new.term.node.applies(ADD) and second.is_same(old.term) else None

    def _as_sum(self, first: Value, old: Value, new: Value, trips: float) -> Tensor | None:
        """A running sum has no fixed point, but the number of its terms bounds it."""
        if trips == np.inf or (step := self._addend(old, new)) is None or not step.is_clean:
            return None
        start, format_ = self.term(cast(Tensor, first)), cast(Bounded, new).term.node.format
        if not start.range.is_clean or not format_.is_float:
            return None
        step = spread(step, min(trips * format_.eps, 1))  # a rounding error is at most the term
        reach = Range(np.minimum(step.low, 0) * trips, np.maximum(step.high, 0) * trips)
        slack = np.minimum(trips * format_.eps * start.range.magnitude, reach.magnitude)
        low = start.range.low + reach.low - slack * (reach.low < 0)
        total = format_.rounded(Range(low, start.range.high + reach.high + slack * (reach.high > 0)))
        return (
            self._leaf([cast(Tensor, first)], total, format_.blur * format_.is_narrow)
            if total.is_clean
            else None
        )

    def _covers(self, old: Value, new: Value, began: int) -> bool:
        if old is new:
            return True
        if isinstance(old, tuple) and isinstance(new, tuple):
            return all(self._covers(*parts, began) for parts in zip(old, new))
        if not _tensor(new, old).size:
            return True
        if not isinstance(old, Bounded) or not old.is_free or old.term.node.serial < began:
            return False  # it would carry relations from one iteration into all
        term = self.term(_tensor(new, old))
        return (
            covers(old.term.range, term.range)
            and old.term.blur >= term.blur
            and hazards_of(new) <= old.hazards
        )

    def _widened(self, old: Value, new: Value, round_: int) -> Value:
        if old is new:
            return old
        if isinstance(old, tuple) and isinstance(new, tuple):
            return tuple(self._widened(*parts, round_) for parts in zip(old, new))
        joined = self._joined(old, new)
        if round_ < _PLAIN_JOINS or not isinstance(joined, Bounded):
            return joined
        was, term = self.term(_tensor(old, old)).range, joined.term
        range_ = _leap(was, term.range, term.node.format, round_ - _PLAIN_JOINS)
        return self._leaf([joined], range_, term.blur)


def _leap(old: Range, new: Range, format_: Format, leaps: int) -> Range:
    """A bound that still moves is put further each time: first to 0, or to a power of two."""
    whole, factor = format_.whole, 2.0 ** min(2**leaps // 2, 512)

    def further(bound: Any, end: Any) -> Any:
        rounded = np.exp2(np.ceil(np.log2(np.maximum(np.abs(bound), format_.tiny))))
        leap = np.where(bound > 0, rounded * factor, 0) if format_.is_float else end
        return np.maximum(np.minimum(leap, np.where(bound > format_.largest, end, format_.largest)), bound)

    low = np.where(new.low < old.low, -further(-new.low, -whole.low), new.low)
    high = np.where(new.high > old.high, further(new.high, whole.high), new.high)
    return Range(low, high, np.where(new.least < old.least, 0, new.least), new.zero, new.flags)


def _tensor(value: Value, like: Value) -> Tensor:
    if not isinstance(value, Bounded | np.ndarray) or not isinstance(like, Bounded | np.ndarray):
        raise Undecided("chooses between memrefs, by a value that depends on the inputs")
    if value.shape != like.shape:
        raise Undecided("gives a shape that depends on the inputs")
    return value


def _narrowed(values: Sequence[Value], condition: Term, known: Range) -> list[Value]:
    """Where the one element of the condition is known. Only single elements learn from that."""
    narrowing = Narrowing(list(implied(condition, known)))

    def narrowed(value: Value) -> Value:
        if not isinstance(value, Bounded) or value.size != 1:
            return value
        if (range_ := narrowing.of(value.term)) is value.term.range:
            return value
        range_ = range_.map(lambda part: part.reshape(()))
        if (range_.low > range_.high).any() and range_.is_clean:  # it cannot be so
            return value
        hazards = value.hazards if not range_.is_clean else frozenset()
        return Bounded(value.example, value.term.within(range_), value.is_free, hazards)

    return list(map(narrowed, values))
