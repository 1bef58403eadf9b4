"""For each function, the range of its exact result on finite operands, with a library's error.

A rule flags the NaNs and the poles. Rounding, overflow and operands that are not finite are for `images`.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nanpass.proofs.formats import Format
from nanpass.proofs.ranges import (
    HUGE,
    INF,
    MINUS_INF,
    NAN,
    NO_FLAGS,
    PLUS_INF,
    SPECIAL,
    ZERO,
    Range,
    between,
    clipped,
    join,
    normalised,
    spread,
    where,
    within_one,
)
from nanpass.proofs.terms import NoRule
from nanpass.semantics import arithmetic, bits, special, transcendental
from nanpass.semantics.function import Function

Rule = Callable[..., Range]

_LEAST_OF_LGAMMA, _AT_LEAST_OF_LGAMMA = -0.1215, 1.4616321449683623
_REALS = (-math.inf, math.inf)


def _among(*values: Any) -> Range:
    return Range(reduce(np.minimum, values), reduce(np.maximum, values))


def _at_ends(function: Function, x: Range) -> Range:
    return _among(*(np.asarray(function.kernel(np.asarray(end)), np.float64) for end in x[:2]))


def _positive_part(format_: Format, x: Range) -> Range:
    return normalised(Range(np.maximum(np.maximum(x.low, x.least), format_.smallest), x.high))


def _on_part(part: Range, rule: Callable[[Range], Range]) -> Range:
    """The rule's result where the part has any value."""
    exists = part.low <= part.high
    return where(exists, rule(where(exists, part, between(1, 1))))


def _library(format_: Format, exact: Range, *, anchored: bool = False) -> Range:
    """No error takes the result of an `anchored` function past 1 or -1."""
    result = spread(exact, format_.library_error)
    if (is_small := result.floor < 16 * min(format_.step, 2.0**-126)).any():  # a step in it may underflow
        low, high = np.where(is_small, np.minimum(result.low, 0), result.low), result.high
        result = Range(low, np.where(is_small, np.maximum(high, 0), high), flags=result.flags)
    return within_one(exact, result) if anchored else result


# Arithmetic


def _add(format_: Format, a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high)


def _subtract(format_: Format, a: Range, b: Range) -> Range:
    return Range(a.low - b.high, a.high - b.low)


def _multiply(format_: Format, a: Range, b: Range) -> Range:
    a, b = (b, a) if a.low is a.high else (a, b)
    factors = (b.low,) if b.low is b.high else (b.low, b.high)
    result = _among(*(end * factor for end in (a.low, a.high) for factor in factors))
    if a.has_gap or b.has_gap:
        result = result._replace(least=a.floor * b.floor, zero=a.may_be_zero | b.may_be_zero)
    return _as_exact_product(format_, result, a, b)


def _as_exact_product(format_: Format, result: Range, *factors: Range) -> Range:
    """An FMA does not round a product, and in f64 the bounds have been rounded."""
    if format_.dtype != np.float64 or not format_.blur:
        return result
    is_short = [end.astype(np.float32) == end for each in factors for end in each[:2]]
    return where(reduce(np.logical_and, is_short), result, spread(result, format_.eps))


def _multiply_and_add(format_: Format, a: Range, b: Range, c: Range) -> Range:
    return spread(_add(format_, spread(_multiply(format_, a, b), 2.0**-52), c), 2.0**-52)


def _abs(format_: Format, x: Range) -> Range:
    return Range(x.smallest, x.magnitude, x.least, x.zero)


def _square(format_: Format, x: Range) -> Range:
    result = Range(np.square(x.smallest), np.square(x.magnitude), np.square(x.least), x.zero)
    return _as_exact_product(format_, result, x)


def square_by_power(format_: Format, x: Range) -> Range:
    """A library's `pow` need not round a square as a product does."""
    exact = _square(format_, x)
    return within_one(exact, spread(exact, min(format_.library_error, 2.0**-16)))


def _divide(format_: Format, a: Range, b: Range) -> Range:
    def by_positive(divisor: Range) -> Range:
        low = np.minimum(a.low / divisor.low, a.low / divisor.high)
        return Range(low, np.maximum(a.high / divisor.low, a.high / divisor.high))

    if b.low.min() > 0:
        result = by_positive(b)
    else:
        above, below = (_on_part(_positive_part(format_, side), by_positive) for side in (b, b.negated))
        flags = a.may_be_zero * NAN | (a.magnitude > 0) * INF  # 0 has either sign
        result = join(above, below.negated, where(a.may_be_zero, ZERO)).flagged(b.may_be_zero * flags)
    if a.has_gap:
        least = a.floor / np.maximum(b.magnitude, format_.smallest)
        result = result._replace(least=least, zero=a.may_be_zero)
    if (is_huge := b.magnitude * format_.step > 1).any():  # its reciprocal may be flushed
        result = join(result, where(is_huge, ZERO))
    is_exact = (b.low == b.high) & (np.abs(np.frexp(b.low)[0]) == 0.5)
    reach = np.where((a.magnitude <= 1) & (b.floor >= 1), 1, np.inf)  # no such reciprocal is above 1
    return where(is_exact, result, clipped(spread(result, division_error(format_)), -reach, reach))


def division_error(format_: Format) -> float:
    """A GPU multiplies by a reciprocal. So does any compiler for a constant, which it rounds to the type."""
    return 2 * min(format_.eps, 2.0**-23) + format_.blur * format_.is_narrow


def _remainder(function: Function, format_: Format, a: Range, b: Range) -> Range:
    reach = b.magnitude - (not format_.is_float)
    if function.kernel(np.asarray(-1.0), np.asarray(3.0)) > 0:  # it has the divisor's sign
        result = Range(np.where(b.low < 0, -reach, 0), np.where(b.high > 0, reach, 0))
    else:
        result = Range(np.clip(a.low, -reach, 0), np.clip(a.high, 0, reach))
    # A vector kernel may go by the quotient, and give NaN where that overflows.
    is_far = a.magnitude / np.maximum(b.floor, format_.smallest) > format_.largest
    return result.flagged((b.may_be_zero | is_far & format_.is_float) * NAN)


def _power(format_: Format, base: Range, exponent: Range) -> Range:
    def of_positive(part: Range) -> Range:
        return _among(*(np.power(x, y) for x in part[:2] for y in exponent[:2]))

    is_whole = (exponent.low == exponent.high) & (exponent.low % 1 == 0) & (exponent.magnitude < 2**24)
    is_odd, may_be_whole = is_whole & (exponent.low % 2 == 1), np.ceil(exponent.low) <= exponent.high
    above, below = (_on_part(_positive_part(format_, side), of_positive) for side in (base, base.negated))
    result = join(
        above,
        where(~is_odd & may_be_whole, below),
        where((is_odd | ~is_whole) & may_be_whole, below.negated),
        where(base.may_be_zero & (exponent.high > 0), ZERO),
        where(base.may_be_zero & exponent.may_be_zero, between(1, 1)),
    )
    flags = ((base.low < 0) & ~is_whole) * NAN | (base.may_be_zero & (exponent.low < 0)) * INF
    if (exponent.low < 0).any():  # it may be one over a power that has overflowed
        result = join(result, where((exponent.low < 0) & (result.floor * format_.largest < 2), ZERO))
    return _library(format_, result, anchored=bool(exponent.low.min() >= 0)).flagged(flags)


def _sign(format_: Format, x: Range) -> Range:
    return Range(np.sign(x.low), np.sign(x.high), np.float64(1), x.may_be_zero)


def _copy_sign(format_: Format, x: Range, sign: Range) -> Range:
    magnitude = _abs(format_, x)
    return join(where(sign.high >= 0, magnitude), where(sign.low <= 0, magnitude.negated))


def _rounding(function: Function, format_: Format, x: Range) -> Range:
    return _at_ends(function, x)._replace(least=np.float64(1))


# A library's functions


def _monotone(
    function: Function,
    format_: Format,
    x: Range,
    *,
    domain: tuple[float, float] = _REALS,
    poles: tuple[tuple[float, np.uint8], ...] = (),
    anchored: bool = False,
) -> Range:
    """A pole is at an end of the domain."""
    (first, last), flags = domain, NO_FLAGS
    if domain != _REALS:
        flags = ((x.low < first) | (x.high > last)) * NAN
        x = normalised(clipped(x, first, last))
    for pole, flag in poles:
        flags = flags | (x.may_be_zero if pole == 0 else (x.low <= pole) & (pole <= x.high)) * flag
        if pole == 0:
            x = _positive_part(format_, x)
        else:
            inner = pole * (1 - min(format_.eps, 2.0**-23) / 2)
            x = normalised(clipped(x, *((inner, last) if pole == first else (first, inner))))
    return _on_part(x, lambda it: _library(format_, _at_ends(function, it), anchored=anchored)).flagged(flags)


def _sqrt(format_: Format, x: Range) -> Range:
    result = _monotone(transcendental.SQRT, format_, x, domain=(0, math.inf), anchored=True)
    least = np.sqrt(np.maximum(x.least, format_.smallest)) * (1 - format_.library_error)
    return result._replace(least=least, zero=x.may_be_zero)


def _cbrt(format_: Format, x: Range) -> Range:
    """XLA's gives a subnormal any sign."""
    reach, result = 2 * np.cbrt(format_.step), _monotone(transcendental.CBRT, format_, x)
    return join(result, where(x.floor < format_.step, between(-reach, reach)))


def _erf(format_: Format, x: Range) -> Range:
    """PyTorch's has an absolute error."""
    result = _monotone(transcendental.ERF, format_, x)
    return clipped(_with_absolute_error(result, min(format_.library_error, 2.0**-20)), -1, 1)


def _logistic(format_: Format, x: Range) -> Range:
    """It may be computed as `1 / (1 + exp(-x))`."""
    result = _monotone(transcendental.LOGISTIC, format_, x, anchored=True)
    return result._replace(low=np.where(result.low < max(format_.tiny, 2 / format_.largest), 0, result.low))


def _cosh(format_: Format, x: Range) -> Range:
    return _exponential(transcendental.COSH, format_, _abs(format_, x))


def _exponential(function: Function, format_: Format, x: Range) -> Range:
    """It may overflow as soon as `exp` does, although it is half of that."""
    result = _monotone(function, format_, x)
    limit = math.log(format_.largest) * (1 - format_.library_error)
    return result.flagged((x.high > limit) * PLUS_INF | (x.low < -limit) * MINUS_INF)


def _wave(function: Function, crest: float, format_: Format, x: Range) -> Range:
    """Away from 0, the error is absolute."""

    def passes(phase: float) -> Any:
        first, last = ((end - phase) / math.tau for end in (x.low, x.high))
        return (np.ceil(first - 1e-6) <= last + 1e-6) | (x.magnitude > 1e4)

    ends, slack = _at_ends(function, x), format_.library_error
    low = np.where(passes(crest + math.pi), -1, np.maximum(ends.low - slack, -1))
    result = Range(low, np.where(passes(crest), 1, np.minimum(ends.high + slack, 1)))
    return where((x.magnitude <= 1) & (crest != 0), _library(format_, ends), result)


def _tan(format_: Format, x: Range) -> Range:
    """No float is nearer to a pole than 2 ** -62."""
    central = spread(Range(np.tan(x.low), np.tan(x.high)), 4 * format_.library_error)
    return where(x.magnitude < 1.57, central, between(-(2.0**64), 2.0**64))


def _atan2(format_: Format, y: Range, x: Range) -> Range:
    reach = np.where(x.low > 0, math.pi / 2, math.pi)
    return _library(format_, Range(np.where(y.low > 0, 0, -reach), np.where(y.high < 0, 0, reach)))


def _with_absolute_error(exact: Range, error: float) -> Range:
    return Range(exact.low - error, exact.high + error)


def _log_add_exp(function: Function, format_: Format, a: Range, b: Range) -> Range:
    exact = Range(function.kernel(a.low, b.low), function.kernel(a.high, b.high))
    return clipped(_with_absolute_error(exact, format_.library_error), np.maximum(a.low, b.low), np.inf)


def _gamma(function: Function, format_: Format, x: Range) -> Range:
    """Only for positive operands."""
    is_known = (x.low > 8 / format_.largest) & (x.high < math.sqrt(format_.largest))
    ends = _at_ends(function, x := where(is_known, x, between(1, 1)))
    if function.is_one_of(special.LGAMMA):
        has_least = (x.low < _AT_LEAST_OF_LGAMMA) & (x.high > _AT_LEAST_OF_LGAMMA)
        ends = ends._replace(low=np.where(has_least, _LEAST_OF_LGAMMA, ends.low))
    result = _with_absolute_error(_library(format_, ends), 8 * format_.library_error)
    return where(is_known, result, Range(-HUGE, HUGE, flags=SPECIAL))


# Integers


def _divide_integers(format_: Format, a: Range, b: Range) -> Range:
    if b.low.min() <= 0:
        raise NoRule
    quotients = format_.outward(_among(*(end / divisor for end in a[:2] for divisor in b[:2])))
    return Range(np.trunc(quotients.low), np.trunc(quotients.high))


def _remainder_of_integers(function: Function, format_: Format, a: Range, b: Range) -> Range:
    if b.low.min() <= 0:
        raise NoRule
    return _remainder(function, format_, a, b)


def _on_bits(rule: Callable[[Range, Range], Range], format_: Format, a: Range, b: Range) -> Range:
    return where((a.low >= 0) & (b.low >= 0), rule(a, b), format_.whole)


def _and(format_: Format, a: Range, b: Range) -> Range:
    most = np.minimum(np.where(a.low >= 0, a.high, np.inf), np.where(b.low >= 0, b.high, np.inf))
    least = np.where((a.low >= 0) & (b.high < 0), np.maximum(a.low + b.low + 1, 0), 0)  # a mask clears ~b
    return where(most < np.inf, Range(least, most), format_.whole)


def _or(a: Range, b: Range) -> Range:
    return Range(np.maximum(a.low, b.low), a.high + b.high)


def _shift_right(a: Range, b: Range) -> Range:
    return Range(np.floor(a.low / np.exp2(b.high)), np.floor(a.high / np.exp2(b.low)))


def _shift_right_arithmetic(format_: Format, a: Range, b: Range) -> Range:
    """It reads the highest bit as a sign, whatever the type."""
    return _on_bits(_shift_right, format_, a, b) if format_.lowest else format_.whole


def _any_integer(format_: Format, *operands: Range) -> Range:
    return format_.whole


def _by_identity(rules: dict[Function, Rule]) -> dict[object, Rule]:
    return {function.identity: rule for function, rule in rules.items()}


def _each(rule: Rule, *functions: Function, **options: Any) -> dict[Function, Rule]:
    return {function: partial(rule, function, **options) for function in functions}


_T, _A = transcendental, arithmetic
_POSITIVE, _UNIT = (0, math.inf), (-1, 1)
_ON_ALL_NUMBERS: dict[Function, Rule] = {
    _A.ADD: _add,
    _A.SUBTRACT: _subtract,
    _A.MULTIPLY: _multiply,
    _A.SQUARE: _square,
    _A.NEGATE: lambda format_, x: x.negated,
    _A.ABS: _abs,
    _A.SIGN: _sign,
    **_each(_rounding, _A.FLOOR, _A.CEIL, _A.TRUNCATE, _A.ROUND_HALF_EVEN, _A.ROUND_HALF_AWAY),
}
_ON_FLOATS = _by_identity(
    {
        **_ON_ALL_NUMBERS,
        _A.DIVIDE: _divide,
        _A.RECIPROCAL: lambda format_, x: _divide(format_, between(1, 1), x),
        _A.FUSED_MULTIPLY_ADD: _multiply_and_add,
        _A.POWER: _power,
        _A.COPY_SIGN: _copy_sign,
        **_each(_monotone, _T.EXP, _T.EXP2, _T.EXPM1, _T.TANH, anchored=True),
        **_each(_monotone, _T.ATAN, _T.ASINH, _T.ERFC),
        **_each(_monotone, _T.LOG, _T.LOG2, _T.LOG10, domain=_POSITIVE, poles=((0, MINUS_INF),)),
        **_each(_monotone, _T.LOG1P, domain=(-1, math.inf), poles=((-1, MINUS_INF),)),
        **_each(_monotone, _T.RSQRT, domain=_POSITIVE, poles=((0, INF),)),
        **_each(_monotone, _T.ASIN, _T.ACOS, domain=_UNIT),
        **_each(_monotone, _T.ACOSH, domain=(1, math.inf)),
        **_each(_monotone, _T.ATANH, special.ERF_INV, domain=_UNIT, poles=((-1, MINUS_INF), (1, PLUS_INF))),
        **_each(_exponential, _T.SINH),
        **_each(_log_add_exp, _T.LOG_ADD_EXP, _T.LOG_ADD_EXP2),
        _T.ERF: _erf,
        _T.CBRT: _cbrt,
        _T.SQRT: _sqrt,
        _T.LOGISTIC: _logistic,
        _T.COSH: _cosh,
        _T.SIN: partial(_wave, _T.SIN, math.pi / 2),
        _T.COS: partial(_wave, _T.COS, 0),
        _T.TAN: _tan,
        _T.ATAN2: _atan2,
    }
)
_ON_INTEGERS = _by_identity(
    {
        **_ON_ALL_NUMBERS,
        _A.DIVIDE: _divide_integers,
        bits.AND: _and,
        bits.OR: partial(_on_bits, _or),
        bits.SHIFT_RIGHT_LOGICAL: partial(_on_bits, _shift_right),
        bits.SHIFT_RIGHT_ARITHMETIC: _shift_right_arithmetic,
        **dict.fromkeys((bits.XOR, bits.NOT, bits.SHIFT_LEFT, bits.POPULATION_COUNT), _any_integer),
        **dict.fromkeys((bits.COUNT_LEADING_ZEROS, bits.COUNT_TRAILING_ZEROS), _any_integer),
    }
)


def rule_for(function: Function, format_: Format) -> Rule | None:
    """Some functions need the very kernel that a table has given them."""
    if function.is_one_of(_A.REMAINDER):
        return partial(_remainder if format_.is_float else _remainder_of_integers, function)
    if format_.is_float and function.is_one_of(special.LGAMMA, special.DIGAMMA):
        return partial(_gamma, function)
    return (_ON_FLOATS if format_.is_float else _ON_INTEGERS).get(function.identity)
