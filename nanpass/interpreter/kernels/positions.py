"""Indices, sizes and slices as MLIR's own dialects give them. What is out of bounds is an error."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import MemRef, Shaped, Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

# In a list of static values: the next operand gives this one.
DYNAMIC = -(1 << 63)


def integers(machine: Machine, values: Iterable[Tensor]) -> Iterator[int]:
    return (int(machine.use(value)) for value in values)


def merged(static: Iterable[int], dynamic: Iterator[Any]) -> list[Any]:
    return [take(dynamic) if entry == DYNAMIC else entry for entry in static]


def take(operands: Iterator[Any]) -> Any:
    for operand in operands:
        return operand
    raise ValueError("an operand is missing")


def spell(shape: Iterable[int]) -> str:
    return "x".join("?" if size < 0 else str(size) for size in shape) or "a scalar"


def sized(machine: Machine, type_: Attribute, sizes: Iterable[Tensor]) -> tuple[int, ...]:
    """The type's shape, with operands for its dynamic sizes."""
    dynamic = integers(machine, sizes)
    shape = tuple(take(dynamic) if size < 0 else size for size in shape_of(type_))
    if any(size < 0 for size in shape):
        raise ProgramError(f"the shape {list(shape)} has a negative size")
    machine.limits.check_size(shape, dtype_of(type_).itemsize)
    return shape


def check_fits(shape: Sequence[int], static_shape: Sequence[int]) -> None:
    if len(shape) != len(static_shape) or any(0 <= fixed != size for size, fixed in zip(shape, static_shape)):
        raise ProgramError(f"the shape is {spell(shape)}, where {spell(static_shape)} is needed")


def check_same_size(shape: Sequence[int], new_shape: Sequence[int]) -> None:
    if math.prod(shape) != math.prod(new_shape) or any(size < 0 for size in new_shape):
        raise ProgramError(f"the shape {list(shape)} cannot be reshaped to {list(new_shape)}")


def collapsed(shape: Sequence[int], groups: Sequence[Sequence[int]]) -> list[int]:
    return [math.prod(shape[axis] for axis in group) for group in groups]


def check_indices(indices: Sequence[Any], shape: Sequence[int]) -> None:
    """Each index is an integer or an array of them."""
    for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
        if isinstance(index, int) or not index.ndim:
            least = most = int(index)
        elif index.size:
            least, most = int(index.min()), int(index.max())
        else:
            continue
        if least < 0 or most >= size:
            wrong = least if least < 0 else most
            raise ProgramError(f"index {wrong} is out of bounds for dimension {axis} of shape {spell(shape)}")


def storage_positions(memref: MemRef, indices: Sequence[Any]) -> Any:
    check_indices(indices, memref.shape)
    return sum((index * stride for index, stride in zip(indices, memref.strides)), memref.offset)


def _extract(array: Array, *indices: Array) -> Any:
    if not indices:
        return array  # a 0-d tensor, or the lanes that stand for one
    check_indices(indices, array.shape)
    return array[indices]


def extraction(count: int) -> Primitive:
    """Takes an array and `count` indices, one an axis. The indices may be arrays that broadcast."""
    return Primitive(Role.MOVE, _extract, indices=tuple(range(1, count + 1)))


def updated(where: Any, array: Array, update: Array) -> Array:
    result = array.copy()
    result[where] = update
    return result


def dimension(op: Operation) -> Routine:
    def routine(machine: Machine, source: Shaped, index: Tensor) -> Sequence[Tensor]:
        axis = machine.use(index)
        if axis.min() < 0 or axis.max() >= source.ndim:
            raise ProgramError(f"the shape {spell(source.shape)} has no dimension {axis.flat[0]}")
        return [np.asarray(np.array(source.shape, np.int64)[axis])]

    return routine


def rank(op: Operation) -> Routine:
    return lambda machine, source: [np.asarray(source.ndim, np.int64)]


class Slicing:
    """The offsets, sizes and strides of an op such as `extract_slice` or `subview`."""

    def __init__(self, op: Operation, slice_type: Attribute) -> None:
        self.static = [decoded(op, f"static_{name}") for name in ("offsets", "sizes", "strides")]
        wanted = [DYNAMIC if size < 0 else size for size in shape_of(slice_type)]
        self.kept: list[int] = []
        """The axes that the slice's type has; it may leave out those of size 1."""
        for axis, size in enumerate(self.static[1]):
            if size != 1 or wanted[len(self.kept) : len(self.kept) + 1] == [1]:
                self.kept.append(axis)

    def resolve(self, machine: Machine, operands: Iterable[Tensor]) -> list[list[int]]:
        dynamic = integers(machine, operands)
        return [merged(static, dynamic) for static in self.static]

    def ranges(self, machine: Machine, operands: Iterable[Tensor], shape: Sequence[int]) -> list[range]:
        ranges = []
        for axis, (offset, size, stride) in enumerate(zip(*self.resolve(machine, operands), strict=True)):
            last = offset + (size - 1) * stride
            if size < 0 or size and not (0 <= offset < shape[axis] and 0 <= last < shape[axis]):
                raise ProgramError(
                    f"the slice at offset {offset}, of size {size} and stride {stride}, "
                    f"is out of bounds for dimension {axis} of shape {spell(shape)}"
                )
            step = stride if size > 1 else 1
            ranges.append(range(offset, offset + size * step, step) if size else range(0))
        return ranges

    def index(self, ranges: Sequence[range]) -> tuple[Any, ...]:
        """Indexes an array so as to give the slice, without the axes that its type leaves out."""
        parts = (
            slice(r.start, r.stop if r.stop >= 0 else None, r.step) if axis in self.kept else r.start
            for axis, r in enumerate(ranges)
        )
        return (*parts, ...)
