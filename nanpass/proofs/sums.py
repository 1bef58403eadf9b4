"""Sums, in any order."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nanpass.proofs.conditions import Fact, Narrowing
from nanpass.proofs.formats import Format
from nanpass.proofs.images import truth
from nanpass.proofs.norms import norm_along
from nanpass.proofs.ranges import (
    INF,
    MINUS_INF,
    NAN,
    NO_FLAGS,
    PLUS_INF,
    UNDEFINED,
    ZERO,
    Range,
    clipped,
    hull,
    shrunk,
    spread,
    where,
    with_rank,
)
from nanpass.proofs.relations import MAXIMA, MINIMA, disagreement, summation_error
from nanpass.proofs.rules import division_error
from nanpass.proofs.terms import Node, Outcome, Shape, Term, is_same_node, rows
from nanpass.semantics.arithmetic import SUBTRACT

_DEEPEST_PEAK = 6


def finite_part(range_: Range) -> Range:
    """With 0 for an element that is never finite."""
    return (
        range_ if range_.is_clean else where(range_.low <= range_.high, range_._replace(flags=NO_FLAGS), ZERO)
    )


def rounded_sum(format_: Format, exact: Range, partial: Range, count: int, *, in_f32: bool) -> Range:
    """`exact` and `partial` bound the sum and every partial sum, with all errors but underflow."""
    if not format_.is_float:
        return format_.rounded(exact if partial.magnitude.max() < 2.0**53 else format_.whole)
    lost = count * (min(format_.step, 2.0**-126) if in_f32 else format_.step)
    low = np.maximum(exact.low - lost, np.where(partial.low < 0, -np.inf, 0))
    high = np.minimum(exact.high + lost, np.where(partial.high > 0, np.inf, 0))
    largest = max(format_.largest, float(np.finfo(np.float32).max)) if in_f32 else format_.largest
    up, down = ~(partial.high <= largest), ~(partial.low >= -largest)
    flags = format_.held(up * PLUS_INF | down * MINUS_INF | (up & down) * NAN)
    return format_.rounded(Range(low, high)).flagged(flags)


def with_specials(format_: Format, own: Range, entering: Any) -> Range:
    flags = own.flags | entering
    return own.flagged(entering | format_.held(((flags & INF) == INF) * NAN))


def summed(node: Node, fit: Callable[[Any], Any]) -> Outcome:
    """`fit` gives an array that has kept the reduced axes the result's shape."""
    (members, *starts), format_, count, axes = node.operands, node.format, node.count, node.axes
    assert node.primitive is not None
    x, shape = finite_part(members.range), members.shape
    start = finite_part(starts[0].range) if starts else ZERO

    def total(part: Any, first: Any) -> Any:
        part = with_rank(part, len(shape))
        repeats = math.prod(shape[axis] for axis in axes if part.shape[axis] == 1)
        return fit(part.sum(axes, keepdims=True) * repeats) + first

    error = summation_error(node, count)
    terms, first = spread(x, error), spread(start, error)
    exact = Range(total(terms.low, first.low), total(terms.high, first.high))
    partial = Range(
        total(np.minimum(terms.low, 0), np.minimum(first.low, 0)),
        total(np.maximum(terms.high, 0), np.maximum(first.high, 0)),
    )
    if format_.is_float and (norm := norm_along(members, axes)) is not None:
        reach = (norm[1] * count ** (1 - 1 / norm[0]) + start.magnitude) * (1 + error)
        exact, partial = (clipped(each, -reach, reach) for each in (exact, partial))
    result = rounded_sum(format_, exact, partial, count, in_f32=node.primitive.sums_in_f32)
    if node.primitive.averages:
        mean = spread(Range(exact.low / count, exact.high / count), division_error(format_))
        result = rounded_sum(format_, mean, partial, 2, in_f32=True)
    elif x.low.min() >= 0 and start.low.min() >= 0 and result.magnitude.max() < format_.largest:
        # Then the sum is at least each of its terms.
        greatest = fit(with_rank(x.low, len(shape)).max(axes, keepdims=True))
        least = np.minimum(fit(hull(x, shape, axes).least), hull(start).least)
        result = clipped(result, np.maximum(greatest, _peak(node, fit)), np.inf)._replace(least=least)
    entering = fit(hull(members.range, shape, axes).flags) if not members.range.is_clean else NO_FLAGS
    entering = reduce(np.bitwise_or, (each.range.flags for each in starts), entering)
    whole = with_specials(format_, result, entering).map(shrunk)
    return Outcome(Term(node, whole, blur=blur_of(node)), result.flags)


def blur_of(node: Node) -> float:
    assert node.primitive is not None
    return node.format.blur if node.format.is_narrow or node.primitive.averages else 0.0


def _peak(node: Node, fit: Callable[[Any], Any]) -> Any:
    """What one term of each sum is at least, since somewhere `x` is its own maximum."""
    members = node.operands[0]
    pending = [(members, 0)]
    for term, depth in pending:
        if not term.node.is_elementwise or depth == _DEEPEST_PEAK or len(pending) > 4 * _DEEPEST_PEAK:
            continue
        if (fact := _at_the_extreme(term, members.shape, node.axes)) is not None:
            there = Narrowing([fact]).of(members)  # an element that cannot be the extreme has no value here
            least = with_rank(there.low, len(members.shape)).min(node.axes, keepdims=True)
            return fit(np.where(least < np.inf, least, 0))
        pending += ((operand, depth + 1) for operand in term.operands)
    return np.float64(0)


def _at_the_extreme(term: Term, shape: Shape, axes: Sequence[int]) -> Fact | None:
    """Of `x - max(x)` or `x == max(x)`, if each sum runs over just what the maximum ran over."""
    outcomes = term.node.primitive.outcomes if term.node.primitive else None
    compares = outcomes is not None and outcomes.is_numeric and len(term.node.operands) == 2
    if not (compares or term.node.applies(SUBTRACT) and term.node.format.is_float):
        return None
    for x, extreme in (term.operands, term.operands[::-1]):
        if not _is_attained(extreme.node) or not is_same_node(x.node, extreme.node.operands[0].node):
            continue
        own, groups = extreme.node.operands[0], rows(extreme.ids, shape, axes)
        folded = rows(own.ids, own.shape, extreme.node.axes)[groups[:, 0]]
        if (groups != groups[:, :1]).any() or not np.array_equal(folded, rows(x.ids, shape, axes)):
            continue
        slack = disagreement(x, extreme)
        if outcomes is None:
            return Fact(term, term.node.format.outward(Range(-slack, slack, flags=NAN | UNDEFINED)))
        if x.range.is_clean and max(x.blur, extreme.blur) < 2.0**-23:  # no comparison is fused
            return Fact(term, truth(outcomes.equal, not outcomes.equal)._replace(flags=UNDEFINED))
    return None


def _is_attained(node: Node) -> bool:
    """Whether a maximum or a minimum is one of its elements, and not its start value."""
    if not node.folds(*MAXIMA, *MINIMA):
        return False
    members, *starts = node.operands
    if not starts or starts[0].node is members.node and _starts_among_members(node):
        return True
    x, start = (it.range.negated if node.folds(*MINIMA) else it.range for it in node.operands)
    return not start.has(NAN).any() and bool(start.extended[1].max() <= x.extended[0].min())


def _starts_among_members(node: Node) -> bool:
    members, start = node.operands
    first = np.broadcast_to(start.ids, node.shape).reshape(-1, 1)
    return bool((rows(members.ids, members.shape, node.axes) == first).any(1).all())


def squeezed(part: Any, shape: Shape, axes: Sequence[int]) -> Any:
    return part.reshape(()) if part.size == 1 else with_rank(part, len(shape)).squeeze(tuple(axes))
