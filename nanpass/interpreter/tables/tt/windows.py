"""Block pointers and descriptors. Each is held as a row of integers, with a group for each axis:

address, whether it pads with NaN, sizes..., strides..., offsets...
"""

from collections.abc import Collection, Sequence

import numpy as np

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.tables.tt.transfers import Target
from nanpass.interpreter.values import Tensor
from nanpass.ir.triton.types import Pointee
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


def window(
    machine: Machine, address: Tensor, numbers: Sequence[Tensor], rank: int, pads_with_nan: bool
) -> Tensor:
    """Without offsets among the numbers, they are 0."""
    fields = [address, np.asarray(pads_with_nan), *numbers, *[np.asarray(0)] * (3 * rank - len(numbers))]
    row = np.stack(np.broadcast_arrays(*map(machine.use, fields)), -1).astype(np.int64)
    return machine.apply(Primitive(Role.SHAPE, lambda: row))


def advanced(machine: Machine, row: Tensor, steps: Sequence[Tensor]) -> Tensor:
    fields = list(np.moveaxis(machine.use(row), -1, 0))
    fields[-len(steps) :] = (offset + machine.use(step) for offset, step in zip(fields[-len(steps) :], steps))
    address, pads_with_nan, *numbers = map(np.asarray, fields)
    return window(machine, address, numbers, len(steps), bool(pads_with_nan.any()))


def pads_with_nan(machine: Machine, row: Tensor) -> bool:
    return bool(machine.use(row)[..., 1].any())


def block_target(
    machine: Machine,
    row: Tensor,
    held: Pointee,
    shape: tuple[int, ...],
    checked: Collection[int] | None = None,
    rows: Tensor | None = None,
) -> Target:
    """The block at the window's offsets, as `shape`. Its sizes bound the `checked` axes, or all.

    `rows` are the indices along the first axis, for a gather or a scatter.
    """
    (dtype, block, _), fields = held, np.moveaxis(machine.use(row), -1, 0)
    rank, block = len(block), block if rows is None else shape
    address, _, *numbers = fields.reshape(fields.shape + (1,) * rank)
    active: Array = np.asarray(True)
    for axis, lanes in enumerate(np.indices(block, sparse=True)):
        size, stride, offset = numbers[axis::rank]
        index = offset + (machine.use(rows)[..., None] if rows is not None and not axis else lanes)
        address = address + index * (stride * dtype.itemsize)
        if checked is None or axis in checked:
            active = active & (index >= 0) & (index < size)
    whole = address.shape[: address.ndim - rank] + shape
    is_whole = active.all()
    return Target(
        address.reshape(whole),
        None if is_whole else np.broadcast_to(active, address.shape).reshape(whole),
        len(shape),
    )


def described(
    machine: Machine,
    row: Tensor,
    held: Pointee,
    indices: Sequence[Tensor],
    shape: tuple[int, ...],
    has_rows: bool = False,
) -> Target:
    """The block of a descriptor at these indices. With `has_rows`, the first is a tensor of rows."""
    starts = [np.asarray(0), *indices[1:]] if has_rows else indices
    return block_target(
        machine, advanced(machine, row, starts), held, shape, None, indices[0] if has_rows else None
    )
