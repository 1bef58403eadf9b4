"""`triton.launch`; see `ir/triton/launches.py`.

The programs run together, as many as fit the cache. They run one after another, in the order of the grid, if
one may wait for another, or if a trial run shows that one reads what another writes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation

from nanpass.errors import ProgramError, UnsupportedError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Row
from nanpass.interpreter.tables.tt.memory import Argument, Launch, Memory, Placed, address_of
from nanpass.interpreter.tables.tt.programs import running_as
from nanpass.interpreter.tables.tt.races import Sharing
from nanpass.interpreter.tables.tt.windows import window
from nanpass.interpreter.values import Tensor, peek, row_major_strides
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.ir.ops import Symbols, op_name, walk
from nanpass.ir.triton.launches import LAUNCH
from nanpass.ir.triton.pointers import (
    Access,
    accesses,
    refuse_unknown_memory,
    waits_for_others,
    written_positions,
)
from nanpass.ir.triton.types import KERNEL, is_pointer, pointee
from nanpass.ir.types import shape_of
from nanpass.semantics.roles import Role

_LANES_AT_ONCE = 1 << 18


class _Launcher:
    def __init__(self, op: Operation) -> None:
        self._callee: SymbolRefAttr = decoded(op, "callee")
        if (kernel := Symbols().lookup(op, self._callee)) is None or op_name(kernel) != KERNEL:
            raise UnsupportedError(f"{self._callee} is no kernel of this module")
        refuse_unknown_memory(kernel)
        self._grid, self._places = decoded(op, "grid"), decoded(op, "places", None)
        self._nan_padded = decoded(op, "nan_padded", ())
        self._accesses, self._waits = accesses(kernel), waits_for_others(kernel)
        pointers = [it for it in kernel.regions[0].block.args if is_pointer(it.type)]
        self._ranks = {it.index: len(pointee(it.type).block) for it in pointers}
        names = {it.index: location_name(it.location) for it in pointers}
        self._names = {at: f"`{name}`" if name else f"argument {at}" for at, name in names.items()}
        sizes = (math.prod(shape_of(type_)) for inner in walk(kernel) for type_ in inner.result_types)
        self._together = max(_LANES_AT_ONCE // max(sizes, default=1), 1)
        self._memories: dict[int, list[int]] = defaultdict(list)
        for at in self._ranks:
            self._memories[at if self._places is None else self._places[at][0]].append(at)

    def __call__(self, machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        if not all(map(machine.knows, operands)):  # no proof has a model of a GPU's approximate functions
            bare = machine.untraced()
            return machine.apply_many(
                Primitive(Role.OPAQUE, lambda *arrays: tuple(self(bare, *arrays))), *operands
            )
        if (count := math.prod(self._grid)) > self._together * machine.limits.max_loop_steps:
            raise machine.limits.exceeded(
                "max_loop_steps", f"the grid has {count:,} programs, in too many groups"
            )
        races = self._races(machine, operands)
        launch = self._begin(machine, operands, self._waits or bool(races))
        for at, sharing in races.items():
            launch.arguments[at].memory.sharing = sharing
        self._run(machine, launch, operands)
        written = (launch.arguments[at] for at in written_positions(self._accesses))
        return [it.memory.tensor(machine, it.place) for it in written]

    def _access(self, positions: Sequence[int]) -> Access:
        return Access(np.bitwise_or.reduce([self._accesses[at].value for at in positions]).item())

    def _races(self, machine: Machine, operands: Sequence[Tensor]) -> dict[int, Sharing]:
        """For each memory that has one, by an argument that lies in it."""
        both = [
            it[0] for it in self._memories.values() if (how := self._access(it)).writes and Access.LOAD in how
        ]
        if not both or self._waits or math.prod(self._grid) < 2:
            return {}
        trial, arrays = machine.untraced(), [peek(operand) for operand in operands]
        trial.output, trial.stops_at_checks, found = None, False, {}
        launch = self._begin(trial, arrays, False)
        for at in both:
            memory = launch.arguments[at].memory
            found[at] = memory.sharing = Sharing(memory.bytes // memory.unit)
        with suppress(ProgramError):  # the real run will say so
            self._run(trial, launch, arrays)
        for sharing in found.values():
            sharing.is_filled = True
        return {at: sharing for at, sharing in found.items() if sharing.has_race()}

    def _begin(self, machine: Machine, operands: Sequence[Tensor], is_in_order: bool) -> Launch:
        arguments: dict[int, Argument] = {}
        for positions in self._memories.values():
            tensors = [(self._placed(at, operands[at]), operands[at]) for at in positions]
            memory = Memory(machine, tensors, self._access(positions).writes)
            arguments |= {
                at: Argument(self._names[at], memory, it) for at, (it, _) in zip(positions, tensors)
            }
        return Launch(self._grid, arguments, is_in_order)

    def _placed(self, position: int, tensor: Tensor) -> Placed:
        if self._places is None:
            return Placed(tensor.dtype, tensor.shape, 0, row_major_strides(tensor.shape))
        _, start, *strides = self._places[position]
        return Placed(tensor.dtype, tensor.shape, start, tuple(strides))

    def _run(self, machine: Machine, launch: Launch, operands: Sequence[Tensor]) -> None:
        values = list(operands)
        for at, rank in self._ranks.items():
            values[at] = address_of(at)
            if rank:  # a descriptor's sizes and strides follow it
                sizes = operands[at + 1 : at + 1 + 2 * rank]
                values[at] = window(machine, values[at], sizes, rank, at in self._nan_padded)
        count, together = math.prod(self._grid), 1 if launch.is_in_order else self._together
        machine.state[Launch] = launch
        try:
            for first in range(0, count, together):
                numbers = np.arange(first, min(first + together, count))
                with running_as(
                    machine, np.stack(np.unravel_index(numbers, self._grid, "F"), -1).astype(np.int32)
                ):
                    machine.call(self._callee, values)
        finally:
            del machine.state[Launch]


ROWS = {LAUNCH: Row(Role.OPAQUE, _Launcher).having(callee="callee")}
