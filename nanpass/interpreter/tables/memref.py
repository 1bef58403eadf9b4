"""The `memref` dialect."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Operation

from nanpass.errors import ProgramError, UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import buffers, positions
from nanpass.interpreter.kernels.combining import ATOMIC_KINDS, combine
from nanpass.interpreter.kernels.positions import Slicing, integers, merged, sized, storage_positions
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables import scf, tensor
from nanpass.interpreter.values import MemRef, Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, without_vectors
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


def _alloc(op: Operation) -> Routine:
    type_ = without_vectors(op.results[0].type)
    dtype = dtype_of(type_)
    return lambda machine, *sizes: [buffers.unwritten_buffer(machine, sized(machine, type_, sizes), dtype)]


def _alloca(op: Operation) -> Routine:
    allocate = _alloc(op)

    def routine(machine: Machine, *sizes: Tensor) -> Sequence[Value]:
        (buffer,) = allocate(machine, *sizes)
        assert isinstance(buffer, MemRef)
        buffer.storage.lifetime = machine.stack
        return [buffer]

    return routine


def _alloca_scope(op: Operation) -> Routine:
    run = scf.run_once(op)

    def routine(machine: Machine) -> Sequence[Value]:
        with machine.own_stack():
            return run(machine)

    return routine


def _dealloc(machine: Machine, memref: MemRef) -> Sequence[Value]:
    machine.free(memref.storage)
    return ()


def _realloc(op: Operation) -> Routine:
    allocate = _alloc(op)

    def routine(machine: Machine, source: MemRef, *size: Tensor) -> Sequence[Value]:
        (result,) = allocate(machine, *size)
        assert isinstance(result, MemRef)
        common = min(source.shape, result.shape)
        machine.store(replace(result, shape=common), machine.load(replace(source, shape=common)))
        machine.free(source.storage)
        return [result]

    return routine


def _position(machine: Machine, memref: MemRef, indices: Sequence[Tensor]) -> Any:
    # Python's integers are several times faster than 0-d arrays.
    at = [i if i.ndim else i.item() for i in map(machine.use, indices)]
    return storage_positions(memref, at if len(at) == memref.ndim else buffers.with_lanes(memref, at))


def _load(machine: Machine, memref: MemRef, *indices: Tensor) -> Sequence[Tensor]:
    return [machine.read(memref.storage, _position(machine, memref, indices))]


def _store(machine: Machine, value: Tensor, memref: MemRef, *indices: Tensor) -> Sequence[Tensor]:
    machine.write(memref.storage, _position(machine, memref, indices), value)
    return ()


def _copy(machine: Machine, source: MemRef, target: MemRef) -> Sequence[Tensor]:
    positions.check_fits(source.shape, target.shape)
    machine.store(target, machine.load(source))
    return ()


def _generic_atomic_rmw(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])

    def routine(machine: Machine, memref: MemRef, *indices: Tensor) -> Sequence[Value]:
        with machine.without_races():
            old = _load(machine, memref, *indices)
            _store(machine, machine.run_on_tensors(body, old)[0], memref, *indices)
        return old

    return routine


def _atomic_rmw(op: Operation) -> Routine:
    kind = ATOMIC_KINDS[decoded(op, "kind")]

    def routine(machine: Machine, value: Tensor, memref: MemRef, *indices: Tensor) -> Sequence[Value]:
        with machine.without_races():
            old = _load(machine, memref, *indices)
            new = value if kind == "assign" else combine(machine, kind, old[0], value)
            _store(machine, new, memref, *indices)
        return old

    return routine


def _get_global(op: Operation) -> Routine:
    name = decoded(op, "name")
    return lambda machine: [buffers.global_buffer(machine, name, "initial_value")]


NO_EFFECT = Row(Role.MEMORY, lambda op: lambda machine, *operands: ())
_SAME = Row(Role.MEMORY, lambda op: lambda machine, *memrefs: memrefs)


# The `memref` ops that give another view of the same memory.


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
        return MemRef.row_major(source.storage, tuple(shape))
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
    "memref.alloc": Row(Role.EMPTY, _alloc).having(takes_vector_elements=True),
    "memref.alloca": Row(Role.EMPTY, _alloca).having(takes_vector_elements=True),
    "memref.realloc": Row(Role.MEMORY, _realloc),
    "memref.dealloc": Row(Role.MEMORY, lambda op: _dealloc).having(
        has_no_access=True, makes_no_alias=True, takes_vector_elements=True
    ),
    "memref.alloca_scope": Row(Role.CONTROL, _alloca_scope).having(control=Control.SCOPE),
    "memref.alloca_scope.return": YIELD,
    "memref.get_global": Row(Role.MEMORY, _get_global),
    "memref.load": Row(Role.MEMORY, lambda op: _load, lanewise=True).having(
        loads=True, takes_vector_elements=True
    ),
    "memref.store": Row(Role.MEMORY, lambda op: _store).having(
        writes_part=1, stores=True, takes_vector_elements=True
    ),
    "memref.copy": Row(Role.MEMORY, lambda op: _copy).having(
        overwrites=1, makes_no_alias=True, takes_vector_elements=True
    ),
    "memref.atomic_rmw": Row(Role.ARITHMETIC, _atomic_rmw).having(updates=1),
    "memref.generic_atomic_rmw": Row(Role.STRUCTURED, _generic_atomic_rmw).having(updates=0),
    "memref.atomic_yield": YIELD,
    "memref.prefetch": NO_EFFECT.having(has_no_access=True),
    "memref.dim": Row(Role.SHAPE, positions.dimension, lanewise=True).having(
        makes_no_alias=True, takes_vector_elements=True
    ),
    "memref.rank": Row(Role.SHAPE, positions.rank, lanewise=True),
    "memref.cast": Row(Role.MEMORY, tensor.cast),
    "memref.memory_space_cast": _SAME,
    "memref.assume_alignment": _SAME.having(has_no_access=True),
    "memref.distinct_objects": _SAME,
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
