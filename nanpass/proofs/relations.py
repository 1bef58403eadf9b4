"""What ranges alone cannot show of a difference or a quotient, since its operands depend on each other.

Each relation holds in floating point, and speaks only of elements whose operands are finite.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nanpass.proofs.ranges import NAN, Range, clipped
from nanpass.proofs.rules import division_error
from nanpass.proofs.terms import Ball, Node, Term, is_member
from nanpass.semantics.arithmetic import (
    ABS,
    ADD,
    DIVIDE,
    MAXIMUM,
    MAXIMUM_NUMBER,
    MINIMUM,
    MINIMUM_NUMBER,
    MULTIPLY,
    NEGATE,
    POWER,
    RECIPROCAL,
    SQUARE,
    SUBTRACT,
)
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import RSQRT, SQRT

MAXIMA, MINIMA = (MAXIMUM, MAXIMUM_NUMBER), (MINIMUM, MINIMUM_NUMBER)

_DEEPEST_ORDER, _DEEPEST_POWER = 2, 10
_EXPONENTS = ((SQUARE, 2.0), (SQRT, 0.5), (RSQRT, -0.5), (RECIPROCAL, -1.0), (ABS, 1.0), (NEGATE, 1.0))
# A fused norm has its own way to the variance, and may subtract the mean after it has scaled. So what it
# divides may differ from what it has measured, by this many ULPs of the values before they were centred.
_CENTRING_ULPS = 4


def of_difference(a: Term, b: Term, exact: Range) -> Range:
    above, below = excess(a, b), excess(b, a)
    if above is None and below is None:
        return exact
    return clipped(exact, -np.inf if below is None else -below, np.inf if above is None else above)


def excess(a: Term, b: Term, depth: int = _DEEPEST_ORDER) -> Any:
    """A bound on `a - b`, as for `x - max(x)`, or None."""
    if a.is_same(b) or _is_ordered(a, b):
        return disagreement(a, b)
    for term, is_lower in ((b, True), (a, False)) if depth else ():
        for inner, addend in _bounds_on(term, is_lower=is_lower):
            if (bound := excess(*((a, inner) if is_lower else (inner, b)), depth - 1)) is not None:
                if addend is not None:  # a sum's rounding error is at most either term
                    bound = bound + 2 * np.maximum(-addend.range.low if is_lower else addend.range.high, 0)
                return bound + 2 * (inner.blur + term.blur) * inner.range.magnitude
    return None


def disagreement(a: Term, b: Term) -> Any:
    """How far apart the two may be read, where they are the same element."""
    blur = max(a.blur, b.blur)
    if not blur:
        return np.float64(0)
    size = np.minimum(a.range.magnitude, b.range.magnitude)
    return 2 * blur * size + a.node.format.step * a.node.format.is_narrow


def _is_ordered(a: Term, b: Term) -> bool:
    is_greatest, is_least = b.node.folds(*MAXIMA), a.node.folds(*MINIMA)
    if is_greatest and is_least and a.node.axes == b.node.axes:
        first, second = a.node.operands[0], b.node.operands[0]
        if first.shape == second.shape and first.is_same(second) and (a.ids == b.ids).all():
            return True
    return (is_greatest and is_member(a, b)) or (is_least and is_member(b, a))


def _bounds_on(term: Term, *, is_lower: bool) -> Iterator[tuple[Term, Term | None]]:
    """Operands that the term is at least, or at most, but for what is added to them."""
    node = term.node
    if node.applies(*(MAXIMA if is_lower else MINIMA)) or (is_lower and node.applies(ABS)):
        if not any(operand.range.has(NAN).any() for operand in node.operands):
            yield from ((inner, None) for inner in term.operands)
    elif node.applies(ADD):
        first, second = term.operands
        yield from ((first, second), (second, first))


class _Power(NamedTuple):
    """A magnitude is at least, or at most, `factor * |x| ** power`, wherever `|x| >= threshold`."""

    factor: float
    power: float
    threshold: float = 0.0
    drift: float = 0.0
    """By how much the `x` that was measured may differ."""
    total: tuple[Term, float] | None = None
    """The sum that it went through, and the power of `x` in that sum."""


def of_quotient(node: Node, terms: Sequence[Term], ranges: Sequence[Range], exact: Range) -> Range:
    """Bounds a value over something that grows with it: its sum, its norm, its maximum."""
    format_, divides = node.format, node.applies(DIVIDE)
    for top, bottom in ((0, 1),) if divides else ((0, 1), (1, 0)):
        factor = terms[bottom].node
        if not (divides or factor.converts or factor.applies(RSQRT, RECIPROCAL, POWER, DIVIDE, MULTIPLY)):
            continue
        for x, scale in _factors(terms[top]):
            found = _Search(x).bound(terms[bottom], is_lower=divides)
            if found is None or found.power != (1 if divides else -1):
                continue
            error = 1 + 2 * x.blur + division_error(format_) * divides
            other = ranges[bottom]
            gain = error * (1 / np.maximum(other.floor, format_.smallest) if divides else other.magnitude)
            ratio = error * (1 / found.factor if divides else found.factor)
            small, drift = (size * gain if size else 0.0 for size in (found.threshold, found.drift))
            reach = np.maximum(ratio, small) + drift
            if scale is not None:  # the product above the line has been rounded, and may have underflowed
                reach = reach * scale.range.magnitude * (1 + format_.eps) + format_.step * gain
            elif terms is node.operands and node.ball is None and found.total is not None:
                node.ball = _ball(x, *found.total, ratio, float(np.max(small + drift)))
            return clipped(exact, np.fmin(-reach, exact.high), np.fmax(reach, exact.low))
    return exact


def _factors(term: Term) -> Iterator[tuple[Term, Term | None]]:
    """The term, or a factor of it with the other."""
    yield term, None
    if term.node.applies(MULTIPLY):
        first, second = term.operands
        yield from ((first, second), (second, first))


def _ball(x: Term, total: Term, order: float, ratio: float, small: float) -> Ball | None:
    count = total.node.count
    if order not in (1, 2) or (loss := summation_error(total.node, count)) >= 0.5:
        return None
    return Ball(order, ratio / (1 - loss) ** (1 / order) + small * count ** (1 / order), total, x)


def summation_error(node: Node, count: int) -> float:
    """Relative to the sum of the terms' magnitudes, in any order. In f64 it covers the analysis's own."""
    assert node.primitive is not None
    is_wide = node.primitive.sums_in_f32 or node.primitive.products is not None
    eps = min(node.format.eps, 2.0**-23) if is_wide else node.format.eps
    return (count + 1) * eps * (1 if eps < 2.0**-23 else 0.5)


class _Search:
    """Looks for `x` beneath a term, through steps that keep a power of its magnitude."""

    def __init__(self, x: Term, reduction: Term | None = None) -> None:
        self.x, self.reduction = x, reduction
        """The one that the search has gone into."""

    def bound(self, term: Term, is_lower: bool, depth: int = _DEEPEST_POWER) -> _Power | None:
        node, format_ = term.node, term.node.format
        if term.is_same(self.x) if self.reduction is None else is_member(self.x, self.reduction, term):
            blur = term.blur * (-1 if is_lower else 1)
            return _Power(1 + 2 * blur, 1, format_.tiny * bool(blur), _drift(node))
        if not depth or not node.operands or not format_.is_float:
            return None
        found = next(filter(None, self._steps(term, is_lower, depth - 1)), None)
        if found is None or not 0 < found.factor < math.inf:
            return None
        if not is_lower:  # rounding among the subnormals can double a value
            return found._replace(factor=found.factor * (1 + bool((term.range.floor < format_.tiny).any())))
        underflow = float(np.float64(format_.tiny / found.factor) ** (1 / found.power))
        return found._replace(threshold=max(found.threshold, underflow))

    def _steps(self, term: Term, is_lower: bool, depth: int) -> Iterator[_Power | None]:
        node, format_ = term.node, term.node.format

        def scaled(
            found: _Power | None, error: float, by: Term | None = None, sign: int = 1
        ) -> _Power | None:
            if found is None or (by is not None and not by.range.is_clean):
                return None
            factor = found.factor * (1 - error if is_lower else 1 + error)
            if by is not None:
                size = by.range.smallest.min() if is_lower == (sign > 0) else by.range.magnitude.max()
                factor *= float(np.float64(size) ** sign)
            return found._replace(factor=factor)

        def raised(operand: Term, exponent: float) -> _Power | None:
            if exponent < 0 and is_lower:  # what overflows gives 0
                return None
            if (found := self.bound(operand, is_lower or exponent < 0, depth)) is None:
                return None
            factor = float(np.float64(found.factor) ** exponent)
            return found._replace(factor=factor, power=found.power * exponent)

        rounding = format_.eps / 2
        if node.role is Role.REDUCE:
            yield self._through_reduction(term, depth) if is_lower else None
        elif node.converts:
            yield scaled(raised(term.operands[0], 1), rounding)
        elif (exponent := _exponent(node)) is not None:
            error = 0 if exponent == 1 else rounding + (exponent != 2) * format_.library_error
            yield scaled(raised(term.operands[0], exponent), error)
        elif node.applies(MULTIPLY):
            for inner, other in (term.operands, term.operands[::-1]):
                yield scaled(raised(inner, 1), rounding, other)
        elif node.applies(DIVIDE):
            (above, below), error = term.operands, rounding + division_error(format_)
            yield scaled(raised(above, 1), error, below, -1)
            yield scaled(raised(below, -1), error, above)
        elif is_lower and node.applies(ADD, *MAXIMA):
            ranges = [operand.range for operand in node.operands]
            for inner, own in zip(term.operands, ranges):
                if node.applies(ADD):
                    keeps = all(each.is_nonnegative for each in ranges)
                else:
                    keeps = own.is_nonnegative and not own.has(NAN).any()
                yield scaled(raised(inner, 1), inner.blur) if keeps else None

    def _through_reduction(self, term: Term, depth: int) -> _Power | None:
        node = term.node
        if not node.folds(ADD, *MAXIMA) or self.reduction is not None:
            return None
        members = node.operands[0]
        if not all(each.range.is_nonnegative for each in (node.operands if node.folds(ADD) else [members])):
            return None
        if (found := _Search(self.x, term).bound(members, True, depth)) is None:
            return None
        assert node.primitive is not None
        factor = found.factor * (1 - members.blur)
        if node.primitive.averages:
            factor *= (1 - node.format.eps / 2 - division_error(node.format)) / node.count
        return found._replace(factor=factor, total=(term, found.power) if node.folds(ADD) else None)


def _exponent(node: Node) -> float | None:
    if node.applies(POWER):
        return node.operands[1].range.number or None
    return next((exponent for function, exponent in _EXPONENTS if node.applies(function)), None)


def _drift(centred: Node) -> float:
    if not (centred.is_fused and centred.applies(SUBTRACT)):
        return 0.0
    eps = min(centred.format.eps, 2.0**-23)
    return _CENTRING_ULPS * eps * float(centred.operands[0].range.magnitude.max())
