"""The `vector` ops that read and write memrefs and tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from nanpass.interpreter.kernels.buffers import read_lanes, window, write_lanes
from nanpass.interpreter.kernels.contraction import align
from nanpass.interpreter.kernels.positions import integers
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import Shaped, Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role

# The indices of a vector's lanes, and which of the lanes are active.
_Accesses = tuple[Sequence[Any], Array]


def surrounding_mask(machine: Machine) -> Tensor | None:
    """The mask of the `vector.mask` whose region holds the running op."""
    return machine.state.get(("mask", machine.step.op))


class _Transfer:
    """Where the lanes of a `transfer_read` or `transfer_write` lie."""

    def __init__(self, op: Operation, vector_type: Any, memory_type: Any) -> None:
        dtype_of(memory_type)
        self.shape = shape_of(vector_type)
        results = decoded(op, "permutation_map").results
        self.axes = [expr.position if isinstance(expr, AffineDimExpr) else None for expr in results]
        self.in_bounds = decoded(op, "in_bounds", [False] * len(self.shape))
        self.offsets = np.indices(self.shape, sparse=True)

    def lanes(
        self, machine: Machine, memory: Shaped, start: Sequence[Tensor], masks: Sequence[Tensor]
    ) -> _Accesses:
        indices: list[Any] = list(integers(machine, start))
        active = np.ones(self.shape, bool)
        for axis, offsets, in_bounds in zip(self.axes, self.offsets, self.in_bounds):
            if axis is not None:
                indices[axis] = indices[axis] + offsets
                if not in_bounds:
                    active &= indices[axis] < memory.shape[axis]
        mask = masks[0] if masks else surrounding_mask(machine)
        if mask is not None:
            # A mask has the memory's order of axes, and none that is broadcast.
            masked = sorted(axis for axis in self.axes if axis is not None)
            bits = machine.use(mask)
            active &= align(bits, masked, self.axes) if masked else bits.reshape(())
        return indices, active


def _transfer_read(op: Operation) -> Routine:
    transfer = _Transfer(op, op.results[0].type, op.operands[0].type)

    def routine(machine: Machine, source: Shaped, *operands: Tensor) -> Sequence[Tensor]:
        padding, *masks = operands[source.ndim :]
        lanes = transfer.lanes(machine, source, operands[: source.ndim], masks)
        return [read_lanes(machine, source, *lanes, padding)]

    return routine


def _transfer_write(op: Operation) -> Routine:
    transfer = _Transfer(op, op.operands[0].type, op.operands[1].type)

    def routine(machine: Machine, vector: Tensor, dest: Shaped, *operands: Tensor) -> Sequence[Tensor]:
        lanes = transfer.lanes(machine, dest, operands[: dest.ndim], operands[dest.ndim :])
        return write_lanes(machine, dest, *lanes, vector)

    return routine


def _block(machine: Machine, memory: Shaped, operands: Sequence[Tensor], shape: Sequence[int]) -> _Accesses:
    """Consecutive elements. The operands are the indices and perhaps a mask."""
    start, masks = list(integers(machine, operands[: memory.ndim])), operands[memory.ndim :]
    indices = window(start, shape) if start else []
    return indices, machine.use(masks[0]) if masks else np.ones(shape, bool)


def _compressed(
    machine: Machine, memory: Shaped, operands: Sequence[Tensor], shape: Sequence[int]
) -> _Accesses:
    """One consecutive element for each active lane."""
    *leading, last = integers(machine, operands[:-1])
    active = machine.use(operands[-1])
    return [*leading, last + active.cumsum().reshape(shape) - 1], active


def _scattered(
    machine: Machine, memory: Shaped, operands: Sequence[Tensor], shape: Sequence[int]
) -> _Accesses:
    """Each lane has its own offset, which may run on from one row into the next."""
    *start, offsets, mask = operands
    active = machine.use(mask)
    if (outer := surrounding_mask(machine)) is not None:
        active = active & machine.use(outer)
    # The offset of a lane that is not active is not used, and often undefined.
    offsets = machine.apply(Primitive(Role.SELECT, select), active, offsets, np.zeros((), offsets.dtype))
    steps = [max(math.prod(memory.shape[axis + 1 :]), 1) for axis in range(memory.ndim)]
    flat = machine.use(offsets).astype(np.int64) + np.dot(list(integers(machine, start)), steps)
    indices = []
    for step in steps:
        index, flat = np.divmod(flat, step)
        indices.append(index)
    return indices, active


def _load(op: Operation) -> Routine:
    dtype_of(op.operands[0].type)
    shape = shape_of(op.results[0].type)
    return lambda machine, base, *at: [read_lanes(machine, base, *_block(machine, base, at, shape))]


def _store(machine: Machine, vector: Tensor, base: Shaped, *at: Tensor) -> Sequence[Tensor]:
    return write_lanes(machine, base, *_block(machine, base, at, vector.shape), vector)


def _masked(locate: Callable[..., _Accesses], *, writes: bool) -> Row:
    """The last operand is the vector to write, or the one that gives the lanes that are not read."""

    def routine(machine: Machine, base: Shaped, *operands: Tensor) -> Sequence[Tensor]:
        *at, vector = operands
        lanes = locate(machine, base, at, vector.shape)
        if writes:
            return write_lanes(machine, base, *lanes, vector)
        return [read_lanes(machine, base, *lanes, vector)]

    return Row(Role.MEMORY, lambda op: routine)


ROWS = {
    "vector.transfer_read": Row(Role.MEMORY, _transfer_read),
    "vector.transfer_write": Row(Role.MEMORY, _transfer_write),
    "vector.load": Row(Role.MEMORY, _load),
    "vector.store": Row(Role.MEMORY, lambda op: _store),
    "vector.maskedload": _masked(_block, writes=False),
    "vector.maskedstore": _masked(_block, writes=True),
    "vector.expandload": _masked(_compressed, writes=False),
    "vector.compressstore": _masked(_compressed, writes=True),
    "vector.gather": _masked(_scattered, writes=False),
    "vector.scatter": _masked(_scattered, writes=True),
}
