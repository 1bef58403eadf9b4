"""Loading and storing the active lanes of a block of addresses."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.tables.tt.memory import Part, launch_of
from nanpass.interpreter.tables.tt.programs import SELECT, running, unless_unset
from nanpass.interpreter.values import Annotated, Tensor, peek
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.problems import Diagnosis, Problem

_FILL = replace(
    SELECT, diagnose=lambda *_: Diagnosis("this load fills a lane that it does not read with NaN")
)


class Target(NamedTuple):
    addresses: Array
    active: Array | None
    rank: int
    """Of one program's block."""

    @staticmethod
    def of(machine: Machine, pointers: Tensor, mask: Tensor | None, rank: int) -> "Target":
        """The address of a lane that is masked off is not used, and may be undefined."""
        active = None if mask is None else machine.use(mask)
        if active is not None and isinstance(pointers, Annotated):
            pointers = machine.apply(SELECT, active, pointers, np.zeros((), np.int64))
        return Target(machine.use(pointers), active, rank)

    def in_each_program(self, machine: Machine) -> "Target":
        shape = (len(running(machine)), *self.addresses.shape[self.addresses.ndim - self.rank :])
        return self._replace(addresses=np.broadcast_to(self.addresses, shape))


def load(machine: Machine, target: Target, dtype: DType, other: Tensor | Diagnosis) -> Tensor:
    """`other` fills the lanes that are masked off, or says why they are undefined."""
    addresses, active, rank = target
    zeros = np.broadcast_to(np.zeros((), dtype), addresses.shape)
    value: Tensor = zeros
    for part in launch_of(machine).parts(machine, addresses, active, dtype, "reads"):
        _note_read(machine, part, rank, dtype)
        loaded = part.argument.memory.read(machine, part.offsets, dtype)
        if part.lanes is None or (active is not None and np.may_share_memory(part.lanes, active)):
            value = loaded  # it is the only part
        else:
            value = machine.apply(SELECT, part.lanes, loaded, value)
    if active is None or compact(active).all():
        return value
    if isinstance(other, Diagnosis):
        return unless_unset(machine, value, np.broadcast_to(~compact(active), active.shape), other)
    return machine.apply(_FILL, active, value, other)


def store(machine: Machine, target: Target, value: Tensor) -> None:
    launch = launch_of(machine)
    if value.ndim > target.rank:
        target = target.in_each_program(machine)
    for part in launch.parts(machine, target.addresses, target.active, value.dtype, "writes"):
        note_write(machine, part, target.rank, value)
        offsets = part.offsets if part.lanes is None else part.offsets[part.lanes]
        part.argument.memory.write(
            machine, offsets, value if part.lanes is None else picked(machine, part, value)
        )
        launch.changes += 1


def picked(machine: Machine, part: Part, value: Tensor) -> Tensor:
    """The elements in the part's lanes, flat."""
    shape, lanes = part.offsets.shape, ... if part.lanes is None else part.lanes
    return move(machine, lambda array: np.broadcast_to(array, shape)[lanes].reshape(-1), value)


def _shared(machine: Machine, part: Part, rank: int, lanes: Array | None) -> tuple[Array, Array, Array]:
    """For each lane of each program: its element, the number of its program, and whether it is active."""
    grid = launch_of(machine).grid
    numbers = np.ravel_multi_index(tuple(running(machine).T), grid, order="F").reshape(-1, *[1] * rank)
    elements, programs, active = np.broadcast_arrays(
        part.offsets // part.argument.memory.unit, numbers, True if lanes is None else lanes
    )
    return elements, programs, active


def _note_read(machine: Machine, part: Part, rank: int, dtype: DType) -> None:
    if (sharing := part.argument.memory.sharing) is None:
        return
    elements, programs, active = _shared(machine, part, rank, part.lanes)
    if not sharing.is_filled:
        sharing.note_read(elements[active], programs[active])
    elif (racing := active & sharing.changed_by_others(elements, programs)).any():
        words = f"the kernel reads an element of {part.argument.name} that another program writes"
        machine.stray(Diagnosis(f"{words}, and nothing orders the two", Problem.RACE), racing, dtype)


def note_write(machine: Machine, part: Part, rank: int, value: Tensor | None) -> None:
    """A write of the value that is there already changes nothing. Without one, each lane may."""
    memory, changes = part.argument.memory, part.lanes
    if memory.sharing is None or memory.sharing.is_filled:
        return
    if value is not None:
        old, new = peek(memory.read(machine, part.offsets, value.dtype)), peek(value)
        changes = (old != new) & ((old == old) | (new == new)) & (True if changes is None else changes)
    elements, programs, active = _shared(machine, part, rank, changes)
    memory.sharing.note_change(elements[active], programs[active])
