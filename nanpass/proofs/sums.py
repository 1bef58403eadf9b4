"""Sums, and sums of products, in any order."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import applying
from nanpass.proofs.conditions import Fact, Narrowing
from nanpass.proofs.elementwise import elementwise
from nanpass.proofs.formats import Format
from nanpass.proofs.images import truth
from nanpass.proofs.norms import norm_along
from nanpass.proofs.ranges import (
    INF,
    MINUS_INF,
    NAN,
    NO_FLAGS,
    PLUS_INF,
    SPECIAL,
    UNDEFINED,
    ZERO,
    Range,
    between,
    clipped,
    hull,
    shrunk,
    spread,
    where,
    with_rank,
)
from nanpass.proofs.relations import MAXIMA, MINIMA, disagreement, summation_error
from nanpass.proofs.rules import division_error
from nanpass.proofs.terms import Node, NoRule, Outcome, Shape, Term, is_same_node, rows
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, FLOATS, Array
from nanpass.scalars.scan import all_finite
from nanpass.semantics.arithmetic import ADD, SQUARE, SUBTRACT
from nanpass.semantics.roles import Role

# A GPU may multiply f32 matrices in TF32, which keeps 10 bits of each factor's fraction.
_TF32_ERROR = 2.0**-9
_DEEPEST_PEAK = 6


def finite_part(range_: Range) -> Range:
    """With 0 for an element that is never finite."""
    return (
        range_ if range_.is_clean else where(range_.low <= range_.high, range_._replace(flags=NO_FLAGS), ZERO)
    )


def _total(format_: Format, exact: Range, partial: Range, count: int, *, in_f32: bool) -> Range:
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


def _with_specials(format_: Format, own: Range, entering: Any) -> Range:
    flags = own.flags | entering
    return own.flagged(entering | format_.held(((flags & INF) == INF) * NAN))


# A reduction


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
    result = _total(format_, exact, partial, count, in_f32=node.primitive.sums_in_f32)
    if node.primitive.averages:
        mean = spread(Range(exact.low / count, exact.high / count), division_error(format_))
        result = _total(format_, mean, partial, 2, in_f32=True)
    elif x.low.min() >= 0 and start.low.min() >= 0 and result.magnitude.max() < format_.largest:
        # Then the sum is at least each of its terms.
        greatest = fit(with_rank(x.low, len(shape)).max(axes, keepdims=True))
        least = np.minimum(fit(hull(x, shape, axes).least), hull(start).least)
        result = clipped(result, np.maximum(greatest, _peak(node, fit)), np.inf)._replace(least=least)
    entering = fit(hull(members.range, shape, axes).flags) if not members.range.is_clean else NO_FLAGS
    entering = reduce(np.bitwise_or, (each.range.flags for each in starts), entering)
    whole = _with_specials(format_, result, entering).map(shrunk)
    return Outcome(Term(node, whole, blur=_blur(node)), result.flags)


def _blur(node: Node) -> float:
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
            return Fact(term, term.node.format.outward(Range(-slack, slack, flags=SPECIAL | UNDEFINED)))
        if x.range.is_clean and max(x.blur, extreme.blur) < 2.0**-23:  # no comparison is fused
            return Fact(term, truth(outcomes.equal, not outcomes.equal)._replace(flags=UNDEFINED))
    return None


def _is_attained(node: Node) -> bool:
    """Whether a maximum or a minimum is one of its elements, and not its start value."""
    if not node.folds(*MAXIMA, *MINIMA) or node.operands[0].range.has(NAN).any():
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


# Products


class _Factor(NamedTuple):
    low: Array
    high: Array
    """It is `low` itself for one array, which is not copied."""


Bilinear = Callable[[Array, Array], Array]


def _factor(term: Term) -> _Factor:
    if term.array is not None and term.node.format.is_float and all_finite(term.array):
        array = widen(compact(term.array))
        return _Factor(array, array)
    return _Factor(*finite_part(term.range)[:2])


def _size(factor: _Factor) -> Array:
    return np.asarray(
        np.abs(factor.low) if factor.low is factor.high else np.maximum(-factor.low, factor.high)
    )


def _products(multiply: Bilinear, a: _Factor, b: _Factor, error: float) -> tuple[Range, Range]:
    """Bounds on a sum of products, each of which has a relative error, and on its partial sums."""
    if a.low is a.high and (b.low is not b.high or a.low.size > b.low.size):
        return _products(lambda x, y: multiply(y, x), b, a, error)
    a = _Factor(*spread(between(*a), error)[:2])
    if (b.low if b.low.size < 64 else b.low.flat[:64]).min() >= 0 and b.low.min() >= 0:
        return _by_nonnegative(multiply, a, b)
    if b.low is not b.high and a.low.min() >= 0:
        return _by_nonnegative(lambda x, y: multiply(y, x), b, a)
    middle, radius, size = a.low / 2 + a.high / 2, a.high / 2 - a.low / 2, _size(b)
    if b.low is b.high:
        centre, reach = multiply(middle, b.low), multiply(radius, size)
    else:
        centre = multiply(middle, b.low / 2 + b.high / 2)
        reach = multiply(radius, size) + multiply(np.abs(middle), b.high / 2 - b.low / 2)
    # The radius is at least the error times the magnitude, so this is a rough bound that costs nothing.
    most = reach * (2 + 2 / error) if error else np.asarray(np.inf)
    if not most.max() < 1e4:
        most = multiply(_size(a), size) if most.max() > 1e30 or error > 3 * _TF32_ERROR or not error else most
    return Range(centre - reach, centre + reach), Range(-most, most)


def _by_nonnegative(multiply: Bilinear, a: _Factor, b: _Factor) -> tuple[Range, Range]:
    def part(x: Array, y: Array) -> Any:
        return multiply(x, y) if x.any() else np.float64(0)

    down, up = part(np.minimum(a.low, 0), b.high), part(np.maximum(a.high, 0), b.high)
    low, high = down + part(np.maximum(a.low, 0), b.low), up + part(np.minimum(a.high, 0), b.low)
    return Range(low, high), Range(down, up)


def _flags_of(term: Term) -> Any:
    return NO_FLAGS if term.array is not None and all_finite(term.array) else term.range.flags


def _spoiling(flags: Any) -> Any:
    """What an element with these flags makes of a sum of products."""
    return flags & UNDEFINED | ((flags & SPECIAL) != 0) * np.where(flags & INF, SPECIAL, NAN)


def contracted(node: Node) -> Outcome:
    primitive, format_, (lhs, rhs) = node.primitive, node.format, node.operands
    assert primitive is not None and primitive.labels is not None
    left, right, out = labels = primitive.labels
    if format_.dtype == BOOL:
        raise NoRule
    sizes = dict(zip(left, lhs.shape)) | dict(zip(right, rhs.shape))
    inner = [label for label in sizes if label not in out]
    if list(left) == list(right) and format_.is_float and lhs.is_same(rhs):
        return _sum_of_squares(node, [left.index(label) for label in inner])
    count = math.prod(sizes[label] for label in inner)
    error = summation_error(node, count + 1) + _TF32_ERROR * (0 < format_.eps > 2.0**-52)
    multiply = _multiplier(labels, sizes, in_f32=format_.is_float and format_.dtype.itemsize <= 4)
    own_error = count * 2.0**-23 * (format_.dtype.itemsize <= 4 and format_.is_float)
    a, b = _factor(lhs), _factor(rhs)
    exact, partial = _products(multiply, a, b, error + own_error)
    for term, own, other, others in (
        ((lhs, left, b, right), (rhs, right, a, left)) if format_.is_float else ()
    ):
        axes = [at for at, label in enumerate(own) if label in inner]
        if len(axes) == len(inner) and (norm := norm_along(term, axes)) is not None:
            opposite = rhs if term is lhs else lhs
            dual = _dual_norm(norm[0], opposite, other, others, inner, sizes, out)
            reach = norm[1] * dual * (1 + error + own_error)
            exact, partial = (clipped(each, -reach, reach) for each in (exact, partial))
    if format_.is_float:  # a subnormal factor may be read as 0, and so may the analysis's own products
        lost = (
            min(format_.step, 2.0**-126)
            * count
            * (1 + sum(_flushable(*pair) for pair in ((lhs, b), (rhs, a))))
        )
        exact = Range(exact.low - lost * (partial.low < 0), exact.high + lost * (partial.high > 0))
    result = _total(format_, exact, partial, count, in_f32=primitive.sums_in_f32)
    entering = NO_FLAGS
    for term, own in ((lhs, left), (rhs, right)):
        if (flags := _flags_of(term)).any():
            axes = [at for at, label in enumerate(own) if label in inner]
            met = np.bitwise_or.reduce(with_rank(flags, len(own)), tuple(axes))
            entering = entering | _spoiling(align(np.asarray(met), [it for it in own if it in out], out))
    whole = _with_specials(format_, result, format_.held(entering)).map(shrunk)
    return Outcome(Term(Node(node.shape, format_), whole, blur=_blur(node)), result.flags)


def _flushable(term: Term, other: _Factor) -> float:
    """How much a fixed factor's being read as 0 can weigh. A computed range already has that 0."""
    return float(_size(other).max()) if term.array is not None and other.low is not other.high else 0.0


def _multiplier(
    labels: Sequence[Sequence[Hashable]], sizes: dict[Hashable, int], *, in_f32: bool
) -> Bilinear:
    """On arrays that broadcast to the operands. Weights in f32 are not copied."""
    left, right, out = labels

    def multiply(x: Array, y: Array) -> Array:
        x, y = with_rank(x, len(left)), with_rank(y, len(right))
        own = dict(zip(left, x.shape)), dict(zip(right, y.shape))
        full = {it: max(own[0].get(it, 1), own[1].get(it, 1)) for it in sizes}
        repeats = math.prod(sizes[it] // full[it] for it in sizes if it not in out)
        for dtype in [FLOATS["f32"]] * (in_f32 and np.float32 in (x.dtype, y.dtype)) + [FLOATS["f64"]]:
            pair = [
                np.broadcast_to(array.astype(dtype, copy=False), [full[it] for it in names])
                for array, names in ((x, left), (y, right))
            ]
            result = np.asarray(contraction(left, right, out, dtype).kernel(*pair), np.float64)
            if all_finite(result) and np.abs(result).max() > 1e-20:  # else f32 may have been too narrow
                break
        return result * repeats

    return multiply


def _dual_norm(
    order: float,
    term: Term,
    factor: _Factor,
    labels: Sequence[Hashable],
    inner: Sequence[Hashable],
    sizes: dict[Hashable, int],
    out: Sequence[Hashable],
) -> Any:
    """Of the other factor, for Hölder's inequality."""
    axes = tuple(at for at, label in enumerate(labels) if label in inner)
    kept = [label for label in labels if label not in inner]
    size = with_rank(factor.low if factor.low is factor.high and order == 2 else _size(factor), len(labels))
    if order == 1:
        return align(np.asarray(size.max(axes), np.float64), kept, out)
    repeats = math.prod(sizes[it] for it in inner) / math.prod(size.shape[axis] for axis in axes)
    every = list(range(size.ndim))
    squares = np.einsum(size, every, size, every, [at for at in every if at not in axes])
    squares = np.asarray(squares, np.float64) + size.size * 2.0**-126
    norm = np.sqrt(align(squares, kept, out) * repeats)
    own = norm_along(term, axes) if len(axes) == len(inner) else None
    return norm if own is None else np.minimum(norm, own[1])


def _sum_of_squares(node: Node, axes: Sequence[int]) -> Outcome:
    assert node.primitive is not None and node.primitive.labels is not None
    x, format_, (labels, _, out) = node.operands[0], node.format, node.primitive.labels
    square = applying(SQUARE, format_.dtype)
    squares = elementwise(Node(x.shape, format_, square, [x], SQUARE), [np.empty((), format_.dtype)])
    # The squares may be those of rounded factors.
    term = squares.term.within(spread(squares.term.range, _TF32_ERROR * (format_.eps > 2.0**-52)))
    term.blur = max(term.blur, _TF32_ERROR * (format_.eps > 2.0**-52))
    kept = [label for at, label in enumerate(labels) if at not in axes]
    shape = tuple(size for at, size in enumerate(x.shape) if at not in axes)
    fold = replace(reduction(ADD, axes), sums_in_f32=node.primitive.sums_in_f32)
    total = summed(Node(shape, format_, fold, [term], ADD), lambda part: squeezed(part, x.shape, axes))
    made = total.made.max() | squares.made.max()
    return Outcome(total.term.moved(lambda part: align(part, kept, out), node.shape), made)


def squeezed(part: Any, shape: Shape, axes: Sequence[int]) -> Any:
    return part.reshape(()) if part.size == 1 else with_rank(part, len(shape)).squeeze(tuple(axes))


def indices_of(primitive: Primitive, operands: Sequence[Array]) -> list[int]:
    """Of a foreign sum."""
    data = {at for each in primitive.products or () for monomial in each for at in monomial}
    return [at for at, operand in enumerate(operands) if at not in data and operand.dtype.kind in "biu"]


def foreign_sum(node: Node, position: int, examples: Sequence[Array], *, is_placed: bool) -> Outcome:
    """A result of a framework's own kernel that is linear in each operand, such as a convolution."""
    primitive, format_, operands = node.primitive, node.format, node.operands
    assert primitive is not None and primitive.products is not None and primitive.in_f64 is not None
    in_f64, monomials = primitive.in_f64, primitive.products[position]
    data = [at for at in range(len(operands)) if at not in indices_of(primitive, examples)]

    def run(monomial: Sequence[int], *parts: Any) -> Any:
        if not is_placed:  # any element may get all the terms
            return np.broadcast_to(parts[0], operands[monomial[0]].shape).sum()
        given = dict(zip(monomial, parts))
        arrays = [
            np.array(np.broadcast_to(given.get(at, 0), example.shape), np.float64) if at in data else example
            for at, example in enumerate(examples)
        ]
        return shrunk(np.asarray(in_f64(*arrays)[position], np.float64))

    if format_.dtype == BOOL or (not is_placed and max(map(len, monomials)) > 1):
        raise NoRule
    count = sum(min(_terms_at_most(operands[at], node) for at in monomial) for monomial in monomials)
    error = summation_error(node, count) + (format_.eps + _TF32_ERROR * (format_.eps > 2.0**-52))
    exact, partial, entering = ZERO, ZERO, NO_FLAGS
    for monomial in monomials:
        factors = [_Factor(*finite_part(operands[at].range)[:2]) for at in monomial]
        if len(monomial) == 1:
            one = np.ones(())
            own = _products(lambda x, _, at=monomial: run(at, x), factors[0], _Factor(one, one), error)  # type: ignore[misc]
            own = own if is_placed else (own[1], own[1])
        else:
            own = _products(lambda x, y, at=monomial: run(at, x, y), factors[0], factors[1], error)  # type: ignore[misc]
        exact, partial = (Range(x.low + y.low, x.high + y.high) for x, y in zip((exact, partial), own))
        entering = reduce(np.bitwise_or, (hull(operands[at].range).flags for at in monomial), entering)
    if primitive.function is ADD:  # a mean is a larger sum at first
        sums = [
            finite_part(operands[at].range).magnitude.max() * math.prod(operands[at].shape) for at in data
        ]
        if sum(sums) > max(format_.largest, 1e38):
            partial = between(-np.inf, np.inf)
    result = _total(format_, exact, partial, count, in_f32=True)
    entering = (
        _spoiling(entering) | reduce(np.bitwise_or, (hull(it.range).flags for it in operands)) & UNDEFINED
    )
    whole = _with_specials(format_, result, format_.held(entering)).map(shrunk)
    return Outcome(Term(Node(node.shape, format_), whole, blur=_blur(node)), result.flags)


def _terms_at_most(operand: Term, node: Node) -> int:
    """A convolution's result has the terms of one channel or of one image."""
    assert node.primitive is not None
    is_convolution = node.primitive.role is Role.CONTRACT and len(operand.shape) > 2
    return math.prod(operand.shape) // (min(operand.shape[:2]) if is_convolution else 1)
