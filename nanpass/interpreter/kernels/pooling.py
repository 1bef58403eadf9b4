"""Folding each window of an array, and the gradient of max-pooling."""

from collections.abc import Sequence
from operator import itemgetter, methodcaller

import numpy as np

from nanpass.interpreter.body import Body
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.kernels.scatter import scatter_rows
from nanpass.interpreter.kernels.windows import Window
from nanpass.interpreter.lanes import broadcast, move, run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor, peek
from nanpass.scalars.elements import BOOL, Array
from nanpass.semantics.function import Function

# Up to this length, a running sum is fastest as windows.
_SHORT = 64
_flatten = methodcaller("reshape", -1)


def reduce_window(
    machine: Machine, window: Window, inputs: Sequence[Tensor], starts: Sequence[Tensor], fold: Fold
) -> Sequence[Tensor]:
    """Padding and the holes of a dilated base hold the start values."""
    rank = inputs[0].ndim
    scanned = _scanned_axis(window, inputs[0].shape)
    # A proof must allow for any order of the sum.
    if (
        scanned is not None
        and machine.knows(inputs[0])
        and _changes_nothing_twice(fold.function, peek(starts[0]))
    ):
        return [_scan(machine, inputs[0], starts[0], *scanned, fold)]
    views = [window.slide(machine, value, start) for value, start in zip(inputs, starts, strict=True)]
    machine.limits.check_size(views[0].shape, views[0].dtype.itemsize)
    return fold(machine, views, starts, range(rank, 2 * rank))


def _scanned_axis(window: Window, shape: Sequence[int]) -> tuple[int, bool] | None:
    """The long axis of a window that JAX wrote for a `cumsum` or its like, and whether it runs backward."""
    if all(size <= _SHORT for size in window.dimensions):
        return None
    axis = int(np.argmax(window.dimensions))
    steps = {*window.strides, *window.base_dilations, *window.window_dilations}
    others = [
        (size, *pair) for at, (size, pair) in enumerate(zip(window.dimensions, window.padding)) if at != axis
    ]
    if steps != {1} or set(others) - {(1, 0, 0)} or window.dimensions[axis] != shape[axis]:
        return None
    before, after = window.padding[axis]
    return (axis, before == 0) if sorted((before, after)) == [0, shape[axis] - 1] else None


def _changes_nothing_twice(function: Function | None, start: Array) -> bool:
    ufunc = None if function is None else function.ufunc
    if ufunc is not None and ufunc in (np.add, np.multiply, np.bitwise_xor):
        return bool(start.item() == ufunc.identity)
    return ufunc is not None


def _scan(machine: Machine, operand: Tensor, start: Tensor, axis: int, backward: bool, fold: Fold) -> Tensor:
    """Folds each prefix in log n passes, where folding each window by itself would take n."""
    direction = -1 if backward else 1
    rows = move(machine, lambda array: np.moveaxis(array, axis, 0)[::direction][None], operand)
    [result] = fold(machine, [rows], [start], [0])
    for doubling in range((result.shape[0] - 1).bit_length()):
        distance = 1 << doubling
        done, later, earlier = (
            move(machine, itemgetter(index), result)
            for index in (np.s_[:distance], np.s_[distance:], np.s_[None, :-distance])
        )
        result = move(
            machine, lambda *parts: np.concatenate(parts), done, *fold(machine, [earlier], [later], [0])
        )
    return move(machine, lambda array: np.moveaxis(array[::direction], 0, axis), result)


def select_and_scatter(
    machine: Machine, window: Window, operand: Tensor, source: Tensor, start: Tensor, select: Body, fold: Fold
) -> Tensor:
    """Folds each element of `source` into the place that `select` picks in its window, never padding."""
    numbers = np.arange(operand.size).reshape(operand.shape)
    positions = peek(window.slide(machine, numbers, np.array(-1)))
    elements = move(machine, _flatten, operand)
    picked = np.full(source.size, -1)
    for offset in np.ndindex(*window.dimensions):
        candidate = positions[(..., *offset)].reshape(picked.shape)
        contested = np.flatnonzero((picked >= 0) & (candidate >= 0))
        pair = [move(machine, itemgetter(side[contested]), elements) for side in (picked, candidate)]
        [keeps] = run_lanes(machine, select, pair, contested.shape, [BOOL])
        replaced = picked < 0
        replaced[contested] = ~machine.use(keeps)
        picked = np.where(replaced, candidate, picked)
    background = broadcast(machine, start, (operand.size,))
    [result] = scatter_rows(machine, [background], picked, [move(machine, _flatten, source)], fold)
    return move(machine, methodcaller("reshape", operand.shape), result)
