"""The `memref` ops that give another view of the same memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Operation

from nanpass.errors import ProgramError, UnsupportedError
from nanpass.interpreter.kernels import positions
from nanpass.interpreter.kernels.positions import Slicing, integers, merged, sized
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import MemRef, Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.semantics.roles import Role


def _subview(op: Operation) -> Routine:
    slicing = Slicing(op, op.results[0].type)

    def routine(machine: Machine, source: MemRef, *operands: Tensor) -> Sequence[Value]:
        ranges = slicing.ranges(machine, operands, source.shape)
        offset = source.offset + sum(r.start * stride for r, stride in zip(ranges, source.strides))
        shape = tuple(len(ranges[axis]) for axis in slicing.kept)
        strides = tuple(ranges[axis].step * source.strides[axis] for axis in slicing.kept)
        return [MemRef(source.storage, offset, shape, strides)]

    return routine


def _reinterpret_cast(op: Operation) -> Routine:
    slicing = Slicing(op, op.results[0].type)

    def routine(machine: Machine, source: MemRef, *operands: Tensor) -> Sequence[Value]:
        _check_layout(op, source)
        (offset,), shape, strides = slicing.resolve(machine, operands)
        machine.limits.check_size(shape, source.dtype.itemsize)
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        least, most = (offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        count = source.storage.data.size
        if min(shape, default=0) < 0 or 0 not in shape and (least < 0 or most >= count):
            raise ProgramError(
                f"the view, from element {least} to {most}, is out of bounds for {count} elements"
            )
        return [MemRef(source.storage, offset, tuple(shape), tuple(strides))]

    return routine


def _extract_strided_metadata(op: Operation) -> Routine:
    def routine(machine: Machine, source: MemRef) -> Sequence[Value]:
        _check_layout(op, source)
        numbers = (source.offset, *source.shape, *source.strides)
        return [MemRef(source.storage, 0, (), ()), *(np.asarray(number, np.int64) for number in numbers)]

    return routine


def _check_layout(op: Operation, source: MemRef) -> None:
    """Arguments and allocations are held row-major, which only an op that sees the storage can tell."""
    type_ = op.operands[0].type
    if not isinstance(type_, builtin.MemRefType) or isinstance(type_.layout, builtin.NoneAttr):
        return
    strides = type_.layout.get_strides()
    if strides is not None and isinstance(type_.layout, builtin.StridedLayoutAttr):
        pairs = [
            (fixed, held) for fixed, held, size in zip(strides, source.strides, source.shape) if size > 1
        ]
        pairs.append((type_.layout.get_offset(), source.offset))
        if 0 in source.shape or all(fixed in (None, held) for fixed, held in pairs):
            return
    raise UnsupportedError(
        f"the storage of an argument or allocation of type {type_} cannot be read directly"
    )


def _reshaped(source: MemRef, shape: Sequence[int]) -> MemRef:
    """A view, which needs the axes that it joins to be contiguous."""
    positions.check_same_size(source.shape, shape)
    if 0 in shape:
        return MemRef.allocate(tuple(shape), source.dtype)
    runs: list[tuple[int, int]] = []  # sizes and strides of contiguous axes, joined
    for size, stride in zip(source.shape, source.strides):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    strides, (left, stride) = [], (1, 1)
    for size in reversed(shape):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % size:
            raise ProgramError("the dimensions that are joined are not contiguous")
        strides.append(stride)
        left, stride = left // size, stride * size
    return MemRef(source.storage, source.offset, tuple(shape), tuple(reversed(strides)))


def _collapse_shape(op: Operation) -> Routine:
    groups = decoded(op, "reassociation")
    return lambda machine, source: [_reshaped(source, positions.collapsed(source.shape, groups))]


def _expand_shape(op: Operation) -> Routine:
    static = decoded(op, "static_output_shape")
    return lambda machine, source, *sizes: [_reshaped(source, merged(static, integers(machine, sizes)))]


def _reshape(machine: Machine, source: MemRef, shape: MemRef) -> Sequence[Value]:
    return [_reshaped(source, machine.use(machine.load(shape)).tolist())]


def _transpose(op: Operation) -> Routine:
    order = [expr.position for expr in decoded(op, "permutation").results]

    def routine(machine: Machine, source: MemRef) -> Sequence[Value]:
        shape, strides = (tuple(values[axis] for axis in order) for values in (source.shape, source.strides))
        return [replace(source, shape=shape, strides=strides)]

    return routine


def _view(op: Operation) -> Routine:
    """Reads a buffer of bytes as elements of another type, as memory planners and promoted tiles do."""
    type_, dtype = op.results[0].type, dtype_of(op.results[0].type)

    def routine(machine: Machine, source: MemRef, shift: Tensor, *sizes: Tensor) -> Sequence[Value]:
        shape, start = sized(machine, type_, sizes), int(machine.use(shift))
        end = start + math.prod(shape) * dtype.itemsize
        if start < 0 or end > source.shape[0]:
            raise ProgramError(
                f"the view, from byte {start} up to {end}, is out of bounds for {source.shape[0]} bytes"
            )
        storage = source.storage.viewed_as(dtype, source.offset + start, math.prod(shape))
        return [MemRef.row_major(storage, shape)]

    return routine


def _address(machine: Machine, source: MemRef) -> Sequence[Value]:
    return [np.asarray(id(source.storage.root) + source.storage.start, np.int64)]


ROWS = {
    "memref.subview": Row(Role.MEMORY, _subview),
    "memref.view": Row(Role.MEMORY, _view),
    "memref.reinterpret_cast": Row(Role.MEMORY, _reinterpret_cast),
    "memref.extract_strided_metadata": Row(Role.MEMORY, _extract_strided_metadata),
    "memref.extract_aligned_pointer_as_index": Row(Role.SHAPE, lambda op: _address),
    "memref.collapse_shape": Row(Role.MEMORY, _collapse_shape),
    "memref.expand_shape": Row(Role.MEMORY, _expand_shape),
    "memref.reshape": Row(Role.MEMORY, lambda op: _reshape),
    "memref.transpose": Row(Role.MEMORY, _transpose),
}
