"""What one primitive does to the bad elements that enter it: the two tables of docs/origins.md."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.values import Value, compact, peek
from nanpass.ir.ops import op_name
from nanpass.origins.findings import Severity
from nanpass.origins.flow import carried, reached
from nanpass.origins.marks import (
    BAD,
    Event,
    Mark,
    Marks,
    State,
    add,
    in_state,
    marks_of,
    tracked,
    twin_of,
    union,
)
from nanpass.origins.poison import broken_promises
from nanpass.origins.saturation import next_twin, unmoved
from nanpass.origins.sites import Site
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, can_be_bad, is_integer, mlir_name
from nanpass.scalars.scan import all_finite

if TYPE_CHECKING:
    from nanpass.origins.tracer import Tracer

_NANS = (State.NAN, State.UNPICKED)
_KEEPS_CONSTANTS = (Role.CAST, Role.BITCAST, Role.SORT)


class Passage:
    """Works out the marks on one result of one primitive."""

    def __init__(
        self,
        tracer: "Tracer",
        primitive: Primitive,
        operands: Sequence[Value],
        result: Array,
        twin: Callable[[], Array | None],
    ) -> None:
        self.tracer, self.primitive, self.role = tracer, primitive, primitive.role
        self.operands, self.arrays = operands, [peek(operand) for operand in operands]
        self.result, self.finite, self.twin = result, all_finite(result), twin
        self.marks: Marks = {}

    @cached_property
    def site(self) -> Site:
        return Site.running(self.tracer)

    @cached_property
    def bad(self) -> Array:
        return np.asarray(False if self.finite else ~np.isfinite(widen(compact(self.result))))

    @cached_property
    def nan(self) -> Array:
        return np.asarray(False if self.finite else np.isnan(widen(compact(self.result))))

    def value(self) -> Value:
        incoming = [carried(self.primitive, self.operands, self.result, at) for at in range(len(self.arrays))]
        for position, marks in enumerate(incoming):
            for mark, mask in marks.items():
                if mark.state not in BAD:
                    self._pass_finite(position, mark, mask)
                elif self.role is Role.SELECT and mark.state is State.UNPICKED:
                    self._pick(mark, mask, incoming[0])
                elif self.role is Role.SELECT or (self.role is Role.SORT and position == 0):
                    add(self.marks, mark, mask)
                elif self.role is Role.SORT or self.finite:
                    self._end(position, mark, mask)
                else:
                    self._pass_bad(position, mark, mask, incoming)
        inf = self._bear() if not self.finite else None
        if self.primitive.holds is not None:
            self._bear_out_of_range(self.primitive.holds)
        if self.tracer.step.assumes:
            self._poison(incoming)
        return tracked(self.result, self.marks, next_twin(self.result, self.marks, inf, self.twin))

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
        """A select picks a NaN constant. What its condition saw is the origin; failing that, `_bear` is."""
        self.tracer.ledger.withdraw_note(constant.birth)
        for mark, saw in condition.items():
            add(self.marks, mark.then(Event("picks", self.site), State.NAN, "error"), saw * (mask != 0))

    def _pass_bad(self, position: int, mark: Mark, mask: Array, incoming: list[Marks]) -> None:
        keeps, picks = self._keeps, Role.PICK in (self.role, self.primitive.combiner)
        if not keeps:
            survives = self.nan if picks and mark.state in _NANS else self.bad
            self._end(position, mark, mask * ~survives)
            mask = mask * survives
        if mark.state in _NANS:
            mark = mark if self.role in _KEEPS_CONSTANTS else mark.as_nan()
            add(self.marks, mark, mask * self.bad if self.role is Role.OPAQUE else mask)
            return
        inf = self.bad & ~self.nan
        if picks:
            own = marks_of(self.operands[position])[mark]
            positive = widen(self.arrays[position]).real > 0
            up, down = (self._reached(position, own * side) for side in (positive, ~positive))
            add(self.marks, mark, np.where(widen(self.result).real > 0, up, down) * inf)
            return
        add(self.marks, mark, mask * inf)
        if mark.state is State.INF and self.nan.any():
            # Beside another NaN the inf is not the cause. It goes on only while it would be bad by itself.
            eclipsed = union(in_state(marks, *_NANS) for marks in incoming)
            add(
                self.marks,
                mark.then(Event("nan", self.site), State.NAN, "error"),
                mask * (self.nan & ~eclipsed),
            )
            if keeps:
                add(self.marks, mark, mask * eclipsed)

    @property
    def _keeps(self) -> bool:
        """Whether a bad element that really enters a float result always leaves it bad."""
        if self.role is Role.OPAQUE:
            return not self.primitive.swallows
        return (
            self.role in (Role.EXACT, Role.KEEPING, Role.CONTRACT) or self.primitive.combiner is Role.KEEPING
        )

    def _end(self, position: int, mark: Mark, mask: Array) -> None:
        """The bad elements give finite ones."""
        role, dtype = self.role, self.result.dtype
        if role is Role.PART or (self._keeps and can_be_bad(dtype)) or not mask.any():
            return
        if self.primitive.holds is not None:
            cast = Event("cast", self.site, mlir_name(dtype))
            add(self.marks, mark.then(cast, State.TAINTED, "error", poison=self.primitive.poisons), mask)
        elif role is Role.BITCAST:
            severity: Severity = "note" if mark.state is State.INTENDED else "warning"
            add(self.marks, mark.then(Event("finite", self.site), State.BITS, severity), mask)
        elif mark.state is State.INTENDED:
            return
        elif role is Role.REDUCE and mark.state is State.UNPICKED and position == len(self.arrays) - 1:
            return  # NaN is the identity of maxnumf and minnumf
        elif role in (Role.REDUCE, Role.SORT) and mark.state in _NANS and is_integer(dtype):
            add(self.marks, mark.then(Event("ranked", self.site), State.TAINTED, "error"), mask)
        else:
            self._absorb(position, mark, mask)

    def _absorb(self, position: int, mark: Mark, mask: Array) -> None:
        tested = self._tested(position, mark)
        self._note(mark.then(Event("tested", self.site), State.TESTED, "note"), mask * tested)
        mask = mask * ~tested
        if mark.state is State.INF and mask.any() and (twin := self.twin()) is not None:
            operand = self.operands[position]
            again = marks_of(operand)[mark] * ~np.isfinite(widen(twin_of(operand)))
            saturates = unmoved(self.result, twin) & (self._reached(position, again) == 0)
            self._note(mark.then(Event("saturates", self.site), State.TESTED, "note"), mask * saturates)
            mask = mask * ~saturates
        add(self.marks, mark.then(Event("finite", self.site), State.TAINTED, "warning"), mask)

    def _note(self, mark: Mark, mask: Array) -> None:
        if mask.any():
            self.tracer.ledger.record("note", mark, int(mask.max()))
            if self.result.dtype == BOOL:  # an answer may yet pick a NaN
                add(self.marks, mark, mask)

    def _tested(self, position: int, mark: Mark) -> Array:
        """Where the op asks on purpose whether the element is bad."""
        if self.role is not Role.COMPARE or len(self.operands) != 2:
            return np.asarray(self.role is Role.TEST)
        if self.arrays[0] is self.arrays[1]:
            return np.asarray(True)
        with_inf = in_state(marks_of(self.operands[1 - position]), State.INTENDED)
        # `abs(x) < inf` asks whether x is finite. `x < best`, with `best` still inf, only loses a NaN.
        asks = (
            self.primitive.equality or mark.state is State.INF or _is_magnitude(self.tracer.step.op, position)
        )
        return np.asarray(with_inf & asks)

    def _bear(self) -> Array:
        """Makes this op the origin of the bad elements that no operand explains. Gives the new infs."""
        explained = in_state(self.marks, *BAD)
        if explained.all() or not (new := self.bad > explained).any():
            return np.asarray(False)
        for mark, mask in self.tracer.bear_floats(
            self.site, self.role, self.operands, self.result, new
        ).items():
            add(self.marks, mark, mask)
        return np.asarray(new & ~self.nan)

    def _bear_out_of_range(self, holds: Callable[[Array], Array]) -> None:
        source = compact(self.arrays[0])
        lost = ~np.asarray(holds(source))
        if lost.any() and (lost := lost & ~in_state(marks_of(self.operands[0]), *BAD)).any():
            birth = self.tracer.bear(self.site, "out-of-range", self.role, self.operands, self.result, lost)
            poisons = self.primitive.poisons
            add(
                self.marks, Mark(birth, State.TAINTED, "error" if poisons else "warning", poisons), birth.mask
            )

    def _poison(self, incoming: list[Marks]) -> None:
        for flag, met in broken_promises(self.tracer.step.assumes, self.primitive, self.arrays, self.result):
            states = _NANS if flag == "nnan" else (State.INF, State.INTENDED)
            for mark, mask in [item for marks in (*incoming, self.marks) for item in marks.items()]:
                if mark.state in states:
                    event = Event("fastmath", self.site, flag)
                    add(self.marks, mark.then(event, State.TAINTED, "error", poison=True), mask * met)

    def _reached(self, position: int, mask: Array) -> Array:
        return reached(self.primitive, position, np.asarray(mask), self.arrays, self.result)


def _is_magnitude(op: Operation, position: int) -> bool:
    producer = op.operands[position].owner
    return isinstance(producer, Operation) and op_name(producer).endswith((".abs", ".absf"))
