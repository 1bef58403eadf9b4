"""A machine that carries marks along with values, through moves and memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import cast

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import MemRef, Storage, Tensor, peek
from nanpass.ir.types import shape_of
from nanpass.origins.bundling import FEWEST_IN_BUNDLE, thinned
from nanpass.origins.kinds import EventKind, Fault
from nanpass.origins.marks import (
    Event,
    Marks,
    Origin,
    Tracked,
    marks_of,
    saturated_of,
    tracked,
)
from nanpass.origins.memory import TO_BYTES, StoredMarks, from_bytes
from nanpass.origins.probing import apply_probed
from nanpass.origins.reach import moved
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role

_FEWEST_TO_TIDY = 4


class Lineage(Machine, ABC):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._order = count()
        self._sites: dict[tuple[int, tuple[Operation, ...]], Site] = {}

    @abstractmethod
    def propagate(
        self, primitive: Primitive, operands: Sequence[Tensor], results: tuple[Array, ...]
    ) -> Sequence[Tensor]:
        """The results of a primitive that is not a move, with their marks."""

    @abstractmethod
    def on_use(self, value: Tracked, end: Event) -> None:
        """Marked elements are used."""

    def as_read(self, primitive: Primitive, operands: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The running op is about to read these, of which some are marked."""
        return operands

    def unwritten(self, primitive: Primitive, array: Array) -> Tensor:
        """The running op gives this array, whose contents are undefined."""
        return array

    def fewer(self, marks: Marks) -> Marks:
        """Marks that stand for these; see `bundling`."""
        return thinned(marks)

    def running_site(self) -> Site:
        """`Site.running`, worked out once for each op and path of calls."""
        key = (id(self.step.op), self.calls)
        if (site := self._sites.get(key)) is None:
            site = self._sites[key] = Site.running(self)
        return site

    def apply_many(self, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        if primitive.is_probed:
            return apply_probed(self, primitive, operands)
        marked = Tracked in map(type, operands)
        arrays = [peek(operand) for operand in operands] if marked else cast(Sequence[Array], operands)
        if marked:
            operands = self.as_read(primitive, operands)
            for position in primitive.indices:
                self._use(operands[position], EventKind.INDEX)
        results = self.compute(primitive, arrays)
        if primitive.role is Role.MOVE:
            if not marked:
                return results
            return (self._tidied(self._move(primitive, operands, *results), primitive, operands),)
        if primitive.role.gives_no_data:
            return (self.unwritten(primitive, *results),) if primitive.role is Role.EMPTY else results
        values = self.propagate(primitive, operands, results)
        return [self._tidied(value, primitive, operands) for value in values] if marked else values

    def _tidied(self, value: Tensor, primitive: Primitive, operands: Sequence[Tensor]) -> Tensor:
        """Thins and bundles the marks only now and then, since that costs more than passing the marks on.

        That is each time their number passes a power of two, and after an op that may have made masks alike.
        """
        if not isinstance(value, Tracked) or (count := len(value.marks)) < _FEWEST_TO_TIDY:
            return value
        has_grown = count.bit_length() > max(len(marks_of(operand)) for operand in operands).bit_length()
        if has_grown or (primitive.role.mixes_elements and count >= FEWEST_IN_BUNDLE):
            return Tracked(value.array, self.fewer(value.marks), value.saturated)
        return value

    def _move(self, primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Tensor:
        if not result.size:
            return result
        marks = moved(primitive, operands)
        has_saturated = marks and any(isinstance(x, Tracked) and x.saturated is not None for x in operands)
        return tracked(
            result,
            marks,
            np.asarray(primitive.kernel(*map(saturated_of, operands))) if has_saturated else None,
        )

    def use(self, value: Tensor) -> Array:
        self._use(value, EventKind.CONTROL)
        return peek(value)

    def _use(self, value: Tensor, kind: EventKind) -> None:
        if isinstance(value, Tracked):
            self.on_use(value, Event(kind, self.running_site()))

    def read(self, storage: Storage, positions: Array | int) -> Tensor:
        array, stored = peek(super().read(storage, positions)), storage.annotations
        if storage.base is not None:
            # The marks of a view are on the bytes that it shares with other views.
            parts = self.read(storage.base, storage.byte_positions(positions))
            is_plain = not isinstance(parts, Tracked) and all_finite(array)
            return array if is_plain else self.apply(from_bytes(array.dtype), parts)
        return stored.read(positions, array) if isinstance(stored, StoredMarks) else array

    def write(self, storage: Storage, positions: Array | int, value: Tensor) -> None:
        if storage.base is not None:
            self.write(storage.base, storage.byte_positions(positions), self.apply(TO_BYTES, value))
            return
        super().write(storage, positions, peek(value))
        if storage.annotations is None and isinstance(value, Tracked):
            storage.annotations = StoredMarks(storage.data)
        if isinstance(stored := storage.annotations, StoredMarks):
            stored.write(positions, value)
            if not stored.marks:
                storage.annotations = None

    def store(self, memref: MemRef, value: Tensor) -> None:
        storage = memref.storage
        if storage.base is not None or not memref.is_whole or not self.may_write_freely(storage):
            self.write(storage, memref.positions(), value)
            return
        storage.data.reshape(memref.shape)[...] = peek(value)
        is_marked = isinstance(value, Tracked)
        storage.annotations = StoredMarks.of_whole(storage.data, value, memref.shape) if is_marked else None

    def new_origin(
        self,
        site: Site,
        fault: Fault,
        primitive: Primitive | None,
        operands: Sequence[Tensor],
        result: Array,
        mask: Array,
    ) -> Origin:
        return Origin(
            site=site,
            fault=fault,
            order=next(self._order),
            iterations=self.running_iterations(),
            device=self.device,
            programs=self._programs_of(result),
            primitive=primitive,
            operands=tuple(map(peek, operands)),
            result=result,
            mask=mask,
        )

    def _programs_of(self, result: Array) -> Array | None:
        if self.programs is None or not len(self.programs):
            return self.programs
        op = self.step.op
        rank = max(len(shape_of(value.type)) for value in op.results or op.operands)
        has_axis = result.ndim > rank and len(result) == len(self.programs)
        return self.programs if has_axis else self.programs[0]

    def finish(self, results: Sequence[Tensor]) -> tuple[Array, ...]:
        """The bare results, whose marked elements have thereby been used."""
        entry, end = self.program.entry, Site(self.step.op)
        for position, result in enumerate(results):
            if isinstance(result, Tracked):
                self.on_use(result, Event(EventKind.RESULT, end, str(position)))
        # A caller sees what was written to a memref argument, too.
        for position, memref in self.living_arguments().items():
            contents, own = self.load(memref), entry.regions[0].blocks[0].args[position]
            marks = {
                m: mask for m, mask in marks_of(contents).items() if m.chain or m.origin.site.argument != own
            }
            if marks:
                self.on_use(
                    Tracked(peek(contents), marks),
                    Event(EventKind.ARGUMENT, end, str(position)),
                )
        return tuple(map(peek, results))
