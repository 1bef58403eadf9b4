"""What a value may be where something else is known: a select's condition, or the case of a split."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nanpass.interpreter.primitives import Outcomes
from nanpass.proofs.images import Image, cases, image, may_be_true, may_pass_nan, orders_numbers, truth
from nanpass.proofs.ranges import (
    ANYTHING,
    HUGE,
    INF,
    MINUS_INF,
    NAN,
    NOTHING,
    PLUS_INF,
    SPECIAL_VALUES,
    UNDEFINED,
    ZERO,
    Range,
    hull,
    join,
    meet,
    normalised,
    spread,
    where,
    with_rank,
)
from nanpass.proofs.rewrites import with_alternatives
from nanpass.proofs.terms import Node, NoRule, Term
from nanpass.scalars.elements import BOOL
from nanpass.semantics.arithmetic import ABS, NEGATE, SUBTRACT
from nanpass.semantics.roles import Role

_DEEPEST, _MOST_VISITS = 12, 64
_MOST_CASES, _FEWEST_CASES, _MOST_ELEMENTS_IN_CASES = 512, 8, 1 << 15


class Fact(NamedTuple):
    term: Term
    range: Range


def implied(term: Term, range_: Range, depth: int = _DEEPEST) -> Iterator[Fact]:
    """The fact that a term lies in a range, and what follows for the terms beneath it."""
    yield Fact(term, range_._replace(flags=range_.flags | UNDEFINED))
    if depth and term.node.is_elementwise:
        for operand, narrowed in _of_operands(term, range_):
            if operand.array is None:
                yield from implied(operand, narrowed, depth - 1)


def _of_operands(term: Term, result: Range) -> Iterator[tuple[Term, Range]]:
    node, operands = term.node, term.operands
    assert node.primitive is not None
    gives = result.may_be_zero, may_be_true(result)
    if node.truths is not None:
        rows = [(row, it & gives[int(node.truths[row])]) for row, it in cases([x.range for x in operands])]
        for at, operand in enumerate(operands):
            may = [reduce(np.logical_or, (it for row, it in rows if row[at] == value)) for value in (1, 0)]
            yield operand, truth(*may)
    elif (outcomes := node.primitive.outcomes) is not None:
        ranges = [operand.range for operand in operands]
        if orders_numbers(outcomes, operands, ranges):
            yield from _of_comparison(outcomes, gives, operands, ranges)
    elif node.role is Role.TEST and node.function is not None:
        allows = [gives[int(node.function.kernel(np.asarray(it)))] for it in (1.0, np.nan, np.inf, -np.inf)]
        flags = reduce(np.bitwise_or, (may * flag for may, (flag, _) in zip(allows[1:], SPECIAL_VALUES)))
        yield operands[0], _as_others_read(operands[0], where(allows[0], ANYTHING)._replace(flags=flags))
    elif node.converts and operands[0].node.format.dtype == BOOL:
        yield operands[0], result
    elif node.format.is_float and node.applies(NEGATE):
        yield operands[0], result.negated
    elif node.format.is_float and node.applies(ABS):
        positive = meet(result, Range(np.float64(0), HUGE, flags=NAN | PLUS_INF))
        yield operands[0], join(positive, positive.negated)


def _of_comparison(
    outcomes: Outcomes, gives: Sequence[Any], operands: Sequence[Term], ranges: Sequence[Range]
) -> Iterator[tuple[Term, Range]]:
    less, equal, greater, unordered = (gives[answer] for answer in outcomes[:4])
    unordered = unordered | gives[1] & may_pass_nan(outcomes, *(*ranges, ZERO)[:2])
    if len(operands) == 2 and operands[0].is_same(operands[1]):
        numbers = where(equal, ANYTHING._replace(flags=INF))
        yield operands[0], _as_others_read(operands[0], numbers.flagged(unordered * NAN))
        return
    sides = zip(operands, (*ranges, ZERO)[1::-1], ((less, greater), (greater, less)))
    for operand, other, (under, over) in sides:
        (low, high), below = other.extended, operand.node.format.below
        is_exact = operand.node.format.is_float or other.magnitude.max() < 2.0**53
        if operand.array is not None or not is_exact:
            continue
        parts = (
            where(under, normalised(Range(-HUGE, np.minimum(below(high), HUGE), flags=MINUS_INF))),
            where(over, normalised(Range(np.maximum(-below(-low), -HUGE), HUGE, flags=PLUS_INF))),
            where(equal, other._replace(flags=other.flags & INF)),
            where(unordered, where(other.has(NAN), ANYTHING, NOTHING._replace(flags=NAN))),
        )
        yield operand, _as_others_read(operand, join(*parts))


def _as_others_read(term: Term, seen: Range) -> Range:
    """One op may get an element before its rounding, and another after."""
    if not term.blur:
        return seen
    format_ = term.node.format
    result = spread(seen, 2 * term.blur)
    if format_.is_narrow:
        step = format_.step
        least = np.maximum(result.least - step, 0)
        result = Range(result.low - step, result.high + step, least, result.zero | (least == 0), result.flags)
    # A strict comparison with 0 has seen a value that was not flushed.
    result = where(np.minimum(seen.floor, result.floor) < format_.tiny, result, format_.outward(result))
    return result._replace(low=np.maximum(result.low, -HUGE), high=np.minimum(result.high, HUGE))


class Narrowing:
    """Computes ranges again, from the terms that the facts are about."""

    def __init__(self, facts: Sequence[Fact]) -> None:
        self._facts, self._visits = facts, 0
        self._oldest = min(fact.term.node.serial for fact in facts)

    def of(self, term: Term) -> Range:
        self._visits = 0
        return self._narrowed(term, _DEEPEST) or term.range

    def _narrowed(self, term: Term, depth: int) -> Range | None:
        node, found = term.node, [fact.range for fact in self._facts if term.is_same(fact.term)]
        found += self._by_order(term) if node.applies(SUBTRACT) and node.format.is_float else ()
        self._visits += 1
        if depth and node.is_elementwise and node.serial > self._oldest and self._visits < _MOST_VISITS:
            operands = term.operands
            ranges = [self._narrowed(operand, depth - 1) for operand in operands]
            if any(ranges):
                known = [narrowed or operand.range for narrowed, operand in zip(ranges, operands)]
                others = [self._narrowed(it, depth - 1) or it.range for it in term.alternatives]
                found.append(with_alternatives(node, _image_or_anything(node, operands, known), others))
        if not found:
            return None
        return node.format.stored(reduce(meet, found, term.range))

    def _by_order(self, difference: Term) -> Iterator[Range]:
        """The sign of `a - b`, where `a` has been compared with `b`."""
        a, b = difference.operands
        for term, known in self._facts if not (a.blur or b.blur or difference.node.alternatives) else ():
            outcomes = term.node.primitive.outcomes if term.node.primitive else None
            if outcomes is None or not outcomes.is_numeric or len(term.node.operands) != 2:
                continue
            gives, (first, second) = (known.may_be_zero, may_be_true(known)), term.operands
            less, greater = gives[outcomes.less], gives[outcomes.greater]
            for x, y, under, over in ((first, second, less, greater), (second, first, greater, less)):
                if a.is_same(x) and b.is_same(y):
                    yield ANYTHING._replace(low=np.where(under, -HUGE, 0), high=np.where(over, HUGE, 0))


def _image_or_anything(node: Node, operands: Sequence[Term], ranges: Sequence[Range]) -> Range:
    try:
        return image(node, list(operands), ranges).range
    except NoRule:
        return ANYTHING


def by_cases(node: Node, whole: Image) -> Image:
    """Splits the range of a value that enters the node by several ways, as `p` does in `p * (1 - p)`."""
    if not all(operand.range.is_clean for operand in node.operands):
        return whole
    for term in _repeated(node)[:2]:
        size = max(part.size for each in (term, *node.operands) for part in each.range[:2])
        if (count := min(_MOST_CASES, _MOST_ELEMENTS_IN_CASES // size)) < _FEWEST_CASES:
            continue
        narrowing = Narrowing([Fact(term, _pieces(term, count, len(node.shape)))])
        split = image(node, list(node.operands), [narrowing.of(operand) for operand in node.operands])
        shape = (count, *node.shape)
        united = hull(split.range, shape, [0]).map(lambda part: part[0] if part.ndim else part)
        made = np.bitwise_or.reduce(with_rank(split.made, len(shape)), 0)
        whole = Image(meet(whole.range, united), whole.made & made)
        if not whole.made.any():
            break
    return whole


def _repeated(node: Node) -> list[Term]:
    """Nearest first."""
    seen: list[Term] = []
    repeated: list[Term] = []
    pending = list(node.operands)
    for term in pending:
        if term.array is not None or not term.node.operands and term.range.is_point:
            continue
        if any(map(term.is_same, seen)):
            repeated += [] if any(map(term.is_same, repeated)) else [term]
        elif len(seen) < _MOST_VISITS // 2:
            seen.append(term)
            pending += term.operands if term.node.is_elementwise else ()
    return [term for term in repeated if term.node.format.is_float]


def _pieces(term: Term, count: int, rank: int) -> Range:
    """Along a new first axis. Half of the edges are evenly spaced, and the others crowd towards 0."""
    whole = term.range
    low, high = (with_rank(np.where(whole.low <= whole.high, end, 0), rank) for end in whole[:2])
    even = np.linspace(0, 1, count // 2).reshape(-1, *[1] * rank)
    crowded = np.geomspace(2.0**-40, 1, count // 4 - 1).reshape(-1, *[1] * rank)
    parts = (
        low * (1 - even) + high * even,
        low * crowded,
        high * crowded,
        0 * low[None],
        low[None],
        high[None],
    )
    shape = np.broadcast_shapes(low.shape, high.shape)
    edges = np.concatenate([np.broadcast_to(part, (len(part), *shape)) for part in parts])
    edges = np.sort(np.clip(edges, low, high), 0)
    return term.node.format.outward(Range(edges[:-1], edges[1:], flags=ANYTHING.flags))
