"""The `tensor` dialect."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np
from xdsl.dialects.builtin import UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.body import Body, prepare_region
from nanpass.interpreter.kernels import casts, positions
from nanpass.interpreter.kernels.buffers import unwritten_tensor
from nanpass.interpreter.kernels.positions import Slicing, check_fits, integers, merged, sized, updated
from nanpass.interpreter.kernels.windows import pad
from nanpass.interpreter.lanes import broadcast, move, run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.values import Shaped, Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import DType
from nanpass.semantics.facts import always
from nanpass.semantics.roles import Role


def empty(op: Operation) -> Routine:
    type_, dtype = op.results[0].type, dtype_of(op.results[0].type)
    return lambda machine, *sizes: [unwritten_tensor(machine, sized(machine, type_, sizes), dtype)]


def cast(op: Operation) -> Routine:
    type_ = op.results[0].type

    def routine(machine: Machine, source: Shaped) -> Sequence[Shaped]:
        if not isinstance(type_, UnrankedTensorType | UnrankedMemRefType):
            check_fits(source.shape, shape_of(type_))
        return [source]

    return routine


def reshaped(machine: Machine, source: Tensor, shape: Sequence[int]) -> Tensor:
    positions.check_same_size(source.shape, shape)
    return move(machine, lambda array: array.reshape(shape), source)


def concatenated(machine: Machine, parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(parts[0].shape)
    shape[axis] = -1
    for part in parts:
        check_fits(part.shape, shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    machine.limits.check_size(shape, parts[0].dtype.itemsize)
    return move(machine, lambda *arrays: np.concatenate(arrays, axis), *parts)


def _concat(op: Operation) -> Routine:
    axis = decoded(op, "dim")
    return lambda machine, *parts: [concatenated(machine, parts, axis)]


def _insert(machine: Machine, scalar: Tensor, dest: Tensor, *indices: Tensor) -> Sequence[Tensor]:
    where = tuple(integers(machine, indices))
    positions.check_indices(where, dest.shape)
    return [move(machine, partial(updated, where), dest, scalar)]


def _from_elements(op: Operation) -> Primitive:
    shape, dtype = shape_of(op.results[0].type), dtype_of(op.results[0].type)
    return Primitive(
        Role.MOVE, lambda *parts: (np.stack(parts) if parts else np.empty(0, dtype)).reshape(shape)
    )


def _splat(op: Operation) -> Routine:
    type_ = op.results[0].type
    return lambda machine, scalar, *sizes: [broadcast(machine, scalar, sized(machine, type_, sizes))]


def _extract_slice(op: Operation) -> Routine:
    slicing = Slicing(op, op.results[0].type)

    def routine(machine: Machine, source: Tensor, *operands: Tensor) -> Sequence[Tensor]:
        where = slicing.index(slicing.ranges(machine, operands, source.shape))
        return [move(machine, itemgetter(where), source)]

    return routine


def insert_slice(op: Operation) -> Routine:
    slicing = Slicing(op, op.operands[0].type)

    def routine(machine: Machine, source: Tensor, dest: Tensor, *operands: Tensor) -> Sequence[Tensor]:
        ranges = slicing.ranges(machine, operands, dest.shape)
        check_fits(source.shape, [len(ranges[axis]) for axis in slicing.kept])
        return [move(machine, partial(updated, slicing.index(ranges)), dest, source)]

    return routine


def _generated(machine: Machine, body: Body, shape: tuple[int, ...], dtype: DType) -> Tensor:
    return run_lanes(machine, body, np.indices(shape, np.int64, sparse=True), shape, [dtype])[0]


def _generate(op: Operation) -> Routine:
    body, type_ = prepare_region(op.regions[0]), op.results[0].type
    return lambda machine, *sizes: [_generated(machine, body, sized(machine, type_, sizes), dtype_of(type_))]


def _pad(op: Operation) -> Routine:
    body, static = prepare_region(op.regions[0]), (decoded(op, "static_low"), decoded(op, "static_high"))
    uniform = all(index.first_use is None for index in op.regions[0].block.args)

    def routine(machine: Machine, source: Tensor, *operands: Tensor) -> Sequence[Tensor]:
        dynamic = integers(machine, operands)
        low, high = (merged(edge, dynamic) for edge in static)
        shape = tuple(map(sum, zip(low, source.shape, high, strict=True)))
        if min(shape, default=0) < 0:
            raise ProgramError(f"the padded shape {list(shape)} has a negative size")
        machine.limits.check_size(shape, source.dtype.itemsize)
        padding = _generated(machine, body, (1,) * len(shape) if uniform else shape, source.dtype)
        return [pad(machine, source, padding, low, high)]

    return routine


def _collapse_shape(op: Operation) -> Routine:
    groups = decoded(op, "reassociation")
    return lambda machine, source: [reshaped(machine, source, positions.collapsed(source.shape, groups))]


def _expand_shape(op: Operation) -> Routine:
    static = decoded(op, "static_output_shape")
    return lambda machine, source, *sizes: [
        reshaped(machine, source, merged(static, integers(machine, sizes)))
    ]


def _reshape(machine: Machine, source: Tensor, shape: Tensor) -> Sequence[Tensor]:
    return [reshaped(machine, source, machine.use(shape).tolist())]


def _coordinates(machine: Machine, indices: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...]:
    """The index vectors along the last axis, as one array for each indexed axis."""
    coordinates = tuple(np.moveaxis(machine.use(indices), -1, 0))
    positions.check_indices(coordinates, shape)
    return coordinates


def _gather(op: Operation) -> Routine:
    axes, rank = decoded(op, "gather_dims"), len(shape_of(op.results[0].type))

    def routine(machine: Machine, source: Tensor, indices: Tensor) -> Sequence[Tensor]:
        where = _coordinates(machine, indices, [source.shape[axis] for axis in axes])
        slices = move(machine, lambda array: np.moveaxis(array, axes, range(len(axes)))[where], source)
        units = [indices.ndim - 1 + axis for axis in axes]
        return [slices if slices.ndim == rank else move(machine, lambda x: np.expand_dims(x, units), slices)]

    return routine


def _scatter(op: Operation) -> Routine:
    axes = decoded(op, "scatter_dims")
    front = range(len(axes))

    def routine(machine: Machine, source: Tensor, dest: Tensor, indices: Tensor) -> Sequence[Tensor]:
        where = _coordinates(machine, indices, [dest.shape[axis] for axis in axes])
        shape = [*indices.shape[:-1], *(size for axis, size in enumerate(dest.shape) if axis not in axes)]
        moved = move(machine, lambda array: np.moveaxis(array, axes, front), dest)
        result = move(machine, partial(updated, where), moved, reshaped(machine, source, shape))
        return [move(machine, lambda array: np.moveaxis(array, front, axes), result)]

    return routine


FROM_ELEMENTS = Row(Role.MOVE, _from_elements)

ROWS = {
    "tensor.empty": Row(Role.EMPTY, empty),
    "tensor.dim": Row(Role.SHAPE, positions.dimension, lanewise=True),
    "tensor.rank": Row(Role.SHAPE, positions.rank, lanewise=True),
    "tensor.cast": Row(Role.MOVE, cast).having(is_view=True),
    "tensor.bitcast": casts.BITCAST.having(reinterprets=True),
    "tensor.extract": Row(Role.MOVE, lambda op: positions.extraction(len(op.operands) - 1), lanewise=True),
    "tensor.insert": Row(Role.MOVE, lambda op: _insert).having(writes_part=1),
    "tensor.from_elements": FROM_ELEMENTS,
    "tensor.splat": Row(Role.MOVE, _splat).having(splats=True),
    "tensor.extract_slice": Row(Role.MOVE, _extract_slice).having(
        is_view=True, moves_lanes=True, slices=True
    ),
    "tensor.insert_slice": Row(Role.MOVE, insert_slice).having(writes_part=1),
    "tensor.parallel_insert_slice": Row(Role.MOVE, insert_slice).having(writes_part=1),
    "tensor.concat": Row(Role.MOVE, _concat),
    "tensor.collapse_shape": Row(Role.MOVE, _collapse_shape).having(is_view=True),
    "tensor.expand_shape": Row(Role.MOVE, _expand_shape).having(is_view=True),
    "tensor.reshape": Row(Role.MOVE, lambda op: _reshape),
    "tensor.gather": Row(Role.MOVE, _gather),
    "tensor.scatter": Row(Role.MOVE, _scatter),
    "tensor.generate": Row(Role.STRUCTURED, _generate),
    "tensor.pad": Row(Role.STRUCTURED, _pad).having(pads=always),
    "tensor.yield": YIELD,
}
