"""The TOSA ops that move data, and its shapes, which are held as arrays of integers."""

import math
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.kernels.positions import check_indices, spell, updated
from nanpass.interpreter.kernels.windows import pad
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row, primitive
from nanpass.interpreter.tables import arith
from nanpass.interpreter.tables.tensor import concatenated, reshaped
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.semantics.roles import Role


def _concat(op: Operation) -> Routine:
    axis = decoded(op, "axis")
    return lambda machine, *parts: [concatenated(machine, parts, axis)]


def _pad(machine: Machine, source: Tensor, padding: Tensor, value: Tensor) -> Sequence[Tensor]:
    edges = machine.use(padding).tolist()
    return [pad(machine, source, reshaped(machine, value, ()), edges[::2], edges[1::2])]


def _reshape(machine: Machine, source: Tensor, shape: Tensor) -> Sequence[Tensor]:
    sizes = machine.use(shape).tolist()
    known = max(math.prod(size for size in sizes if size != -1), 1)
    return [reshaped(machine, source, [source.size // known if size == -1 else size for size in sizes])]


def _slice(machine: Machine, source: Tensor, start: Tensor, size: Tensor) -> Sequence[Tensor]:
    starts, sizes = machine.use(start).tolist(), machine.use(size).tolist()
    where = [
        slice(first, bound if count == -1 else first + count)
        for first, count, bound in zip(starts, sizes, source.shape, strict=True)
    ]
    if not all(0 <= part.start <= part.stop <= bound for part, bound in zip(where, source.shape)):
        raise ProgramError(
            f"the slice at {starts} of size {sizes} is out of bounds for {spell(source.shape)}"
        )
    return [move(machine, itemgetter(tuple(where)), source)]


def _tile(machine: Machine, source: Tensor, multiples: Tensor) -> Sequence[Tensor]:
    counts = machine.use(multiples).tolist()
    shape = [count * size for count, size in zip(counts, source.shape, strict=True)]
    machine.limits.check_size(shape, source.dtype.itemsize)
    # TOSA spells a broadcast as a tile, and that can stay a view.
    if all(1 in pair for pair in zip(counts, source.shape)):
        return [move(machine, lambda array: np.broadcast_to(array, shape), source)]
    return [move(machine, lambda array: np.tile(array, counts), source)]


def _rows(machine: Machine, values: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    where = np.arange(indices.shape[0])[:, None], machine.use(indices)
    check_indices(where, values.shape[:2])
    return where


def _gather(machine: Machine, values: Tensor, indices: Tensor) -> Sequence[Tensor]:
    return [move(machine, itemgetter(_rows(machine, values, indices)), values)]


def _scatter(machine: Machine, values: Tensor, indices: Tensor, updates: Tensor) -> Sequence[Tensor]:
    return [move(machine, partial(updated, _rows(machine, values, indices)), values, updates)]


def _dim(op: Operation) -> Routine:
    axis = decoded(op, "axis")
    return lambda machine, source: [np.array([source.shape[axis]], np.int64)]


ROWS = {
    "tosa.const": arith.constant("values", "value"),
    "tosa.const_shape": arith.constant("values", "value"),
    "tosa.dim": Row(Role.SHAPE, _dim),
    "tosa.identity": Row(Role.MOVE, lambda op: lambda machine, source: [source]),
    "tosa.concat": Row(Role.MOVE, _concat),
    "tosa.pad": Row(Role.MOVE, lambda op: _pad),
    "tosa.reshape": Row(Role.MOVE, lambda op: _reshape),
    "tosa.reverse": primitive(Role.MOVE, lambda op: partial(np.flip, axis=decoded(op, "axis"))),
    "tosa.slice": Row(Role.MOVE, lambda op: _slice),
    "tosa.tile": Row(Role.MOVE, lambda op: _tile),
    "tosa.transpose": primitive(Role.MOVE, lambda op: partial(np.transpose, axes=decoded(op, "perms"))),
    "tosa.gather": Row(Role.MOVE, lambda op: _gather),
    "tosa.scatter": Row(Role.MOVE, lambda op: _scatter),
}
