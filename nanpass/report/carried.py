"""Finds the results that a loop hands from step to step, and gives their histories the arguments' names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nanpass.history.series import History, Kind, Series, is_same_size, magnitude
from nanpass.interpreter.parameters import Parameter, Parameters
from nanpass.interpreter.run import Run
from nanpass.scalars.elements import can_be_bad


def with_history(run: Run, history: History | None) -> Run:
    if history is None or len(history.steps) < 2:
        return run
    # A size that never changes, such as the 1 of an image, would fit by chance.
    changing = [it for it in history.of_kind(Kind.RESULT) if len(np.unique(history.known(it)[1])) > 1]
    arguments = carried_in(run, [(series, series.values[-2]) for series in changing])
    names = {series: argument.name for series, argument in arguments.items() if argument.name}
    renamed = (replace(it, name=names[it], kind=Kind.STATE) if it in names else it for it in history.series)
    taken = set(names.values())
    kept = tuple(it for it in renamed if it.kind is not Kind.INPUT or it.name not in taken)
    return replace(run, history=replace(history, series=kept))


def carried_in(run: Run, results: Sequence[tuple[Series, float]]) -> dict[Series, Parameter]:
    """For each result, with its size in the step before: the argument that has that size and its shape."""
    shapes, found = {series.shape for series, _ in results}, {}
    arguments: defaultdict[object, list[tuple[Parameter, float]]] = defaultdict(list)
    for parameter, array in zip(Parameters(run.program.entry).all, run.arrays):
        if array.shape in shapes and can_be_bad(array.dtype):
            arguments[array.shape].append((parameter, magnitude(array)))
    for series, size in results:
        free = arguments[series.shape]
        same = [at for at, (_, own) in enumerate(free) if is_same_size(own, size)]
        if same:
            found[series], _ = free.pop(same[0])
    return found
