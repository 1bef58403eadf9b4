"""A machine that carries marks along with values, through moves and memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from nanpass.interpreter.machine import Machine, Observer
from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.program import Program
from nanpass.interpreter.values import Storage, Value, peek
from nanpass.origins.flow import moved
from nanpass.origins.marks import MOST_BIRTHS, Birth, Event, Marks, Tracked, add, marks_of, tracked, twin_of
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array


@dataclass
class _Shadow:
    """The marks on a storage, as flat masks."""

    marks: Marks = field(default_factory=dict)
    twin: Array | None = None


class Lineage(Machine, ABC):
    def __init__(
        self, program: Program, *, flush_subnormals: bool = False, observer: Observer | None = None
    ) -> None:
        super().__init__(program, flush_subnormals=flush_subnormals, observer=observer)
        self._order = count()

    @abstractmethod
    def settle(
        self, primitive: Primitive, operands: Sequence[Value], results: tuple[Array, ...]
    ) -> list[Value]:
        """The results of a primitive that is not a move, with their marks."""

    @abstractmethod
    def arrive(self, value: Tracked, end: Event) -> None:
        """Marked elements are used."""

    def apply(self, primitive: Primitive, *operands: Value) -> Value:
        marked = Tracked in map(type, operands)
        arrays = [peek(operand) for operand in operands] if marked else operands
        if marked:
            for position in primitive.indices:
                self._use(operands[position], "index")
        result = self.compute(primitive, arrays)
        if primitive.role is Role.MOVE:
            return self._move(primitive, operands, result) if marked else result
        if primitive.role is Role.SHAPE or primitive.role is Role.EMPTY:
            return result
        if isinstance(result, tuple):
            return tuple(self.settle(primitive, operands, result))
        return self.settle(primitive, operands, (result,))[0]

    def _move(self, primitive: Primitive, operands: Sequence[Value], result: Array) -> Value:
        if not result.size:
            return result
        marks = moved(primitive, operands)
        has_twin = marks and any(isinstance(x, Tracked) and x.twin is not None for x in operands)
        return tracked(
            result, marks, np.asarray(primitive.kernel(*map(twin_of, operands))) if has_twin else None
        )

    def use(self, value: Value) -> Array:
        self._use(value, "control")
        return peek(value)

    def _use(self, value: Value, kind: str) -> None:
        if isinstance(value, Tracked):
            self.arrive(value, Event(kind, Site.running(self)))

    def read(self, storage: Storage, positions: Array | int) -> Value:
        array, shadow = super().read(storage, positions), storage.annotations
        if shadow is None:
            return array
        marks: Marks = {}
        for mark, mask in shadow.marks.items():
            add(marks, mark, np.array(mask[positions]))
        return tracked(array, marks, None if shadow.twin is None else np.array(shadow.twin[positions]))

    def write(self, storage: Storage, positions: Array | int, value: Value) -> None:
        super().write(storage, positions, peek(value))
        marks = marks_of(value)
        if storage.annotations is None and not marks:
            return
        shadow = storage.annotations = storage.annotations or _Shadow()
        for mask in shadow.marks.values():
            mask[positions] = 0
        for mark, mask in marks.items():
            # Else a loop that stores a bad scalar at each step would keep a whole mask for each.
            alike = [old for old in shadow.marks if old.kind == mark.kind]
            if mark not in shadow.marks and len(alike) >= MOST_BIRTHS:
                mark, mask = alike[0], mask != 0
            known = shadow.marks.get(mark)
            known = np.zeros(storage.data.shape, mask.dtype) if known is None else known
            known = shadow.marks[mark] = known.astype(np.result_type(known, mask), copy=False)
            known[positions] = np.maximum(known[positions], mask)
        if shadow.twin is None and isinstance(value, Tracked) and value.twin is not None:
            shadow.twin = storage.data.copy()
        if shadow.twin is not None:
            shadow.twin[positions] = twin_of(value)

    def new_birth(
        self, site: Site, value: str, role: Role | None, operands: Sequence[Value], result: Array, mask: Array
    ) -> Birth:
        return Birth(
            site=site,
            value=value,
            order=next(self._order),
            iterations=tuple(iteration for iteration in self.iterations if iteration >= 0),
            role=role,
            operands=tuple(map(peek, operands)),
            result=result,
            mask=mask,
        )

    def finish(self, results: Sequence[Value]) -> tuple[Array, ...]:
        """The bare results, whose marked elements have thereby been used."""
        entry = self.program.entry
        for position, result in enumerate(results):
            if isinstance(result, Tracked):
                self.arrive(result, Event("result", Site(self.step.op), str(position)))
        # A caller sees what was written to a memref argument, too.
        for position, memref in self.memref_arguments.items():
            contents, own = self.load(memref), entry.regions[0].blocks[0].args[position]
            marks = {
                m: mask for m, mask in marks_of(contents).items() if m.chain or m.birth.site.argument != own
            }
            if marks:
                self.arrive(
                    Tracked(peek(contents), marks), Event("argument", Site(self.step.op), str(position))
                )
        return tuple(map(peek, results))
