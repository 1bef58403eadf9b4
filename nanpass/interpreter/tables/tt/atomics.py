"""Atomic updates. Lanes take their turns in the order of the grid, and then of the block."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels import combining
from nanpass.interpreter.kernels.scatter import scatter_rows
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.tt.memory import Part, launch_of
from nanpass.interpreter.tables.tt.programs import SELECT, running, running_as, unless_unset
from nanpass.interpreter.tables.tt.transfers import Target, note_write, picked
from nanpass.interpreter.tables.tt.windows import described
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.attributes import decoded
from nanpass.ir.triton.types import block_rank, pointee
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import Array, is_float
from nanpass.semantics.bits import as_unsigned
from nanpass.semantics.problems import Diagnosis
from nanpass.semantics.roles import Role

_EXCHANGE, _SWAP = "exchange", "compare and swap"
# By Triton's numbers, as the kinds of `combining`.
_KINDS = dict(enumerate(["and", "or", "xor", "add", "add", "maxsi", "minsi", "maxui", "minui", _EXCHANGE], 1))
_DESCRIPTOR_KINDS = {1: "add", 2: "min", 3: "max", 6: "and", 7: "or", 8: "xor"}
_MASKED = Diagnosis("a lane that this atomic masks off is used, and its old value is undefined")


def _update(machine: Machine, target: Target, kind: str, values: Sequence[Tensor], gives_old: bool) -> Tensor:
    """The values from before, if they are wanted. A swap has the expected values before the new ones."""
    target, dtype = target.in_each_program(machine), values[0].dtype
    old: Tensor = np.broadcast_to(np.zeros((), dtype), target.addresses.shape)
    for part in launch_of(machine).parts(machine, target.addresses, target.active, dtype, "writes"):
        note_write(machine, part, target.rank, None)
        lanes = np.arange(old.size) if part.lanes is None else np.flatnonzero(part.lanes)
        flat = [picked(machine, part, value) for value in values]
        # No axis of what follows stands for the programs.
        with running_as(machine, running(machine)[: len(running(machine)) == 1]):
            if gives_old or kind == _SWAP:
                old = _in_turn(machine, part, lanes, kind, flat, old)
            else:
                _at_once(machine, part, lanes, kind, flat[0])
    if gives_old and target.active is not None and not target.active.all():
        return unless_unset(machine, old, ~target.active, _MASKED)
    return old


def _at_once(machine: Machine, part: Part, lanes: Array, kind: str, value: Tensor) -> None:
    def fold(
        machine: Machine, stacked: Sequence[Tensor], starts: Sequence[Tensor], axes: Sequence[int]
    ) -> Sequence[Tensor]:
        return [combining.reduce(machine, kind, stacked[0], starts[0], axes)]

    memory, (offsets, rows) = part.argument.memory, np.unique(part.offsets.flat[lanes], return_inverse=True)
    before = memory.read(machine, offsets, value.dtype)
    (after,) = scatter_rows(machine, [before], rows, [value], None if kind == _EXCHANGE else fold)
    _write(machine, part, offsets, before, after)


def _in_turn(
    machine: Machine, part: Part, lanes: Array, kind: str, values: Sequence[Tensor], old: Tensor
) -> Tensor:
    """Each round takes the first lane that is left for each address."""
    offsets, left = part.offsets.flat[lanes], np.arange(len(lanes))
    while len(left):
        firsts = np.unique(offsets[left], return_index=True)[1]
        turn, left = left[firsts], np.delete(left, firsts)
        *expected, new = (move(machine, itemgetter(turn), value) for value in values)
        before = part.argument.memory.read(machine, offsets[turn], new.dtype)
        if kind == _SWAP:
            matches = as_unsigned(machine.use(before)) == as_unsigned(machine.use(expected[0]))
            new = machine.apply(SELECT, matches, new, before)
        elif kind != _EXCHANGE:
            new = combining.combine(machine, kind, before, new)
        _write(machine, part, offsets[turn], before, new)
        old = move(machine, partial(_put, lanes[turn]), old, before)
    return old


def _write(machine: Machine, part: Part, offsets: Array, before: Tensor, after: Tensor) -> None:
    launch_of(machine).changes += peek(before).tobytes() != peek(after).tobytes()
    part.argument.memory.write(machine, offsets, after)


def _put(lanes: Array, array: Array, part: Array) -> Array:
    result = np.array(array)
    result.flat[lanes] = part
    return result


def _atomic(kind_of: Callable[[Operation], str]) -> Row:
    def prepare(op: Operation) -> Routine:
        kind, rank, gives_old = kind_of(op), block_rank(op.operands[0].type), bool(op.results[0].first_use)
        count = 1 + (kind == _SWAP)

        def routine(machine: Machine, pointers: Tensor, *others: Tensor) -> Sequence[Tensor]:
            target = Target.of(machine, pointers, next(iter(others[count:]), None), rank)
            return [_update(machine, target, kind, others[:count], gives_old)]

        return routine

    return Row(Role.OPAQUE, prepare)


def _descriptor_reduce(op: Operation) -> Routine:
    held, shape = pointee(op.operands[0].type), shape_of(op.operands[1].type)
    kind = _DESCRIPTOR_KINDS.get(decoded(op, "kind"))
    if kind is None:
        raise UnsupportedError("this kind of reduction is not supported")
    if kind in ("min", "max"):
        kind += "numf" if is_float(held.dtype) else "ui" if held.is_unsigned else "si"

    def routine(machine: Machine, row: Tensor, value: Tensor, *indices: Tensor) -> tuple[()]:
        _update(machine, described(machine, row, held, indices, shape), kind, [value], False)
        return ()

    return routine


ROWS = {
    "tt.atomic_rmw": _atomic(lambda op: _KINDS[decoded(op, "atomic_rmw_op")]),
    "tt.atomic_cas": _atomic(lambda op: _SWAP),
    "tt.descriptor_reduce": Row(Role.OPAQUE, _descriptor_reduce),
}
