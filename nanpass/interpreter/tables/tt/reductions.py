"""The ops with a scalar body. One that is no known function combines lanes in a tree, as a GPU does."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels.reduction import Fold, reduction
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables.tt.programs import SELECT, on_lanes
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics import arithmetic, bits
from nanpass.semantics.roles import Role

# Any other function may start from the first lane, since it does no harm to take that twice.
_IDENTITIES = ((arithmetic.ADD, -0.0), (arithmetic.MULTIPLY, 1), (bits.XOR, 0))


def _along(axis: int, index: int | slice, array: Array) -> Array:
    return array[(..., index, *[slice(None)] * (-1 - axis))]


def _take(machine: Machine, values: Sequence[Tensor], axis: int, index: int | slice) -> list[Tensor]:
    return [move(machine, partial(_along, axis, index), value) for value in values]


def _alike(machine: Machine, values: Sequence[Tensor]) -> list[Tensor]:
    shape = np.broadcast_shapes(*(value.shape for value in values))
    return [broadcast(machine, value, shape) for value in values]


def _axis(op: Operation) -> tuple[int, int, int]:
    """From the end; its length; and the rank."""
    shape = shape_of(op.operands[0].type)
    axis = decoded(op, "axis") - len(shape)
    if shape[axis].bit_count() != 1:
        raise UnsupportedError("the length of its axis is not a power of two")
    return axis, shape[axis], len(shape)


def _reduce(op: Operation) -> Routine:
    (axis, length, rank), fold = _axis(op), Fold.of_region(op.regions[0])
    function = fold.function
    identity = next((number for it, number in _IDENTITIES if function and function.is_one_of(it)), None)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        values = _alike(machine, operands)
        if function is None and fold.pairing is None:
            for _ in range(length.bit_length() - 1):
                halves = [
                    it for first in (0, 1) for it in _take(machine, values, axis, slice(first, None, 2))
                ]
                values = on_lanes(machine, fold.body, halves, rank)
            return _take(machine, values, axis, 0)
        axes = [values[0].ndim + axis]
        starts = (
            _take(machine, values, axis, 0)
            if identity is None
            else [np.asarray(identity).astype(values[0].dtype)]
        )
        if function is None:
            return fold(machine, values, starts, axes)
        return [machine.apply(reduction(function, axes), *values, *starts)]

    return routine


def _scan(op: Operation) -> Routine:
    (axis, length, rank), body = _axis(op), prepare_region(op.regions[0])
    order = slice(None, None, -1 if decoded(op, "reverse", False) else 1)

    def joined(*parts: Array) -> Array:
        return np.concatenate(parts, axis)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        values = _take(machine, _alike(machine, operands), axis, order)
        for reach in (1 << power for power in range(length.bit_length() - 1)):
            earlier, later, done = (
                _take(machine, values, axis, part)
                for part in (slice(-reach), slice(reach, None), slice(reach))
            )
            combined = on_lanes(machine, body, [*earlier, *later], rank)
            values = [move(machine, joined, *parts) for parts in zip(done, combined)]
        return _take(machine, values, axis, order)

    return routine


def _map(op: Operation) -> Routine:
    body, rank = prepare_region(op.regions[0]), len(shape_of(op.operands[0].type))
    if decoded(op, "pack") != 1:
        raise UnsupportedError("which lanes are packed together depends on the GPU")
    return lambda machine, *values: on_lanes(machine, body, values, rank)


def _histogram(op: Operation) -> Routine:
    (bins,) = shape_of(op.results[0].type)

    def count(values: Array) -> Array:
        rows = np.where((values >= 0) & (values < bins), values, bins).reshape(-1, values.shape[-1])
        counts = np.bincount(
            (rows + np.arange(len(rows))[:, None] * (bins + 1)).ravel(), None, len(rows) * (bins + 1)
        )
        return counts.reshape(*values.shape[:-1], -1)[..., :bins].astype(np.int32)

    counting = Primitive(Role.OPAQUE, count, reach=lambda _, mask, arrays: mask.max(-1, keepdims=True))

    def routine(machine: Machine, values: Tensor, mask: Tensor | None = None) -> Sequence[Tensor]:
        if mask is not None:
            values = machine.apply(SELECT, mask, values, np.asarray(-1, values.dtype))
        return [machine.apply(counting, values)]

    return routine


ROWS = {
    "tt.reduce": Row(Role.REDUCE, _reduce),
    "tt.scan": Row(Role.STRUCTURED, _scan),
    "tt.map_elementwise": Row(Role.STRUCTURED, _map),
    "tt.histogram": Row(Role.OPAQUE, _histogram),
    "tt.reduce.return": YIELD,
    "tt.scan.return": YIELD,
    "tt.map_elementwise.return": YIELD,
}
