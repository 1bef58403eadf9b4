"""What one primitive does to the bad elements that enter it, and which new ones it makes.

These are the two tables of docs/origins.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import function_of
from nanpass.interpreter.values import Tensor, peek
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
    saturated_of,
    tracked,
    union,
)
from nanpass.origins.poison import broken_promises
from nanpass.origins.reach import carried, reached
from nanpass.origins.recorder import Recorder
from nanpass.origins.replacement import overflows_seen, replace_overflows
from nanpass.origins.saturation import next_saturated, unmoved
from nanpass.origins.sites import Site
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, can_be_bad, is_integer, mlir_name
from nanpass.scalars.scan import Bad, all_finite
from nanpass.semantics.arithmetic import ABS, MAGNITUDE
from nanpass.semantics.classification import tested_by_comparison
from nanpass.semantics.roles import Role


class Propagation:
    """Works out the marks on one result of one primitive."""

    def __init__(
        self,
        recorder: Recorder,
        primitive: Primitive,
        operands: Sequence[Tensor],
        result: Array,
        saturated: Callable[[], Array | None],
    ) -> None:
        """`saturated` gives the result of the operands' saturated copies, if they have any."""
        self.recorder, self.step = recorder, recorder.machine.step
        self.primitive, self.role = primitive, primitive.role
        self.operands, self.arrays = operands, [peek(operand) for operand in operands]
        self.result, self.finite, self.saturated = result, all_finite(result), saturated
        self.marks: Marks = {}

    @cached_property
    def site(self) -> Site:
        return self.recorder.machine.running_site()

    @cached_property
    def bad(self) -> Array:
        return np.asarray(False if self.finite else ~np.isfinite(widen(compact(self.result))))

    @cached_property
    def nan(self) -> Array:
        return np.asarray(False if self.finite else np.isnan(widen(compact(self.result))))

    def _reached(self, position: int, mask: Array) -> Array:
        return reached(self.primitive, position, np.asarray(mask), self.arrays, self.result)

    # Where a bad element goes on, and where a new one is made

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
        if self.role is Role.SELECT and incoming[0] and inf is not None:
            inf = inf | self._replace_overflows(incoming)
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

    def _replace_overflows(self, incoming: list[Marks]) -> Array:
        """Not where both arms hold the intended inf, as a state does that a skipped step keeps."""
        replaced = []
        for arm, other in ((1, 2), (2, 1)):
            dropped = marks_of(self.operands[other])
            chosen = {
                mark: mask * (dropped.get(mark, 0) == 0)
                for mark, mask in incoming[arm].items()
                if mark.state is State.INTENDED and mark in self.marks
            }
            seen = overflows_seen(incoming[0], dropped)
            replaced.append(replace_overflows(self.marks, chosen, seen, self.result, self.site))
        return union(replaced)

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

    def _originate(self) -> Array:
        """Makes this op the origin of the bad elements that no operand explains. Gives the new infs."""
        self._blame_undefined()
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

    def _blame_undefined(self) -> None:
        """A bad element that comes of an undefined one only does so by the value that stands in for that."""
        if not (undefined := [(mark, mask) for mark, mask in self.marks.items() if mark.is_undefined]):
            return
        new = self.bad > in_state(self.marks, *BAD)
        for mark, mask in undefined:
            add(self.marks, replace(mark, state=State.NAN), mask * (new & self.nan))
            add(self.marks, replace(mark, state=State.INF), mask * (new & ~self.nan))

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

    # Where a bad element gives a finite one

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
