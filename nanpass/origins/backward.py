"""One step back from one element: which elements of a primitive's operands it was made from.

`reach` is the way forward. Both the short history of a traced run and the search for a cause go this way.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.elements import Array

Index = tuple[int, ...]


def before_broadcast(shape: Sequence[int], index: Index) -> Index:
    """The element of an operand of this shape that broadcasting puts at `index`."""
    own = index[len(index) - len(shape) :]
    return tuple(0 if size == 1 else at for size, at in zip(shape, own))


def before_move(
    move: Primitive, shapes: Sequence[tuple[int, ...]], indices: Mapping[int, Array], index: Index
) -> tuple[int, Index]:
    """The operand and the element that a move put at `index`. `indices` has the operands that are no data.

    The move's own kernel is run on the elements' numbers.
    """
    sizes = {at: math.prod(shape) for at, shape in enumerate(shapes) if at not in indices}
    dtype = np.int32 if sum(sizes.values()) < 2**31 else np.int64
    operands, starts, count = dict(indices), {}, 0
    # A kernel may pad with zeros of its own, and those then stand for the last operand.
    for at, size in reversed(sizes.items()):
        operands[at] = np.arange(count, count + size, dtype=dtype).reshape(shapes[at])
        starts[count], count = at, count + size
    number = int(np.asarray(move.kernel(*(operands[at] for at in range(len(shapes)))))[index])
    start = max(start for start in starts if start <= number)
    return starts[start], unravelled(number - start, shapes[starts[start]])


def reduced_axes(reduction: Primitive, rank: int) -> tuple[int, ...]:
    """The axes of the first operand that a reduction folds: those of a mask that its reach does not keep."""
    assert reduction.reach is not None
    masks = (np.ones([1 + (other == axis) for other in range(rank)], bool) for axis in range(rank))
    return tuple(axis for axis, mask in enumerate(masks) if np.size(reduction.reach(0, mask, ())) == 1)


def unravelled(position: int, shape: Sequence[int]) -> Index:
    return tuple(map(int, np.unravel_index(position, shape)))
