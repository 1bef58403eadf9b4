"""What it means when a bad element gives a finite one: the second table of docs/origins.md."""

from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.tables import function_of
from nanpass.origins.application import Application
from nanpass.origins.kinds import EventKind, Severity
from nanpass.origins.marks import (
    NANS,
    Event,
    Mark,
    State,
    add,
    in_state,
    marks_of,
    saturated_of,
)
from nanpass.origins.saturation import unmoved
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, can_be_bad, is_integer, mlir_name
from nanpass.scalars.scan import Bad
from nanpass.semantics.arithmetic import ABS, MAGNITUDE
from nanpass.semantics.classification import tested_by_comparison
from nanpass.semantics.roles import Role


class Endings(Application):
    def _end(self, position: int, mark: Mark, mask: Array) -> None:
        """The bad elements give finite ones."""
        role, dtype = self.role, self.result.dtype
        if role is Role.PART or (self.primitive.keeps_bad and can_be_bad(dtype)) or not mask.any():
            return
        if self.primitive.holds is not None:
            cast = Event(EventKind.CAST, self.site, mlir_name(dtype))
            add(
                self.marks,
                mark.then(cast, State.TAINTED, Severity.ERROR, poison=self.primitive.poisons),
                mask,
            )
        elif role is Role.BITCAST:
            severity = Severity.NOTE if mark.state is State.INTENDED else Severity.WARNING
            add(self.marks, mark.then(Event(EventKind.TURNS_FINITE, self.site), State.BITS, severity), mask)
        elif mark.state is State.INTENDED:
            return
        elif role is Role.REDUCE and mark.state is State.NAN_CONSTANT and position == len(self.arrays) - 1:
            return  # NaN is the identity of maxnumf and minnumf
        elif role.orders_elements and mark.state in NANS and is_integer(dtype):
            add(
                self.marks, mark.then(Event(EventKind.RANKED, self.site), State.TAINTED, Severity.ERROR), mask
            )
        elif role is Role.SORT and mark.state in NANS:
            self._rank(position, mark)
        else:
            self._absorb(position, mark, mask)

    def _rank(self, position: int, mark: Mark) -> None:
        """A NaN's rank decides where values go. That is a warning, unless it is also tested, now or later."""
        own = marks_of(self.operands[position])[mark]
        ranked = mark.then(Event(EventKind.ORDERS, self.site), State.TAINTED, Severity.WARNING)
        add(
            self.marks,
            replace(ranked, unless_tested=True),
            self._reached(position, mark.origin.untested(own)),
        )

    def _absorb(self, position: int, mark: Mark, mask: Array) -> None:
        """A note where the op tests the element, it only saturates or it is exact; else a warning."""
        tested = self._tested(position, mark)
        self._note(mark.then(Event(EventKind.TESTED, self.site), State.TESTED, Severity.NOTE), mask * tested)
        if mark.state in NANS:
            mark.origin.note_tested(mask * tested)
        mask = mask * ~tested
        if mark.state is State.INF and mask.any() and (saturated := self.saturated()) is not None:
            operand = self.operands[position]
            again = marks_of(operand)[mark] * ~np.isfinite(widen(saturated_of(operand)))
            saturates = unmoved(self.result, saturated) & (self._reached(position, again) == 0)
            self._note(
                mark.then(Event(EventKind.SATURATES, self.site), State.TESTED, Severity.NOTE),
                mask * saturates,
            )
            mask = mask * ~saturates
        if mark.at_pole:
            self._note(mark.then(Event(EventKind.LIMIT, self.site), State.TESTED, Severity.NOTE), mask)
            return
        add(
            self.marks,
            mark.then(Event(EventKind.TURNS_FINITE, self.site), State.TAINTED, Severity.WARNING),
            mask,
        )

    def _note(self, mark: Mark, mask: Array) -> None:
        if mask.any():
            self.recorder.ledger.record(Severity.NOTE, mark, int(mask.max()))
            if self.result.dtype == BOOL:  # an answer may yet pick a NaN
                add(self.marks, mark, mask)

    def _tested(self, position: int, mark: Mark) -> Array:
        """Where the op asks on purpose whether the element is bad."""
        if self.role is Role.TEST or self.primitive.predicate is None:
            return np.asarray(self.role is Role.TEST)
        producer = self.step.op.operands[position].owner
        tested = partial(
            tested_by_comparison,
            self.primitive.predicate,
            with_itself=self.arrays[0] is self.arrays[1],
            of_magnitude=isinstance(producer, Operation) and function_of(producer) in (ABS, MAGNITUDE),
        )
        kind = Bad.NAN if mark.state in NANS else Bad.INF
        with_inf = in_state(marks_of(self.operands[1 - position]), State.INTENDED)
        return np.where(with_inf, kind in tested(with_inf=True), kind in tested(with_inf=False))
