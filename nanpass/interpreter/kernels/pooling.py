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
from nanpass.interpreter.values import Value
from nanpass.scalars.elements import BOOL

_flatten = methodcaller("reshape", -1)


def reduce_window(
    machine: Machine, window: Window, inputs: Sequence[Value], starts: Sequence[Value], fold: Fold
) -> Sequence[Value]:
    """Padding and the holes of a dilated base hold the start values."""
    rank = inputs[0].ndim
    views = [window.slide(machine, value, start) for value, start in zip(inputs, starts, strict=True)]
    return fold(machine, views, starts, range(rank, 2 * rank))


def select_and_scatter(
    machine: Machine, window: Window, operand: Value, source: Value, start: Value, select: Body, fold: Fold
) -> Value:
    """Folds each element of `source` into the place that `select` picks in its window, never padding."""
    positions = window.slide(machine.untraced(), np.arange(operand.size).reshape(operand.shape), np.array(-1))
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
