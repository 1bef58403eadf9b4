"""A machine that carries marks along with values, through moves and memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import cast

import numpy as np

from nanpass.interpreter.machine import Machine, Observer
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.program import Program
from nanpass.interpreter.values import Storage, Tensor, peek
from nanpass.origins.history import History
from nanpass.origins.kinds import EventKind, Fault
from nanpass.origins.marks import (
    MOST_RUNS,
    Event,
    Marks,
    Origin,
    Tracked,
    add,
    marks_of,
    saturated_of,
    tracked,
)
from nanpass.origins.reach import moved
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


@dataclass
class _StoredMarks:
    """The marks on a storage, as flat masks."""

    marks: Marks = field(default_factory=dict)
    saturated: Array | None = None


class Lineage(Machine, ABC):
    def __init__(
        self, program: Program, *, flush_subnormals: bool = False, observer: Observer | None = None
    ) -> None:
        super().__init__(program, flush_subnormals=flush_subnormals, observer=observer)
        self._order = count()
        self.history: History | None = None

    @abstractmethod
    def propagate(
        self, primitive: Primitive, operands: Sequence[Tensor], results: tuple[Array, ...]
    ) -> Sequence[Tensor]:
        """The results of a primitive that is not a move, with their marks."""

    @abstractmethod
    def on_use(self, value: Tracked, end: Event) -> None:
        """Marked elements are used."""

    def as_read(self, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """The running op is about to read these, of which some are marked."""
        return operands

    def apply_many(self, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        marked = Tracked in map(type, operands)
        arrays = [peek(operand) for operand in operands] if marked else cast(Sequence[Array], operands)
        if marked:
            operands = tuple(self.as_read(operands))
            for position in primitive.indices:
                self._use(operands[position], EventKind.INDEX)
        results = self.compute(primitive, arrays)
        if self.history is not None and operands:
            self.history.note(primitive, arrays, results)
        if primitive.role is Role.MOVE:
            return (self._move(primitive, operands, *results),) if marked else results
        if primitive.role.gives_no_data:
            return results
        return self.propagate(primitive, operands, results)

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
            self.on_use(value, Event(kind, Site.running(self)))

    def read(self, storage: Storage, positions: Array | int) -> Tensor:
        array, stored = peek(super().read(storage, positions)), storage.annotations
        if not isinstance(stored, _StoredMarks):
            return array
        marks: Marks = {}
        for mark, mask in stored.marks.items():
            add(marks, mark, np.array(mask[positions]))
        return tracked(
            array, marks, None if stored.saturated is None else np.array(stored.saturated[positions])
        )

    def write(self, storage: Storage, positions: Array | int, value: Tensor) -> None:
        super().write(storage, positions, peek(value))
        marks = marks_of(value)
        if storage.annotations is None and not marks:
            return
        if not isinstance(stored := storage.annotations, _StoredMarks):
            stored = storage.annotations = _StoredMarks()
        for mask in stored.marks.values():
            mask[positions] = 0
        for mark, mask in marks.items():
            # Else a loop that stores a bad scalar at each step would keep a whole mask for each.
            alike = [old for old in stored.marks if old.group == mark.group]
            if mark not in stored.marks and len(alike) >= MOST_RUNS:
                mark, mask = alike[0], mask != 0
            known = stored.marks.get(mark)
            known = np.zeros(storage.data.shape, mask.dtype) if known is None else known
            known = stored.marks[mark] = known.astype(np.result_type(known, mask), copy=False)
            known[positions] = np.maximum(known[positions], mask)
        if stored.saturated is None and isinstance(value, Tracked) and value.saturated is not None:
            stored.saturated = storage.data.copy()
        if stored.saturated is not None:
            stored.saturated[positions] = saturated_of(value)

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
            iterations=tuple(iteration for iteration in self.iterations if iteration >= 0),
            device=self.device,
            primitive=primitive,
            operands=tuple(map(peek, operands)),
            result=result,
            mask=mask,
        )

    def finish(self, results: Sequence[Tensor]) -> tuple[Array, ...]:
        """The bare results, whose marked elements have thereby been used."""
        entry = self.program.entry
        for position, result in enumerate(results):
            if isinstance(result, Tracked):
                self.on_use(result, Event(EventKind.RESULT, Site(self.step.op), str(position)))
        # A caller sees what was written to a memref argument, too.
        for position, memref in self.memref_arguments.items():
            contents, own = self.load(memref), entry.regions[0].blocks[0].args[position]
            marks = {
                m: mask for m, mask in marks_of(contents).items() if m.chain or m.origin.site.argument != own
            }
            if marks:
                self.on_use(
                    Tracked(peek(contents), marks),
                    Event(EventKind.ARGUMENT, Site(self.step.op), str(position)),
                )
        return tuple(map(peek, results))
