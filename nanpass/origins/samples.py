"""One element of an origin, to speak for all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nanpass.origins.marks import Origin
from nanpass.origins.sites import Occurrence
from nanpass.scalars.elements import Array


@dataclass(frozen=True)
class Sample:
    index: tuple[int, ...]
    shape: tuple[int, ...]
    """Of the op's result, which `index` is in."""
    count: int
    at: tuple[int, ...]
    """The element's index in `Origin.result`."""
    operands: tuple[Any, ...]
    """The operand elements that gave it, for an op that works element by element."""


def sample(origin: Origin, number: int) -> Sample:
    """The element that `numbered` gave this number; the first one if it names none."""
    mask = np.broadcast_to(origin.mask, origin.result.shape)
    at = _find(mask, number) or _first(mask)
    number = int(mask[at])
    index, shape, count = at, mask.shape, np.count_nonzero(mask)
    if origin.placed is not None and (placed := _find(origin.placed, number)) is not None:
        index, shape = placed, origin.placed.shape
        arrived = np.count_nonzero(origin.placed)
        count = arrived if mask.size > origin.placed.size else max(count, arrived)  # a body may also reduce
    operands: tuple[Any, ...] = ()
    if origin.role.is_elementwise and all(operand.ndim <= mask.ndim for operand in origin.operands):
        try:
            operands = tuple(np.broadcast_to(operand, mask.shape)[at] for operand in origin.operands)
        except ValueError:  # a bitcast between widths
            operands = ()
    return Sample(index, shape, int(count), at, operands)


def occurrence(origin: Origin, element: Sample) -> Occurrence:
    run, result = (origin.site, origin.iterations, origin.device), origin.result
    operands = tuple(np.asarray(operand).tobytes() for operand in element.operands)
    return Occurrence(*run, origin.role, result.shape, result.dtype, element.at, operands)


def _find(mask: Array, number: int) -> tuple[int, ...] | None:
    hits = np.asarray(mask == number)
    return _first(hits) if hits.any() else None


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask != 0), mask.shape)))
