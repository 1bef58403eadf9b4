"""The terms that a reduction or a sort gives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from nanpass.proofs.images import truth
from nanpass.proofs.ranges import (
    MINUS_INF,
    NAN,
    SPECIAL,
    UNDEFINED,
    Range,
    between,
    hull,
    join,
    meet,
    shrunk,
    with_rank,
)
from nanpass.proofs.relations import MAXIMA, MINIMA, summation_error
from nanpass.proofs.sums import finite_part, squeezed, summed
from nanpass.proofs.terms import Node, NoRule, Outcome, Term
from nanpass.scalars.elements import BOOL, Array
from nanpass.semantics.arithmetic import ADD, MULTIPLY
from nanpass.semantics.bits import XOR


def reduced(node: Node, position: int, examples: Sequence[Array]) -> Outcome:
    """The result at `position`."""
    primitive, format_ = node.primitive, node.format
    assert primitive is not None
    if primitive.axes is None or primitive.is_foreign or not node.count:
        raise NoRule
    shape, axes = node.operands[0].shape, node.axes

    def fit(part: Any) -> Any:
        return part if len(node.shape) == len(shape) else squeezed(part, shape, axes)

    if primitive.picked or position in primitive.ranks or (primitive.picks and primitive.function is None):
        return Outcome(_chosen(node, position, examples, fit))
    if all(example.dtype == BOOL for example in examples) and format_.dtype == BOOL:
        return Outcome(_of_truths(node, position, examples))
    if node.folds(*MAXIMA, *MINIMA):
        return Outcome(_extreme(node, fit))
    if format_.dtype == BOOL and primitive.combiner is None:  # whether any or all are not 0
        return Outcome(Term(Node(node.shape, format_), truth(True, True).flagged(_undefined(node, fit))))
    if format_.dtype != BOOL and node.folds(ADD):
        return summed(node, fit)
    if format_.is_float and node.folds(MULTIPLY):
        return _product(node, fit)
    raise NoRule


def _folded(node: Node, fit: Any) -> list[Range]:
    """What each operand can bring to a result."""
    assert node.primitive is not None
    inputs = len(node.primitive.picked) or 1
    return [
        hull(it.range, it.shape, node.axes).map(fit) if at < inputs else it.range
        for at, it in enumerate(node.operands)
    ]


def _undefined(node: Node, fit: Any) -> Any:
    return reduce(np.bitwise_or, (each.flags for each in _folded(node, fit))) & UNDEFINED


def _chosen(node: Node, position: int, examples: Sequence[Array], fit: Any) -> Term:
    """A result of an argmax or its like is one of the elements of its type, or the position of one."""
    primitive, format_, folded = node.primitive, node.format, _folded(node, fit)
    assert primitive is not None
    flags = reduce(np.bitwise_or, (each.flags for each in folded))
    function = primitive.picked[position] if primitive.picked else None
    if function is not None and function.is_one_of(*MAXIMA, *MINIMA):
        operands = node.operands[position :: len(primitive.picked)]
        extreme = Node(node.shape, format_, replace(primitive, picked=()), operands, function)
        return _extreme(extreme, fit)
    if position in primitive.ranks:
        result = between(0, node.count - 1)
    else:
        result = join(*(each for each, it in zip(folded, examples) if it.dtype == format_.dtype))
    result = result.flagged(flags & UNDEFINED | (not format_.is_float) * ((flags & NAN) != 0) * UNDEFINED)
    return Term(Node(node.shape, format_), result.map(shrunk), blur=format_.blur)


def _of_truths(node: Node, position: int, examples: Sequence[Array]) -> Term:
    """Any and all keep the order of their operands."""
    assert node.primitive is not None
    if node.folds(XOR, ADD):
        low, high = np.asarray(False), np.asarray(True)
    else:
        ends = [
            [np.broadcast_to(end != 0, it.shape) for end, it in zip(each, examples)]
            for each in zip(*(operand.range[:2] for operand in node.operands))
        ]
        results = [node.primitive.kernel(*each) for each in ends]
        low, high = (np.asarray(it[position] if isinstance(it, tuple) else it) for it in results)
    undefined = reduce(np.bitwise_or, (hull(it.range).flags for it in node.operands)) & UNDEFINED
    return Term(Node(node.shape, node.format), truth(high, ~low).flagged(undefined).map(shrunk))


def _extreme(node: Node, fit: Any) -> Term:
    is_least, members = node.folds(*MINIMA), node.operands[0]
    x, *starts = (it.range.negated if is_least else it.range for it in node.operands)

    def greatest(part: Any) -> Any:
        return fit(with_rank(part, len(members.shape)).max(node.axes, keepdims=True))

    def sure(each: Range) -> Any:
        return each.low if each.is_clean else np.where(each.has(MINUS_INF | NAN), -np.inf, each.low)

    # It is one of its elements, and at least each of those that are sure to be numbers.
    anyone = join(hull(x, members.shape, node.axes).map(fit), *starts)
    floor = reduce(np.maximum, map(sure, starts), greatest(sure(x)))
    result = meet(anyone, Range(floor, np.float64(np.inf), flags=~MINUS_INF | (floor == -np.inf) * MINUS_INF))
    blur = max(operand.blur for operand in node.operands)
    return Term(
        node, (result.negated if is_least else result).map(shrunk), blur=blur if blur > 2.0**-23 else 0
    )


def _product(node: Node, fit: Any) -> Outcome:
    (members, *starts), format_, shape = node.operands, node.format, node.operands[0].shape
    x, start = finite_part(members.range), finite_part(starts[0].range) if starts else between(1, 1)

    def total(part: Any, first: Any) -> Any:
        return fit(np.broadcast_to(part, shape).prod(node.axes, keepdims=True)) * first

    error = float(np.expm1(2 * summation_error(node, node.count)))
    # A partial product may be larger or smaller than the whole.
    most = total(np.maximum(x.magnitude, 1), np.maximum(start.magnitude, 1))
    most = np.where(most > 1, most * (1 + error), 1)
    least = total(np.minimum(x.smallest, 1), np.minimum(start.smallest, 1)) / (1 + error)
    high = np.fmin(total(x.magnitude, start.magnitude) * (1 + error) + format_.tiny * most, most)
    smallest = np.where(least < format_.tiny, 0, total(x.smallest, start.smallest) / (1 + error))
    is_positive = x.is_nonnegative and start.is_nonnegative
    result = format_.rounded(Range(np.fmin(smallest, high) if is_positive else -high, high))
    result = result.flagged(format_.held((most > format_.largest) * SPECIAL))
    entering = reduce(np.bitwise_or, (each.flags for each in _folded(node, fit)))
    spoilt = entering & UNDEFINED | format_.held(((entering & SPECIAL) != 0) * SPECIAL)
    whole = result.flagged(spoilt).map(shrunk)
    return Outcome(Term(Node(node.shape, format_), whole, blur=format_.blur), result.flags)


def sorted_term(node: Node) -> Term:
    """Any element of a row may come to any place in it."""
    (payload, *keys), format_ = node.operands, node.format
    result = hull(payload.range, payload.shape, node.axes)
    for key in keys:
        flags = hull(key.range, key.shape, node.axes).flags
        result = result.flagged(flags & UNDEFINED | (not format_.is_float) * ((flags & NAN) != 0) * UNDEFINED)
    return Term(Node(node.shape, format_), result.map(shrunk), blur=payload.blur)
