"""What one primitive does to the bad elements that enter it, and which new ones it makes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.endings import Endings
from nanpass.origins.history import Element
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.marks import (
    BAD,
    INFS,
    NANS,
    Event,
    Mark,
    Marks,
    State,
    add,
    in_state,
    marks_of,
    tracked,
    union,
)
from nanpass.origins.poison import broken_promises
from nanpass.origins.reach import carried
from nanpass.origins.saturation import next_saturated
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, can_be_bad
from nanpass.semantics.arithmetic import DIVIDE, MULTIPLY
from nanpass.semantics.roles import Role

# Where a gradient of 0 may meet the bad element of a branch that was not selected.
PRODUCTS = (MULTIPLY, DIVIDE)


class Propagation(Endings):
    """Works out the marks on one result of one primitive."""

    def value(self) -> Tensor:
        incoming = [carried(self.primitive, self.operands, self.result, at) for at in range(len(self.arrays))]
        for position, marks in enumerate(incoming):
            for mark, mask in marks.items():
                if self.role is Role.SORT and position and self.operands[position] is self.operands[0]:
                    if mark.state in NANS:  # a key that is itself sorted; its elements also move, below
                        self._rank(position, mark)
                elif mark.state not in BAD:
                    self._pass_finite(position, mark, mask)
                elif self.role is Role.SELECT and mark.state is State.NAN_CONSTANT:
                    self._pick(mark, mask, incoming[0])
                elif self.role is Role.SELECT or (self.role is Role.SORT and position == 0):
                    add(self.marks, mark, mask)
                elif self.role is Role.SORT or self.finite:
                    self._end(position, mark, mask)
                else:
                    self._pass_bad(position, mark, mask, incoming)
        inf = self._originate() if not self.finite else None
        if not self.finite and self.role.is_elementwise and self.recorder.history.follows_select(self.arrays):
            self.marks = {self._with_unused_branch(mark, mask): mask for mark, mask in self.marks.items()}
        if self.primitive.holds is not None:
            self._originate_out_of_range(self.primitive.holds)
        if self.step.assumes:
            self._poison(incoming)
        return tracked(self.result, self.marks, next_saturated(self.result, self.marks, inf, self.saturated))

    def _pass_finite(self, position: int, mark: Mark, mask: Array) -> None:
        if mark.state is State.TESTED:
            # Only an answer can pick a NaN; what the answer selects is clean.
            chooses = self.role is Role.SELECT and position == 0 and self.result.dtype != BOOL
            if chooses or can_be_bad(self.result.dtype):
                return
        elif mark.state is State.BITS and self.role is Role.BITCAST and mark.before is not None:
            add(self.marks, mark.before, mask * self.bad)
            mask = mask * ~self.bad
        add(self.marks, mark, mask)

    def _pick(self, constant: Mark, mask: Array, condition: Marks) -> None:
        """A select picks a NaN constant. The origin is what its condition saw, or else the select."""
        self.recorder.ledger.withdraw_note(constant.origin)
        for mark, saw in condition.items():
            add(
                self.marks,
                mark.then(Event(EventKind.PICKS_NAN, self.site), State.NAN, Severity.ERROR),
                saw * (mask != 0),
            )

    def _pass_bad(self, position: int, mark: Mark, mask: Array, incoming: list[Marks]) -> None:
        """Bad elements enter an op whose result has bad elements too, though not always the same ones.

        `mask` says which result elements the marked ones entered. Where the result is finite, they end here.
        Where it is bad they go on: a NaN as a NaN, and an inf either as an inf or, with one more step in its
        chain, as the NaN that it became.

            x / y    x = [inf, inf, 1  ]    x's mark goes on as an inf at 0, and as a NaN at 1
                     y = [2,   inf, inf]    y's mark goes on as a NaN at 1, and ends at 2
            result       [inf, NaN, 0  ]
        """
        is_nan = mark.state in NANS
        if not self.primitive.keeps_bad:
            survives = self.nan if self.primitive.picks and is_nan else self.bad
            self._end(position, mark, mask * ~survives)
            mask = mask * survives
        if is_nan:
            mark = mark if self.role.keeps_value else mark.as_nan()
            add(self.marks, mark, mask * self.bad if self.role is Role.OPAQUE else mask)
        elif self.primitive.picks:
            self._pass_picked_inf(position, mark)
        else:
            self._pass_inf(mark, mask, incoming)

    def _pass_picked_inf(self, position: int, mark: Mark) -> None:
        """An inf goes on only if the inf that was picked has its sign: max(-inf, +inf) owes -inf nothing."""
        own = marks_of(self.operands[position])[mark]
        positive = widen(self.arrays[position]).real > 0
        up, down = (self._reached(position, own * side) for side in (positive, ~positive))
        add(self.marks, mark, np.where(widen(self.result).real > 0, up, down) * (self.bad & ~self.nan))

    def _pass_inf(self, mark: Mark, mask: Array, incoming: list[Marks]) -> None:
        """The op is the origin of a NaN that it makes of an intended inf, unless that is misused data."""
        add(self.marks, mark, mask * (self.bad & ~self.nan))
        if self.nan.any() and (mark.state is State.INF or (mark.is_misused and mark.origin.is_data)):
            # Beside another NaN the inf is not the cause. It goes on only while it would be bad by itself.
            beside_nan = union(in_state(marks, *NANS) for marks in incoming)
            as_nan = mark.then(Event(EventKind.BECOMES_NAN, self.site), State.NAN, Severity.ERROR)
            add(self.marks, as_nan, mask * (self.nan & ~beside_nan))
            if self.primitive.keeps_bad:
                add(self.marks, mark, mask * beside_nan)

    def _with_unused_branch(self, mark: Mark, mask: Array) -> Mark:
        """Adds the `where` to the chain, if this NaN is what its gradient of 0 has been multiplied into."""
        is_product = self.primitive.function in PRODUCTS
        if (
            mark.state is not State.NAN
            or not is_product
            or any(e.kind is EventKind.UNSELECTED for e in mark.chain)
        ):
            return mark
        index = (0,) * (self.result.ndim - mask.ndim) + Element.numbered(mask, int(np.argmax(mask))).at
        factors = self.operands[: 1 if self.primitive.function is DIVIDE else 2]
        # A select that a bad element has steered, as in the derivative of relu(NaN), was no guard against it.
        clean = (x for x in factors if not Element.under(in_state(marks_of(x), State.TAINTED), index).value)
        selects = (self.recorder.history.zeroing_select(Element.under(peek(x), index)) for x in clean)
        if (select := next(filter(None, selects), None)) is None:
            return mark
        return replace(mark, chain=(*mark.chain, Event(EventKind.UNSELECTED, select)))

    def _originate(self) -> Array:
        """Makes this op the origin of the bad elements that no operand explains. Gives the new infs."""
        explained = in_state(self.marks, *BAD)
        if explained.all() or not (new := self.bad > explained).any():
            return np.asarray(False)
        for mark, mask in self.recorder.bad_floats(
            self.site, self.primitive, self.operands, self.result, new
        ).items():
            if mark.state is State.INF:
                add(self.marks, replace(mark, at_pole=True), mask * self._at_pole)
                mask = mask * ~self._at_pole
            add(self.marks, mark, mask)
        return np.asarray(new & ~self.nan)

    @cached_property
    def _at_pole(self) -> Array:
        function = self.primitive.function
        if function is None or function.poles is None or not self.role.is_elementwise:
            return np.asarray(False)
        return np.asarray(function.poles(*(widen(compact(array)) for array in self.arrays)))

    def _originate_out_of_range(self, holds: Callable[[Array], Array]) -> None:
        source = compact(self.arrays[0])
        lost = ~np.asarray(holds(source))
        if lost.any() and (lost := lost & ~in_state(marks_of(self.operands[0]), *BAD)).any():
            origin = self.recorder.origin(
                self.site, Fault.OUT_OF_RANGE, self.primitive, self.operands, self.result, lost
            )
            poisons = self.primitive.poisons
            add(
                self.marks,
                Mark(origin, State.TAINTED, Severity.ERROR if poisons else Severity.WARNING, poisons),
                origin.mask,
            )

    def _poison(self, incoming: list[Marks]) -> None:
        for flag, met in broken_promises(self.step.assumes, self.primitive, self.arrays, self.result):
            states = NANS if flag is Fault.BROKEN_NNAN else INFS
            for mark, mask in [item for marks in (*incoming, self.marks) for item in marks.items()]:
                if mark.state in states:
                    event = Event(EventKind.FASTMATH, self.site, flag)
                    add(self.marks, mark.then(event, State.TAINTED, Severity.ERROR, poison=True), mask * met)
