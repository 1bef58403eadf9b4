"""One element of an origin, to speak for all."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nanpass.ir.types import shape_of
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
    program: tuple[int, ...] | None = None
    """In a kernel, `index`, `shape` and `count` are those of this program's block."""


def sample(origin: Origin, number: int) -> Sample:
    """The element that `numbered` gave this number; the first one if it names none."""
    mask = np.broadcast_to(origin.mask, origin.result.shape)
    at = _find(mask, number) or _first(mask)
    number = int(mask[at])
    index, shape, count = at, mask.shape, int(np.count_nonzero(mask))
    programs, program = origin.programs, None
    if programs is not None and not len(programs):
        index, shape, count = (), (), 1
    elif programs is not None and programs.ndim == 1:
        program = tuple(programs.tolist())
    elif programs is not None:
        index, shape, program = at[1:], shape[1:], tuple(programs[at[0]].tolist())
        count = int(np.count_nonzero(mask[at[0]]))
    elif origin.placed is not None and (placed := _find(origin.placed, number)) is not None:
        index, shape = placed, origin.placed.shape
        arrived = int(np.count_nonzero(origin.placed))
        count = arrived if mask.size > origin.placed.size else max(count, arrived)  # a body may also reduce
    operands: tuple[Any, ...] = ()
    if origin.role.is_elementwise and all(operand.ndim <= mask.ndim for operand in origin.operands):
        try:
            operands = tuple(np.broadcast_to(operand, mask.shape)[at] for operand in origin.operands)
        except ValueError:  # a bitcast between widths
            operands = ()
    return Sample(index, shape, count, at, operands, program)


def in_its_program(origin: Origin, element: Sample) -> tuple[Origin, Sample]:
    """In a kernel, without the blocks of the other programs that ran with it."""
    if origin.programs is None or origin.programs.ndim == 1 or element.program is None:
        return origin, element
    row, rank, blocks = element.at[0], origin.result.ndim - 1, dict[int, Array]()

    def block(array: Array, rank: int) -> Array:
        return blocks.setdefault(id(array), array[row, ...]) if array.ndim > rank else array

    seen = {value: block(array, len(shape_of(value.type))) for value, array in origin.seen.items()}
    operands = tuple(
        blocks.get(id(it), block(it, rank) if origin.role.is_elementwise else it) for it in origin.operands
    )
    mask = np.broadcast_to(origin.mask, origin.result.shape)[row, ...]
    own = replace(
        origin, operands=operands, result=origin.result[row, ...], mask=mask, seen=seen, placed=None
    )
    return own, replace(element, at=element.index)


def occurrence(origin: Origin, element: Sample) -> Occurrence:
    run, result = (origin.site, origin.iterations, origin.device), origin.result
    operands = tuple(np.asarray(operand).tobytes() for operand in element.operands)
    return Occurrence(*run, origin.role, result.shape, result.dtype, element.at, operands)


def _find(mask: Array, number: int) -> tuple[int, ...] | None:
    hits = np.asarray(mask == number)
    return _first(hits) if hits.any() else None


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask != 0), mask.shape)))
