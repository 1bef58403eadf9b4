"""Records each run of an op that makes bad elements, with what a report and a reproducer need of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol, runtime_checkable

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Annotated, MemRef, Tensor, Value, peek
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.extract import free_values
from nanpass.origins.kinds import Fault, Severity
from nanpass.origins.ledger import Describe, Ledger
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import Mark, Marks, Origin, State, Tracked, numbered
from nanpass.origins.sites import Site, host_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role

_TENSORS = (np.ndarray, Annotated)


@runtime_checkable
class OriginObserver(Protocol):
    """An observer of a traced run may also ask to be told of each origin, as it is made."""

    def on_origin(self, origin: Origin) -> None: ...


class Recorder:
    def __init__(self, machine: Lineage, describe: Describe | None) -> None:
        self.machine, self._describe = machine, describe
        self.has_bad_constants = self.has_given_nans = False
        self.ledger = Ledger()
        observers: Sequence[object] = machine.observers
        self._observers = [each for each in observers if isinstance(each, OriginObserver)]
        self._unplaced: dict[Operation, list[Origin]] = {}
        # A loop asks these at every step.
        self._host_of, self._free_values = cache(host_of), cache(free_values)

    def bad_floats(
        self,
        site: Site,
        primitive: Primitive | None,
        operands: Sequence[Tensor],
        result: Array,
        new: Array,
        *,
        is_untraced: bool = False,
    ) -> Marks:
        """Makes `site` the origin of the NaNs and infs of `result` where `new` is true."""
        is_constant = primitive is not None and primitive.role is Role.CONSTANT
        marks: Marks = {}
        for fault, mask in by_fault(result, new):
            if fault is Fault.NAN:
                state = State.NAN_CONSTANT if is_constant else State.NAN
            else:
                state = State.INTENDED if is_constant or site.argument is not None else State.INF
            is_intended = state is State.INTENDED
            is_noted = not (is_intended or is_untraced)
            origin = self.origin(site, fault, primitive, operands, result, mask, noted=is_noted)
            origin.is_untraced = is_untraced
            marks[Mark(origin, state, Severity.WARNING if is_intended else Severity.ERROR)] = origin.mask
        return marks

    def computed_nans(
        self, primitive: Primitive, operands: Sequence[Tensor], result: Array, new: Array
    ) -> Marks:
        """`bad_floats`, for the running op, where all the new elements are NaNs."""
        origin = self.origin(self.machine.running_site(), Fault.NAN, primitive, operands, result, new)
        return {Mark(origin, State.NAN, Severity.ERROR): origin.mask}

    def origin(
        self,
        site: Site,
        fault: Fault,
        primitive: Primitive | None,
        operands: Sequence[Tensor],
        result: Array,
        mask: Array,
        *,
        noted: bool = True,
    ) -> Origin:
        """If `noted`, the origin is a note until one of its elements comes to a worse end."""
        origin = self.machine.new_origin(site, fault, primitive, operands, result, numbered(np.asarray(mask)))
        if origin.role is Role.CONSTANT and host_of(site.op) is site.op:  # one in a scalar body has its place
            origin.awaits_reader = self.has_bad_constants = True
        if fault is Fault.NAN and (site.argument is not None or origin.role in (Role.CONSTANT, Role.SELECT)):
            self.has_given_nans = True
        if noted and not self.ledger.knows(site):
            self.ledger.record(Severity.NOTE, Mark(origin, State.TESTED, Severity.NOTE), 1)
        if site.argument is None:
            self._keep_for_reproducer(origin)
        for observer in self._observers:
            observer.on_origin(origin)
        return origin

    def as_read(self, primitive: Primitive, value: Tensor) -> Tensor:
        """The value, with the running op as the reader of each constant in it that has none yet."""
        if not isinstance(value, Tracked) or not any(mark.origin.awaits_reader for mark in value.marks):
            return value
        marks = {self._with_reader(mark, primitive): mask for mark, mask in value.marks.items()}
        return Tracked(value.array, marks, value.saturated)

    def _with_reader(self, mark: Mark, primitive: Primitive) -> Mark:
        origin, reader = mark.origin, self.machine.running_site()
        is_unwritten = decoded(origin.site.op, metadata.PROBLEM, None) in (Problem.UNWRITTEN, Problem.PADDING)
        if not origin.awaits_reader or (is_unwritten and primitive.role is Role.MOVE):
            return mark
        if reader not in origin.as_read_by:
            origin.as_read_by[reader] = replace(
                origin, site=replace(origin.site, reader=reader), awaits_reader=False, as_read_by={}
            )
        return replace(mark, origin=origin.as_read_by[reader])

    def after_op(self, op: Operation, calls: object, operands: object, results: Sequence[Value]) -> None:
        if self._unplaced and op in self._unplaced:
            _place(self._unplaced.pop(op), results)
        if self._describe is not None and self.ledger.holds_too_much and not self._unplaced:
            self.ledger.release_notes(self._describe)

    def _keep_for_reproducer(self, origin: Origin) -> None:
        machine, op = self.machine, self.machine.step.op
        alone = op is origin.site.op and (origin.role.is_elementwise or origin.role is Role.CONSTANT)
        host = self._host_of(op)
        origin.subject = op if alone else host
        for value in self._free_values(origin.subject):
            seen = machine.frame.get(id(value))
            if isinstance(seen, _TENSORS):
                origin.seen[value] = peek(seen)
            elif isinstance(seen, MemRef):  # not through the machine, to which a read may be an origin
                origin.seen[value] = np.array(seen.storage.data[seen.positions()])
        if host.results and (host is not op or not isinstance(machine.step.action, Primitive)):
            origin.awaits_place = True
            self._unplaced.setdefault(host, []).append(origin)


def _place(origins: Sequence[Origin], results: Sequence[Value]) -> None:
    """An op that runs a body or several primitives has ended: finds their elements in its own results."""
    placing = set(origins)
    for result in (result for result in reversed(results) if isinstance(result, Tracked)):
        for mark, mask in result.marks.items():
            if mark.origin in placing and (mark.origin.placed is None or not mark.chain):
                mark.origin.placed = np.broadcast_to(mask, result.shape)
    for origin in origins:
        origin.awaits_place = False


def by_fault(result: Array, new: Array) -> list[tuple[Fault, Array]]:
    """The new elements, split into NaN, +inf and -inf, in the order in which each first occurs."""
    values = widen(compact(result))
    nan = np.isnan(values)
    if values.dtype.kind == "c":
        values = np.where(np.isinf(values.real), values.real, values.imag)
    masks = {
        Fault.NAN: new & nan,
        Fault.POSITIVE_INF: new & ~nan & ~(values < 0),
        Fault.NEGATIVE_INF: new & ~nan & (values < 0),
    }
    present = [(fault, np.asarray(mask)) for fault, mask in masks.items() if mask.any()]
    return sorted(present, key=lambda item: int(np.argmax(item[1])))
