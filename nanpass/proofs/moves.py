"""The term that a move gives. Its own kernel moves the ranges."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nanpass.errors import NanpassError
from nanpass.interpreter.body import MALFORMED
from nanpass.proofs.hazards import Undecided
from nanpass.proofs.ranges import Range, hull, join, shrunk
from nanpass.proofs.terms import Node, Term
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import BOOL, Array


class MayBeOutside(Undecided):
    """An index may be out of range, which a framework answers with an exception."""


def moved(node: Node, examples: Sequence[Array]) -> Term:
    primitive, terms = node.primitive, node.operands
    assert primitive is not None
    data = [at for at in range(len(terms)) if at not in primitive.indices]
    blur, plain = max(terms[at].blur for at in data), Node(node.shape, node.format)
    if (placed := with_known_indices(node, examples, primitive.indices)) is None:
        return Term(plain, join(*(terms[at].hull for at in data)), blur=blur)

    def kernel(*parts: Any) -> Array:
        given = dict(zip(data, parts))
        return np.asarray(primitive.kernel(*(given.get(at, each) for at, each in enumerate(placed))))

    if len(data) == 1:
        return terms[data[0]].moved(kernel, node.shape)

    def move(parts: Sequence[Any]) -> Any:
        if all(part.size == 1 and part.item() == parts[0].item() for part in parts):
            return parts[0].reshape(())
        whole = (np.broadcast_to(part, terms[at].shape) for at, part in zip(data, parts))
        return shrunk(compact(kernel(*whole)))

    # A kernel may put in zeros of its own, and 0 must then say the right thing in each part.
    ranges = [terms[at].range._replace(zero=~terms[at].range.zero) for at in data]
    result = Range(*map(move, zip(*ranges)))
    return Term(plain, result._replace(zero=~result.zero), blur=blur)


def with_known_indices(node: Node, examples: Sequence[Array], indices: Sequence[int]) -> list[Array] | None:
    """The operands, with each index at its one value. None if one has several, all of which are in range."""
    assert node.primitive is not None
    free = [at for at in indices if node.operands[at].array is None]
    ends = [list(examples), list(examples)]
    for at in free:
        for operands, end in zip(ends, node.operands[at].range[:2]):
            end = np.clip(end, -(2.0**62), 2.0**62).astype(examples[at].dtype)
            operands[at] = np.array(np.broadcast_to(end, examples[at].shape))
    is_known = all(node.operands[at].range.is_point for at in free)
    if not is_known and any(examples[at].dtype in (BOOL, np.uint8) and node.primitive.attempt for at in free):
        raise Undecided("picks elements by a mask that depends on the inputs")
    try:
        for operands in ends[: 2 - is_known] if free else ():
            (node.primitive.attempt or node.primitive.kernel)(*operands)
    except (NanpassError, *MALFORMED):
        ranges = [hull(node.operands[at].range) for at in free]
        span = " and ".join(f"{each.low:,.0f} to {each.high:,.0f}" for each in ranges)
        raise MayBeOutside(f"may be given an index that is out of range: it can be {span}") from None
    return ends[0] if is_known else None
