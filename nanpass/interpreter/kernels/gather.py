"""Reading slices of an array at computed positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nanpass.interpreter.kernels.windows import strided_view
from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


def as_positions(indices: Array) -> Array:
    """Integers of any type as int64. One that is too large for it stays out of every range."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.iinfo(np.int64).max)
    return np.asarray(indices).astype(np.int64, copy=False)


def start_positions(indices: Array, index_vector_dim: int, batching_dims: Sequence[int]) -> Array:
    """The index vectors along the first axis, each followed by its own position along `batching_dims`."""
    indices = as_positions(indices)
    vectors = indices[None] if index_vector_dim == indices.ndim else np.moveaxis(indices, index_vector_dim, 0)
    if not batching_dims:
        return vectors
    shape = vectors.shape[1:]
    grid = np.indices(shape, sparse=True)
    own: list[Array] = [
        np.broadcast_to(grid[dim - (dim > index_vector_dim)], (1, *shape)) for dim in batching_dims
    ]
    return np.concatenate([vectors, *own])


@dataclass(frozen=True)
class GatherDimensions:
    """As in StableHLO's `gather`."""

    offset_dims: Sequence[int] = ()
    collapsed_slice_dims: Sequence[int] = ()
    operand_batching_dims: Sequence[int] = ()
    start_indices_batching_dims: Sequence[int] = ()
    start_index_map: Sequence[int] = ()
    index_vector_dim: int = 0


def gather(dims: GatherDimensions, slice_sizes: Sequence[int]) -> Primitive:
    """Takes the operand and the start indices, which are clamped so that each slice is within bounds."""
    indexed = [*dims.start_index_map, *dims.operand_batching_dims]
    dropped = {*dims.collapsed_slice_dims, *dims.operand_batching_dims}
    kept = [axis for axis in range(len(slice_sizes)) if axis not in dropped]
    window = [slice_sizes[axis] for axis in kept]

    def kernel(operand: Array, start_indices: Array) -> Array:
        _check_slice_fits(slice_sizes, operand.shape)
        starts = start_positions(start_indices, dims.index_vector_dim, dims.start_indices_batching_dims)
        batch_shape = starts.shape[1:]
        counts = [operand.shape[axis] - (1 if axis in dropped else slice_sizes[axis]) + 1 for axis in indexed]
        shape = (*batch_shape, *window)
        if 0 in shape:
            slices = np.empty(shape, operand.dtype)
        elif operand.size == 0:
            raise ValueError("the operand has no element to gather")
        else:
            every = strided_view(operand, counts + window, [operand.strides[axis] for axis in indexed + kept])
            clamped = [np.clip(start, 0, count - 1) for start, count in zip(starts, counts, strict=True)]
            slices = np.broadcast_to(every[(*clamped, ...)], shape)
        return np.moveaxis(slices, range(len(batch_shape), len(shape)), dims.offset_dims)

    return Primitive(Role.MOVE, kernel, indices=(1,))


def dynamic_slice(slice_sizes: Sequence[int]) -> Primitive:
    """Takes the operand and one start an axis, which is clamped."""

    def kernel(operand: Array, *starts: Array) -> Array:
        return np.asarray(operand[_clamped_slices(starts, slice_sizes, operand.shape)])

    return Primitive(Role.MOVE, kernel, indices=tuple(range(1, len(slice_sizes) + 1)))


def dynamic_update_slice(rank: int, spare: object = None) -> Primitive:
    """Takes the operand, the update and one start an axis, which is clamped.

    An operand that is `spare` has no other reader, and is updated in place, once.
    """

    def kernel(operand: Array, update: Array, *starts: Array) -> Array:
        nonlocal spare
        result, spare = (operand, None) if operand is spare else (operand.copy(), spare)
        result[_clamped_slices(starts, update.shape, operand.shape)] = update
        return result

    return Primitive(Role.MOVE, kernel, indices=tuple(range(2, rank + 2)))


def _clamped_slices(starts: Sequence[Array], sizes: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    _check_slice_fits(sizes, shape)
    clamped = (
        min(max(int(start), 0), bound - size) for start, size, bound in zip(starts, sizes, shape, strict=True)
    )
    return tuple(slice(start, start + size) for start, size in zip(clamped, sizes))


def _check_slice_fits(sizes: Sequence[int], shape: Sequence[int]) -> None:
    if not all(0 <= size <= bound for size, bound in zip(sizes, shape, strict=True)):
        raise ValueError(f"a slice of shape {list(sizes)} does not fit in {list(shape)}")
