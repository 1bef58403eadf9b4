"""The ops that arrange a block's lanes. Axes count from the end, since the programs' may be in front."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row, primitive
from nanpass.interpreter.tables.tt.programs import leading, unless_unset
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics.problems import Diagnosis
from nanpass.semantics.roles import Role

_Kernel = Callable[..., Array]


def _forms(op: Operation) -> tuple[int, tuple[int, ...]]:
    """The rank of the first operand, and the shape of the result."""
    return len(shape_of(op.operands[0].type)), shape_of(op.results[0].type)


def _range(op: Operation) -> _Kernel:
    lanes = np.arange(
        decoded(op, "start"), decoded(op, "start") + shape_of(op.results[0].type)[0], dtype=np.int32
    )
    return lambda: lanes


def _splat(op: Operation) -> _Kernel:
    shape = shape_of(op.results[0].type)
    return lambda array: np.broadcast_to(array.reshape(array.shape + (1,) * len(shape)), array.shape + shape)


def _broadcast(op: Operation) -> _Kernel:
    rank, shape = _forms(op)
    return lambda array: np.broadcast_to(array, leading(array, rank) + shape)


def _reshape(op: Operation) -> _Kernel:
    rank, shape = _forms(op)
    return lambda array: array.reshape(leading(array, rank) + shape)


def _transpose(op: Operation) -> _Kernel:
    order = [axis - len(decoded(op, "order")) for axis in decoded(op, "order")]
    return lambda array: array.transpose([*range(array.ndim - len(order)), *order])


def _split(machine: Machine, value: Tensor) -> Sequence[Tensor]:
    return [move(machine, itemgetter((..., half)), value) for half in (0, 1)]


def _gather(op: Operation) -> Routine:
    source = shape_of(op.operands[0].type)
    axis = decoded(op, "axis") - len(source)
    why = Diagnosis(f"an index of this gather lies outside the {source[axis]:,} lanes of its axis")

    def routine(machine: Machine, value: Tensor, indices: Tensor) -> Sequence[Tensor]:
        given = machine.use(indices)
        clipped = given.clip(0, source[axis] - 1)
        lead = leading(value, len(source)) or leading(given, len(source))
        lanes = np.broadcast_to(clipped, lead + shape_of(op.results[0].type))
        taken = move(
            machine, lambda it: np.take_along_axis(np.broadcast_to(it, lead + source), lanes, axis), value
        )
        return [unless_unset(machine, taken, outside, why) if (outside := clipped != given).any() else taken]

    return routine


def _moving(make_kernel: Callable[[Operation], _Kernel]) -> Row:
    return primitive(Role.MOVE, make_kernel)


ROWS = {
    "tt.make_range": primitive(Role.SHAPE, _range),
    "tt.splat": _moving(_splat).having(splats=True),
    "tt.broadcast": _moving(_broadcast).having(splats=True),
    "tt.unsplat": _moving(_reshape),
    "tt.expand_dims": _moving(_reshape),
    "tt.reshape": _moving(_reshape),
    "tt.trans": _moving(_transpose),
    "tt.cat": _moving(lambda op: lambda *arrays: np.concatenate(np.broadcast_arrays(*arrays), -1)),
    "tt.join": _moving(lambda op: lambda *arrays: np.stack(np.broadcast_arrays(*arrays), -1)),
    "tt.split": Row(Role.MOVE, lambda op: _split),
    "tt.gather": Row(Role.MOVE, _gather),
}
