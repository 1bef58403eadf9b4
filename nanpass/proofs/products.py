"""Sums of products: contractions, and a framework's own convolutions and linear maps."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import applying
from nanpass.proofs.elementwise import elementwise
from nanpass.proofs.norms import norm_along
from nanpass.proofs.ranges import (
    INF,
    NAN,
    NO_FLAGS,
    SPECIAL,
    UNDEFINED,
    ZERO,
    Range,
    between,
    clipped,
    hull,
    shrunk,
    spread,
    with_rank,
)
from nanpass.proofs.relations import summation_error
from nanpass.proofs.sums import blur_of, finite_part, rounded_sum, squeezed, summed, with_specials
from nanpass.proofs.terms import Node, NoRule, Outcome, Term
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, FLOATS, Array
from nanpass.scalars.scan import all_finite
from nanpass.semantics.arithmetic import ADD, SQUARE
from nanpass.semantics.roles import Role

# A GPU may multiply f32 matrices in TF32, which keeps 10 bits of each factor's fraction.
_TF32_ERROR = 2.0**-9
_MANY_WEIGHTS = 1 << 18


class _Factor(NamedTuple):
    low: Array
    high: Array
    """It is `low` itself for one array, which is not copied."""


class _Errors(NamedTuple):
    each: float
    """Relative, of each product."""
    own: float
    """Of the analysis's own arithmetic."""
    largest: float
    """A partial sum below this does no harm."""

    @staticmethod
    def of(node: Node, count: int, *, in_f32: bool) -> "_Errors":
        format_ = node.format
        each = summation_error(node, count + 1) + _TF32_ERROR * (format_.eps > 2.0**-52)
        own = (count + 4) * (2.0**-23 if in_f32 else 2.0**-52) * format_.is_float
        return _Errors(each, own, format_.largest)


Bilinear = Callable[[Array, Array], Array]


def _factor(term: Term) -> _Factor:
    if term.array is not None and term.node.format.is_float and term.is_finite_array:
        array = widen(compact(term.array))
        return _Factor(array, array)
    return _Factor(*finite_part(term.range)[:2])


def _size(factor: _Factor) -> Array:
    return np.asarray(
        np.abs(factor.low) if factor.low is factor.high else np.maximum(-factor.low, factor.high)
    )


def _products(multiply: Bilinear, a: _Factor, b: _Factor, errors: _Errors) -> tuple[Range, Range]:
    """Bounds on a sum of products, and on its partial sums."""
    if a.low is a.high and (b.low is not b.high or a.low.size > b.low.size):
        return _products(lambda x, y: multiply(y, x), b, a, errors)
    a = _Factor(*spread(between(*a), errors.each + errors.own)[:2])
    if b.low.flat[:64].min() >= 0 and b.low.min() >= 0:  # a few weights are mostly enough to tell
        return _by_nonnegative(multiply, a, b)
    if b.low is not b.high and a.low.min() >= 0:
        return _by_nonnegative(lambda x, y: multiply(y, x), b, a)
    middle, radius, size = a.low / 2 + a.high / 2, a.high / 2 - a.low / 2 + errors.own * _size(a), _size(b)
    if b.low is b.high:
        centre, reach = multiply(middle, b.low), multiply(radius, size)
    else:
        centre = multiply(middle, b.low / 2 + b.high / 2)
        reach = multiply(radius, size) + multiply(np.abs(middle), b.high / 2 - b.low / 2)
    # The radius holds the error, which is a share of the magnitude. That gives a rough bound for nothing.
    most = reach * (2 + 2 / errors.each) if errors.each else np.asarray(np.inf)
    most = most if most.max() < errors.largest else multiply(_size(a), size)
    return Range(centre - reach, centre + reach), Range(-most, most)


def _by_nonnegative(multiply: Bilinear, a: _Factor, b: _Factor) -> tuple[Range, Range]:
    def part(x: Array, y: Array) -> Any:
        return multiply(x, y) if x.any() else np.float64(0)

    down, up = part(np.minimum(a.low, 0), b.high), part(np.maximum(a.high, 0), b.high)
    low, high = down + part(np.maximum(a.low, 0), b.low), up + part(np.minimum(a.high, 0), b.low)
    return Range(low, high), Range(down, up)


def _flags_of(term: Term) -> Any:
    return NO_FLAGS if term.is_finite_array else term.range.flags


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
    in_f32 = format_.is_float and format_.dtype.itemsize <= 4
    errors, multiply = _Errors.of(node, count, in_f32=in_f32), _multiplier(labels, sizes, in_f32=in_f32)
    a, b = _factor(lhs), _factor(rhs)
    reach = np.float64(np.inf)
    for term, own, opposite, other, others in ((lhs, left, rhs, b, right), (rhs, right, lhs, a, left)):
        axes = [at for at, label in enumerate(own) if label in inner]
        if len(axes) == len(inner) and (norm := norm_along(term, axes)) is not None:
            dual = _dual_norm(norm[0], opposite, other, others, inner, sizes, out)
            reach = np.minimum(reach, norm[1] * dual * (1 + errors.each + errors.own))
    small, large = sorted((a, b), key=lambda factor: factor.low.size)
    if (
        reach.max() < np.inf
        and large.low.size > _MANY_WEIGHTS
        and (small.low < 0).all()
        and (small.high > 0).all()
    ):
        exact = running = Range(-reach, reach)  # going through the weights again would add little
    else:
        exact, running = (clipped(it, -reach, reach) for it in _products(multiply, a, b, errors))
    if format_.is_float:  # a subnormal factor may be read as 0, and so may the analysis's own products
        lost = (
            min(format_.step, 2.0**-126)
            * count
            * (1 + sum(_flushable(*pair) for pair in ((lhs, b), (rhs, a))))
        )
        exact = Range(exact.low - lost * (running.low < 0), exact.high + lost * (running.high > 0))
    result = rounded_sum(format_, exact, running, count, in_f32=primitive.sums_in_f32)
    entering = NO_FLAGS
    for term, own in ((lhs, left), (rhs, right)):
        if (flags := _flags_of(term)).any():
            axes = [at for at, label in enumerate(own) if label in inner]
            met = np.bitwise_or.reduce(with_rank(flags, len(own)), tuple(axes))
            entering = entering | _spoiling(align(np.asarray(met), [it for it in own if it in out], out))
    whole = with_specials(format_, result, format_.held(entering)).map(shrunk)
    return Outcome(Term(Node(node.shape, format_), whole, blur=blur_of(node)), result.flags)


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
    errors = _Errors.of(node, count, in_f32=False)
    errors = errors._replace(each=errors.each + format_.eps)  # its weights may be rounded too
    exact, running, entering = ZERO, ZERO, NO_FLAGS
    for monomial in monomials:
        factors = [_Factor(*finite_part(operands[at].range)[:2]) for at in monomial]
        is_linear, one = len(monomial) == 1, np.ones(())
        own = _products(
            partial(run, monomial), factors[0], _Factor(one, one) if is_linear else factors[1], errors
        )
        own = own if is_placed else (own[1], own[1])
        exact, running = (Range(x.low + y.low, x.high + y.high) for x, y in zip((exact, running), own))
        entering = reduce(np.bitwise_or, (hull(operands[at].range).flags for at in monomial), entering)
    if primitive.function is ADD:  # a mean is a larger sum at first
        sums = [
            finite_part(operands[at].range).magnitude.max() * math.prod(operands[at].shape) for at in data
        ]
        if sum(sums) > max(format_.largest, 1e38):
            running = between(-np.inf, np.inf)
    result = rounded_sum(format_, exact, running, count, in_f32=True)
    entering = (
        _spoiling(entering) | reduce(np.bitwise_or, (hull(it.range).flags for it in operands)) & UNDEFINED
    )
    whole = with_specials(format_, result, format_.held(entering)).map(shrunk)
    return Outcome(Term(Node(node.shape, format_), whole, blur=blur_of(node)), result.flags)


def _terms_at_most(operand: Term, node: Node) -> int:
    """A convolution's result has the terms of one channel or of one image."""
    assert node.primitive is not None
    is_convolution = node.primitive.role is Role.CONTRACT and len(operand.shape) > 2
    return math.prod(operand.shape) // (min(operand.shape[:2]) if is_convolution else 1)
