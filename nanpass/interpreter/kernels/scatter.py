"""Combining updates into an array at computed positions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np

from nanpass.interpreter.kernels.gather import start_positions
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array
from nanpass.semantics.arithmetic import ADD, MAXIMUM, MINIMUM
from nanpass.semantics.roles import Role


@dataclass(frozen=True)
class ScatterDimensions:
    """As in StableHLO's `scatter`."""

    update_window_dims: Sequence[int] = ()
    inserted_window_dims: Sequence[int] = ()
    input_batching_dims: Sequence[int] = ()
    scatter_indices_batching_dims: Sequence[int] = ()
    scatter_dims_to_operand_dims: Sequence[int] = ()
    index_vector_dim: int = 0


def scatter(
    machine: Machine,
    dims: ScatterDimensions,
    inputs: Sequence[Tensor],
    scatter_indices: Tensor,
    updates: Sequence[Tensor],
    fold: Fold | None,
) -> Sequence[Tensor]:
    """Without a fold, updates overwrite. As in XLA, a window partly out of bounds is skipped whole."""
    shape, update_shape = inputs[0].shape, updates[0].shape
    if 0 in shape or 0 in update_shape:
        return inputs
    if not machine.knows(scatter_indices) and (fold is None or fold.function in (ADD, MAXIMUM, MINIMUM)):
        # An element gets at most one update from each index vector.
        vectors = [size for axis, size in enumerate(scatter_indices.shape) if axis != dims.index_vector_dim]
        batches = [shape[axis] for axis in dims.input_batching_dims]
        count = math.prod(vectors) // math.prod(batches)
        return [_anywhere(machine, *pair, scatter_indices, count, fold) for pair in zip(inputs, updates)]
    inserted = {*dims.inserted_window_dims, *dims.input_batching_dims}
    windowed = [axis for axis in range(len(shape)) if axis not in inserted]
    update_axis = dict(zip(windowed, dims.update_window_dims, strict=True))
    window = [update_shape[update_axis[axis]] if axis in update_axis else 1 for axis in range(len(shape))]

    # The indexed axes are joined into one, so that only whole rows need a position.
    indexed = [*dims.scatter_dims_to_operand_dims, *dims.input_batching_dims]
    others = [axis for axis in range(len(shape)) if axis not in indexed]
    order = indexed + others
    update_order = [axis for axis in range(len(update_shape)) if axis not in dims.update_window_dims]
    update_order += [update_axis[axis] for axis in order if axis in update_axis]

    starts = start_positions(
        machine.use(scatter_indices), dims.index_vector_dim, dims.scatter_indices_batching_dims
    )
    targets = _target_rows(starts, [shape[axis] for axis in indexed], [window[axis] for axis in indexed])

    def as_rows(array: Array) -> Array:
        return array.transpose(order).reshape([-1] + [shape[axis] for axis in others])

    def as_update_rows(array: Array) -> Array:
        return array.transpose(update_order).reshape([len(targets)] + [window[axis] for axis in others])

    def from_rows(array: Array) -> Array:
        return array.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    rows = [move(machine, as_rows, value) for value in inputs]
    update_rows = [move(machine, as_update_rows, value) for value in updates]
    return [move(machine, from_rows, row) for row in scatter_rows(machine, rows, targets, update_rows, fold)]


def _anywhere(
    machine: Machine, value: Tensor, updates: Tensor, indices: Tensor, count: int, fold: Fold | None
) -> Tensor:
    """For a machine that stands for many indices, to which an indexed move may give any of its elements."""

    def any_of(shape: tuple[int, ...], *sources: Tensor) -> Tensor:
        def kernel(first: Array, *others: Array) -> Array:
            return np.broadcast_to(np.asarray(first[(0,) * first.ndim]), shape)

        return machine.apply(Primitive(Role.MOVE, kernel, indices=(len(sources),)), *sources, indices)

    if fold is None or fold.function is not ADD:
        return any_of(value.shape, value, updates)
    terms = any_of((count,), np.zeros((), updates.dtype), updates)
    return any_of(value.shape, *fold(machine, [terms], [any_of((), value)], [0]))


def _target_rows(starts: Array, bounds: Sequence[int], window: Sequence[int]) -> Array:
    """The row that each position of each window lands on, or -1."""
    count = math.prod(starts.shape[1:])
    first, inside, offsets = np.zeros(count, np.int64), np.ones(count, bool), np.zeros(1, np.int64)
    for start, bound, size in zip(starts.reshape(-1, count), bounds, window, strict=True):
        inside &= (start >= 0) & (start <= bound - size)
        first = first * bound + start
        offsets = np.add.outer(offsets * bound, np.arange(size)).ravel()
    return np.where(inside[:, None], first[:, None] + offsets, -1).ravel()


def scatter_rows(
    machine: Machine,
    inputs: Sequence[Tensor],
    targets: Array,
    updates: Sequence[Tensor],
    fold: Callable[[Machine, Sequence[Tensor], Sequence[Tensor], Sequence[int]], Sequence[Tensor]] | None,
) -> Sequence[Tensor]:
    """Combines row i of the updates into row `targets[i]` of the inputs, in order, unless that is -1."""
    sources = np.flatnonzero(targets >= 0)
    if not sources.size:
        return [
            machine.apply(Primitive(Role.MOVE, partial(_put, []), scatters=True), value) for value in inputs
        ]
    sources = sources[np.argsort(targets[sources], kind="stable")]
    firsts = np.flatnonzero(np.diff(targets[sources], prepend=-1))
    rows, counts = targets[sources[firsts]], np.diff(firsts, append=len(sources))
    corner = tuple(slice(size) for size in updates[0].shape[1:])

    def take(values: Sequence[Tensor], *index: Array | slice) -> list[Tensor]:
        return [move(machine, itemgetter(index), value) for value in values]

    places: list[tuple[Array | slice, ...]]
    if fold is None:
        places, pieces = [(rows, *corner)], [take(updates, sources[firsts + counts - 1])]
    else:
        # Rows with equally many updates are folded together; n updates have under sqrt(2n) distinct counts.
        places, pieces = [], []
        for count in np.unique(counts):
            group = counts == count
            stacked = take(updates, sources[np.add.outer(np.arange(count), firsts[group])])
            places.append((rows[group], *corner))
            pieces.append(list(fold(machine, stacked, take(inputs, *places[-1]), [0])))
    put = Primitive(Role.MOVE, partial(_put, places), scatters=True)
    return [machine.apply(put, value, *parts) for value, *parts in zip(inputs, *pieces)]


def _put(places: Sequence[tuple[Array | slice, ...]], array: Array, *parts: Array) -> Array:
    result = array.copy()
    for place, part in zip(places, parts):
        result[place] = part
    return result
