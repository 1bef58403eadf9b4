"""Runs a program and follows every bad element."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import NanCheckError, ProgramError
from nanpass.interpreter.body import values_read
from nanpass.interpreter.kernels.buffers import contents
from nanpass.interpreter.machine import Observer
from nanpass.interpreter.primitives import ELEMENTWISE, Primitive, Role
from nanpass.interpreter.program import Program
from nanpass.interpreter.values import Value, compact, peek
from nanpass.origins.fates import Passage
from nanpass.origins.ledger import Ledger
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import (
    BAD,
    Birth,
    Event,
    Mark,
    Marks,
    State,
    Tracked,
    in_state,
    marks_of,
    numbered,
    tracked,
    twin_of,
)
from nanpass.origins.sites import Site, host_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite

# On finite operands these give finite results, so nothing need be scanned.
_MAKES_NOTHING = frozenset({Role.EXACT, Role.PICK, Role.SELECT, Role.PART, Role.SORT})


class Tracer(Lineage):
    def __init__(
        self, program: Program, *, flush_subnormals: bool = False, observer: Observer | None = None
    ) -> None:
        super().__init__(program, flush_subnormals=flush_subnormals, observer=self._after_op)
        self._users_observer = observer
        self._unplaced: dict[Operation, list[Birth]] = {}
        self.ledger = Ledger()
        self.failure: ProgramError | None = None
        """The first failed check or assertion."""

    def trace(self, arguments: Sequence[Array]) -> tuple[Array, ...] | None:
        """The results, or None if a failed assertion or undefined behaviour cut the run short."""
        entry = self.program.entry
        with np.errstate(all="ignore"):
            parameters = zip(entry.regions[0].blocks[0].args, arguments, strict=True)
            given = [self._given(Site(entry, argument=name), None, array) for name, array in parameters]
            try:
                results = self.run_entry(given)
            except ProgramError as error:
                self.failure = self.failure or error
                return None
            return self.finish([self._accounted_for(result) for result in results])

    def settle(
        self, primitive: Primitive, operands: Sequence[Value], results: tuple[Array, ...]
    ) -> list[Value]:
        marked = Tracked in map(type, operands)
        if not marked and primitive.holds is None:
            if primitive.role in _MAKES_NOTHING or all(map(all_finite, results)):
                return list(results)
            if primitive.role is Role.CONSTANT:
                return [self._given(Site.running(self), Role.CONSTANT, result) for result in results]

        @cache
        def twins() -> Sequence[Array | None]:
            if primitive.role is Role.OPAQUE or all(getattr(x, "twin", None) is None for x in operands):
                return [None] * len(results)
            twin = self.compute(primitive, [twin_of(operand) for operand in operands])
            return twin if isinstance(twin, tuple) else [twin]

        def passed(position: int, result: Array) -> Value:
            return Passage(self, primitive, operands, result, lambda: twins()[position]).value()

        return [
            passed(position, result) if result.size else result for position, result in enumerate(results)
        ]

    def arrive(self, value: Tracked, end: Event) -> None:
        for mark, mask in value.marks.items():
            if mark.severity != "note":
                self.ledger.record(mark.severity, mark, int(mask.max()), end)

    def fail_check(self, error: ProgramError, value: Value) -> None:
        """A check only watches, so the run goes on and the report is whole."""
        if self.failure is not None:
            return
        self.failure = error
        if isinstance(error, NanCheckError):
            value = contents(self, value)
            end = Event("check", Site.running(self), error.label)
            for mark, mask in marks_of(value).items():
                if mark.state in BAD and (number := np.broadcast_to(mask, value.shape).flat[error.index]):
                    self.ledger.record("error", mark, int(number), end)

    def bear_floats(
        self, site: Site, role: Role | None, operands: Sequence[Value], result: Array, new: Array
    ) -> Marks:
        """Makes `site` the origin of the NaNs and infs of `result` where `new` is true."""
        given = role is None or role is Role.CONSTANT
        values = widen(compact(result))
        nan = np.isnan(values)
        negative = (
            np.where(np.isinf(values.real), values.real, values.imag) < 0
            if values.dtype.kind == "c"
            else values < 0
        )
        marks: Marks = {}
        kinds = {"nan": new & nan, "+inf": new & ~nan & ~negative, "-inf": new & ~nan & negative}
        present = [(value, np.asarray(mask)) for value, mask in kinds.items() if mask.any()]
        for value, mask in sorted(present, key=lambda kind: int(np.argmax(kind[1]))):
            intended = given and value != "nan"
            birth = self.bear(site, value, role, operands, result, mask, noted=not intended)
            if intended:
                marks[Mark(birth, State.INTENDED, "warning")] = birth.mask
            else:
                state = (
                    State.INF if value != "nan" else State.UNPICKED if role is Role.CONSTANT else State.NAN
                )
                marks[Mark(birth, state, "error")] = birth.mask
        return marks

    def bear(
        self,
        site: Site,
        value: str,
        role: Role | None,
        operands: Sequence[Value],
        result: Array,
        mask: Array,
        *,
        noted: bool = True,
    ) -> Birth:
        birth = self.new_birth(site, value, role, operands, result, numbered(np.asarray(mask)))
        if noted:
            self.ledger.record("note", Mark(birth, State.TESTED, "note"), 1)
        if site.argument is None:
            self._keep_for_reproducer(birth)
        return birth

    def _keep_for_reproducer(self, birth: Birth) -> None:
        op, host = self.step.op, host_of(self.step.op)
        alone = op is birth.site.op and birth.role in (*ELEMENTWISE, Role.CONSTANT)
        birth.subject = op if alone else host
        for value in values_read(birth.subject):
            if not birth.subject.is_ancestor(value.owner) and (seen := self.frame.get(id(value))) is not None:
                birth.seen[value] = peek(contents(self, seen))
        if host is not op or not isinstance(self.step.action, Primitive):
            self._unplaced.setdefault(host, []).append(birth)

    def _after_op(self, op: Operation, results: Sequence[Value]) -> None:
        if self._unplaced and op in self._unplaced:
            births = set(self._unplaced.pop(op))
            for result in reversed(results):
                for mark, mask in marks_of(result).items():
                    if mark.birth in births and (mark.birth.placed is None or not mark.chain):
                        mark.birth.placed = np.broadcast_to(mask, result.shape)
        if self._users_observer is not None:
            self._users_observer(op, results)

    def _given(self, site: Site, role: Role | None, array: Value) -> Value:
        if isinstance(array, tuple):
            return tuple(self._given(site, role, part) for part in array)
        if array is None or all_finite(array):
            return array
        return tracked(array, self.bear_floats(site, role, (), array, ~np.isfinite(widen(compact(array)))))

    def _accounted_for(self, result: Value) -> Value:
        """A bad result that lost its lineage on the way is still an error, named at the return."""
        array, marks = peek(result), marks_of(result)
        if all_finite(array):
            return result
        lost = ~np.isfinite(widen(array)) & ~in_state(marks, *BAD)
        return tracked(array, marks | self.bear_floats(Site(self.step.op), Role.OPAQUE, (), array, lost))
