"""The range of an elementwise node, given its operands' ranges."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nanpass.interpreter.primitives import Outcomes
from nanpass.proofs.formats import Format
from nanpass.proofs.ranges import (
    INF,
    MINUS_INF,
    NAN,
    NO_FLAGS,
    PLUS_INF,
    SPECIAL,
    SPECIAL_VALUES,
    UNDEFINED,
    ZERO,
    Range,
    between,
    exactly,
    join,
    normalised,
    spread,
    where,
)
from nanpass.proofs.relations import MAXIMA, MINIMA, of_difference, of_quotient
from nanpass.proofs.rules import rule_for, square_by_power
from nanpass.proofs.terms import Node, NoRule, Term
from nanpass.scalars.elements import BOOL
from nanpass.semantics.arithmetic import (
    ADD,
    DIVIDE,
    MAXIMUM_NUMBER,
    MINIMUM_NUMBER,
    MULTIPLY,
    POWER,
    SIGN,
    SQUARE,
    SUBTRACT,
)
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


class Image(NamedTuple):
    range: Range
    made: Any = NO_FLAGS
    """The flags that finite operands can lead to."""


def image(node: Node, terms: Sequence[Term], ranges: Sequence[Range]) -> Image:
    """`terms` are the node's operands in any one arrangement, and `ranges` what is known of them."""
    if node.role is Role.SELECT:
        return Image(selected(node.format, *ranges))
    assert node.primitive is not None
    if node.truths is not None:
        result = Image(_looked_up(node.truths, ranges))
    elif node.primitive.outcomes is not None:
        result = Image(_compared(node.primitive.outcomes, terms, ranges))
    elif node.converts:
        result = _converted(node, ranges[0])
    elif node.role is Role.TEST and node.function is not None:
        result = Image(_tested(node.function, ranges[0]))
    elif node.applies(*MAXIMA, *MINIMA):
        result = Image(_picked(node, *ranges))
    elif node.function is not None and (rule := rule_for(node.function, node.format)) is not None:
        is_library = node.applies(SQUARE) and (node.primitive.function or SQUARE).is_one_of(POWER)
        result = _computed(
            node, square_by_power if is_library and node.format.is_float else rule, terms, ranges
        )
    else:
        raise NoRule
    undefined = reduce(np.bitwise_or, (each.flags for each in ranges)) & UNDEFINED
    return Image(result.range.flagged(undefined), result.made)


def truth(may_be_true: Any, may_be_false: Any) -> Range:
    low, high = np.where(may_be_false, 0.0, 1.0), np.where(may_be_true, 1.0, 0.0)
    return normalised(Range(low, high, np.float64(1)))


def may_be_true(condition: Range) -> Any:
    return (condition.magnitude > 0) | condition.has(SPECIAL)


def selected(format_: Format, condition: Range, if_true: Range, if_false: Range) -> Range:
    result = join(where(may_be_true(condition), if_true), where(condition.may_be_zero, if_false))
    return format_.stored(result).flagged(condition.flags & UNDEFINED)


# Bools


def cases(ranges: Sequence[Range]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each row of a truth table, and where the operands may be in it."""
    possible = [(each.low <= 0, each.high >= 1) for each in ranges]
    for row in product((0, 1), repeat=len(ranges)):
        yield row, reduce(np.logical_and, (each[value] for each, value in zip(possible, row)))


def _looked_up(truths: Any, ranges: Sequence[Range]) -> Range:
    gives = [np.False_, np.False_]
    for row, is_possible in cases(ranges):
        gives[int(truths[row])] = gives[int(truths[row])] | is_possible
    return truth(gives[1], gives[0])


def _compared(outcomes: Outcomes, terms: Sequence[Term], ranges: Sequence[Range]) -> Range:
    a, b = (*ranges, ZERO)[:2]
    if not orders_numbers(outcomes, terms, ranges):
        return truth(True, True)
    (a_low, a_high), (b_low, b_high) = a.extended, b.extended
    less, greater = a_low < b_high, a_high > b_low
    low, high = np.maximum(a.low, b.low), np.minimum(a.high, b.high)
    both = Range(low, high, np.maximum(a.least, b.least), a.zero & b.zero)
    equal = (low <= high) & (both.may_be_zero | (both.magnitude > 0) & (both.magnitude >= both.least))
    if not (a.is_clean and b.is_clean):
        infs = [((a.has(flag), b.has(flag))) for flag in (MINUS_INF, PLUS_INF)]
        equal = equal | infs[0][0] & infs[0][1] | infs[1][0] & infs[1][1]
        is_number = [(each.low <= each.high) | each.has(INF) for each in (a, b)]
        less = less | infs[0][0] & is_number[1] & (b_high > -np.inf) | infs[1][1] & (a.low <= a.high)
        greater = greater | infs[1][0] & (b.low <= b.high) | infs[0][1] & (a.low <= a.high)
    if len(terms) == 2 and terms[0].is_same(terms[1]):
        less = greater = np.False_
    gives = [np.False_, np.False_]
    for answer, is_possible in zip(outcomes, (less, equal, greater, a.has(NAN) | b.has(NAN))):
        gives[answer] = gives[answer] | is_possible
    return truth(gives[1] | may_pass_nan(outcomes, a, b), gives[0])


def may_pass_nan(outcomes: Outcomes, a: Range, b: Range) -> Any:
    """XLA takes `x >= 0` to be true of a square, an `exp` or an `abs`, although a NaN is not."""
    x, bound = (a, b) if outcomes.greater else (b, a)
    if not outcomes.equal or outcomes.less == outcomes.greater or x.is_clean:
        return np.False_
    return x.has(NAN) & (x.low >= 0) & bound.may_be_zero


def orders_numbers(outcomes: Outcomes, terms: Sequence[Term], ranges: Sequence[Range]) -> bool:
    if outcomes.is_numeric:
        return True
    are_integers = not any(term.node.format.is_float or term.node.format.dtype == BOOL for term in terms)
    return are_integers and all(each.is_nonnegative for each in ranges)


def _tested(function: Function, x: Range) -> Range:
    gives = [np.False_, np.False_]
    for value, is_possible in ((1.0, x.low <= x.high), *((it, x.has(flag)) for flag, it in SPECIAL_VALUES)):
        answer = int(function.kernel(np.asarray(value)))
        gives[answer] = gives[answer] | is_possible
    return truth(gives[1], gives[0])


# Numbers


def _converted(node: Node, x: Range) -> Image:
    format_, specials = node.format, x.flags & SPECIAL
    finite = x._replace(flags=NO_FLAGS)
    if format_.dtype == BOOL:
        return Image(truth(may_be_true(x), x.may_be_zero))
    if not node.operands[0].node.format.is_float:
        finite = finite._replace(least=np.maximum(x.least, 1))
    elif not format_.is_float:
        low, high = np.trunc(x.low), np.trunc(x.high)
        holds = node.primitive.holds if node.primitive else None
        assert holds is not None
        made = ((low <= high) & ~(holds(np.asarray(low)) & holds(np.asarray(high)))) * UNDEFINED
        flags = made | (specials != 0) * UNDEFINED
        fitting = Range(*(np.clip(end, format_.lowest, format_.largest) for end in (low, high)))
        return Image(where(flags == 0, fitting, format_.whole._replace(flags=flags)), made)
    result = format_.rounded(finite, to_nearest=True)
    return Image(result.flagged(format_.held(specials)), result.flags)


def _picked(node: Node, a: Range, b: Range) -> Range:
    assert node.function is not None
    if not node.format.is_float and node.function.ufunc is None and min(a.low.min(), b.low.min()) < 0:
        return join(a, b)  # it may read them as unsigned
    if node.applies(*MINIMA):
        return _greater(a.negated, b.negated, node.applies(MINIMUM_NUMBER)).negated
    return _greater(a, b, node.applies(MAXIMUM_NUMBER))


def _greater(a: Range, b: Range, drops_nan: bool) -> Range:
    """Some compilers drop a NaN even where they should not."""
    both = normalised(Range(np.maximum(a.low, b.low), np.maximum(a.high, b.high)))
    if a.is_clean and b.is_clean:
        return both
    a_loses, b_loses = a.has(MINUS_INF | NAN), b.has(MINUS_INF | NAN)
    finite = join(
        both, where(a_loses, b._replace(flags=NO_FLAGS)), where(b_loses, a._replace(flags=NO_FLAGS))
    )
    either = a.flags | b.flags
    nan = (a.flags & b.flags if drops_nan else either) & NAN
    return finite._replace(flags=nan | either & PLUS_INF | (a_loses & b_loses) * (either & MINUS_INF))


def _computed(node: Node, rule: Any, terms: Sequence[Term], ranges: Sequence[Range]) -> Image:
    format_ = node.format
    exists = [each.low <= each.high for each in ranges]
    finite = [where(has, each._replace(flags=NO_FLAGS), between(1, 1)) for has, each in zip(exists, ranges)]
    exact = rule(format_, *finite)
    if format_.is_float and node.applies(SUBTRACT):
        exact = normalised(of_difference(terms[0], terms[1], exact))
    elif format_.is_float and node.applies(DIVIDE, MULTIPLY):
        exact = of_quotient(node, terms, finite, exact)
    exact = where(reduce(np.logical_and, exists), exact)
    result = format_.rounded(exact, to_nearest=node.applies(ADD, SUBTRACT))
    result = result._replace(flags=format_.held(result.flags))
    if not any(each.has(SPECIAL).any() for each in ranges):
        return Image(result, result.flags)
    return Image(join(result, _of_specials(node, terms, ranges)), result.flags)


def _of_specials(node: Node, terms: Sequence[Term], ranges: Sequence[Range]) -> Range:
    """What it gives where an operand is not finite. The function's own kernel tells."""
    format_, function = node.format, node.function
    assert function is not None
    is_special = reduce(np.logical_or, (each.has(SPECIAL) for each in ranges))
    exponent = ranges[1].number if node.applies(POWER) else None
    if len(ranges) > 1 and exponent is None and not node.applies(ADD, SUBTRACT, MULTIPLY, DIVIDE):
        return where(is_special, format_.whole)
    choices = [list(_representatives(each)) for each in ranges]
    if exponent is not None:
        choices[1] = [(exponent, np.True_)]
    found: dict[str, tuple[float, Any]] = {}
    for case in product(*choices):
        values = [np.asarray(value) for value, _ in case]
        if not np.isfinite(values).all():
            answer, is_possible = (
                float(function.kernel(*values)),
                reduce(np.logical_and, (it for _, it in case)),
            )
            found[repr(answer)] = answer, found.get(repr(answer), (0, np.False_))[1] | is_possible
    parts = [where(is_possible, _answer(format_, answer)) for answer, is_possible in found.values()]
    if node.applies(MULTIPLY):  # XLA makes a select of a product with a bool
        parts.append(where(is_special & (ranges[0].may_be_zero | ranges[1].may_be_zero), ZERO))
    if node.applies(SIGN):  # PyTorch's sign of a NaN
        parts.append(where(ranges[0].has(NAN), ZERO))
    if exponent is not None and exponent % 1:  # a root gives a NaN, and `pow` its limit
        parts.append(where(ranges[0].has(MINUS_INF), ZERO._replace(flags=NAN | PLUS_INF)))
    if node.applies(ADD, SUBTRACT):
        parts += (
            where(each.has(SPECIAL), format_.whole)
            for it, each in zip(terms, ranges)
            if it.node.may_come_back
        )
    return join(*parts)


def _answer(format_: Format, value: float) -> Range:
    exact = exactly(np.float64(value))
    if not np.isfinite(value):
        return exact._replace(flags=format_.held(exact.flags))
    return exact if value in (0, 1, -1) else format_.outward(spread(exact, format_.library_error))


def _representatives(x: Range) -> Iterator[tuple[float, Any]]:
    """Beside an inf or a NaN, only a finite operand's sign matters."""
    finite = ((1.0, x.high > 0), (-1.0, x.low < 0), (0.0, x.may_be_zero), (-0.0, x.may_be_zero))
    every = (*finite, *((value, x.has(flag)) for flag, value in SPECIAL_VALUES))
    return (each for each in every if each[1].any())
