"""All that each element of a tensor may be."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

NAN, PLUS_INF, MINUS_INF = np.uint8(1), np.uint8(2), np.uint8(4)
# Poison, unwritten memory, or a position that a NaN has decided: an error wherever it is used.
UNDEFINED = np.uint8(8)
INF = PLUS_INF | MINUS_INF
SPECIAL = NAN | INF
NO_FLAGS, ALL_FLAGS = np.uint8(0), SPECIAL | UNDEFINED
SPECIAL_VALUES = ((NAN, np.nan), (PLUS_INF, np.inf), (MINUS_INF, -np.inf))
HUGE = np.finfo(np.float64).max

_LEAST_TO_SHRINK = 256


class Range(NamedTuple):
    """Each part is a NumPy array or scalar that broadcasts to the tensor. Numbers are f64."""

    low: Any
    high: Any
    """These two bound the finite values. Where there is none, they are +inf and -inf."""
    least: Any = np.float64(0)
    """No finite value but 0 has a smaller magnitude."""
    zero: Any = np.True_
    """False where 0 is ruled out, although it may lie between the bounds."""
    flags: Any = NO_FLAGS
    """What else it may be."""

    def map(self, function: Callable[[Any], Any]) -> "Range":
        low = function(self.low)
        return Range(low, low if self.high is self.low else function(self.high), *map(function, self[2:]))

    def flagged(self, flags: Any) -> "Range":
        return self._replace(flags=self.flags | flags) if flags.any() else self

    def has(self, flags: np.uint8) -> Any:
        return (self.flags & flags) != 0

    @property
    def is_clean(self) -> bool:
        return not self.flags.any()

    @property
    def has_gap(self) -> bool:
        """Whether it says more of 0 and its neighbours than the bounds do."""
        return bool(self.least.any() or not self.zero.all())

    @property
    def is_point(self) -> bool:
        return self.is_clean and (self.low is self.high or bool((self.low == self.high).all()))

    @property
    def is_nonnegative(self) -> bool:
        return bool(self.low.min() >= 0) and not self.has(MINUS_INF).any()

    @property
    def may_be_zero(self) -> Any:
        return self.zero & (self.low <= 0) & (self.high >= 0)

    @property
    def magnitude(self) -> Any:
        """The greatest that is finite."""
        return np.maximum(np.maximum(-self.low, self.high), 0)

    @property
    def floor(self) -> Any:
        """The least magnitude that is not 0, or less."""
        return np.maximum(np.maximum(self.low, -self.high), self.least)

    @property
    def smallest(self) -> Any:
        """The least magnitude."""
        return np.where(self.may_be_zero, 0, self.floor)

    @property
    def extended(self) -> tuple[Any, Any]:
        """The bounds with the infs."""
        if self.is_clean:
            return self.low, self.high
        low = np.where(self.has(MINUS_INF), -np.inf, self.low)
        return low, np.where(self.has(PLUS_INF), np.inf, self.high)

    @property
    def negated(self) -> "Range":
        flags = self.flags
        if flags.any():
            flags = flags & ~INF | (flags & PLUS_INF) << 1 | (flags & MINUS_INF) >> 1
        return Range(-self.high, -self.low, self.least, self.zero, flags)

    @property
    def number(self) -> float | None:
        """The one value that every element has, if there is one."""
        low = float(self.low.min())
        return low if self.is_clean and low == self.high.max() else None


def between(low: Any, high: Any) -> Range:
    return Range(np.asarray(low, np.float64), np.asarray(high, np.float64))


NOTHING = Range(np.float64(np.inf), np.float64(-np.inf), np.float64(np.inf), np.False_)
ANYTHING = Range(-HUGE, HUGE, flags=ALL_FLAGS)
ZERO = Range(np.float64(0), np.float64(0))


def exactly(values: Any) -> Range:
    """Of f64 numbers."""
    if (is_finite := np.isfinite(values)).all():
        return Range(values, values)
    flags = np.isnan(values) * NAN | (values == np.inf) * PLUS_INF | (values == -np.inf) * MINUS_INF
    return Range(np.where(is_finite, values, np.inf), np.where(is_finite, values, -np.inf), flags=flags)


def where(condition: Any, if_true: Range, if_false: Range = NOTHING) -> Range:
    if condition.all():
        return if_true
    if not condition.any():
        return if_false
    return Range(*(a if a is b else np.where(condition, a, b) for a, b in zip(if_true, if_false)))


def join(*ranges: Range) -> Range:
    """What any of them may be."""
    return reduce(_join, [each for each in ranges if each is not NOTHING] or [NOTHING])


def _join(a: Range, b: Range) -> Range:
    return Range(
        np.minimum(a.low, b.low),
        np.maximum(a.high, b.high),
        np.minimum(_gap(a), _gap(b)),
        a.may_be_zero | b.may_be_zero,
        a.flags | b.flags,
    )


def _gap(range_: Range) -> Any:
    """What is only 0 has no other magnitude."""
    return np.where((range_.low == 0) & (range_.high == 0) & range_.zero, HUGE, range_.floor)


def meet(a: Range, b: Range) -> Range:
    """What both allow."""
    low, high = np.maximum(a.low, b.low), np.minimum(a.high, b.high)
    least, zero = np.maximum(a.least, b.least), a.zero & b.zero
    if least.any():
        low = np.where((low > -least) & ~(zero & (low <= 0)), np.maximum(low, least), low)
        high = np.where((high < least) & ~(zero & (high >= 0)), np.minimum(high, -least), high)
    return normalised(Range(low, high, least, zero, a.flags & b.flags))


def normalised(range_: Range) -> Range:
    """Where the bounds have crossed, there is no finite value."""
    is_empty = range_.low > range_.high
    return where(is_empty, NOTHING._replace(flags=range_.flags), range_) if is_empty.any() else range_


def clipped(range_: Range, low: Any, high: Any) -> Range:
    """For finite values that are known to lie between these two."""
    return range_._replace(low=np.maximum(range_.low, low), high=np.minimum(range_.high, high))


def spread(range_: Range, error: float) -> Range:
    """With a relative error, which changes no sign."""
    more, less = 1 + error, max(1 - error, 1e-300)
    low = range_.low * np.where(range_.low < 0, more, less)
    high = range_.high * np.where(range_.high > 0, more, less)
    return range_._replace(low=low, high=high, least=range_.least * less)


def within_one(exact: Range, inexact: Range) -> Range:
    """`inexact`, where no error takes a value past 1 or -1."""
    low = np.where(exact.low >= 1, 1, np.where(exact.low >= -1, -1, -np.inf))
    return clipped(inexact, low, np.where(exact.high <= -1, -1, np.where(exact.high <= 1, 1, np.inf)))


def covers(outer: Range, inner: Range) -> bool:
    is_within = (outer.low <= inner.low) & (inner.high <= outer.high) & (outer.least <= _gap(inner))
    is_within = is_within & (outer.zero >= inner.may_be_zero) | (inner.low > inner.high)
    return bool(is_within.all()) and not (inner.flags & ~outer.flags).any()


def hull(range_: Range, shape: Sequence[int] = (), axes: Iterable[int] | None = None) -> Range:
    """What any element along the axes of a tensor of `shape` may be. By default, any at all."""

    def along(ufunc: np.ufunc, part: Any) -> Any:
        if axes is None or part.size == 1:
            return ufunc.reduce(part, None)
        return ufunc.reduce(with_rank(part, len(shape)), tuple(axes), keepdims=True)

    is_plain = range_.low.size > _LEAST_TO_SHRINK and range_.low is range_.high  # weights have no gap
    return Range(
        along(np.minimum, range_.low),
        along(np.maximum, range_.high),
        np.float64(0) if is_plain else along(np.minimum, _gap(range_)),
        np.True_ if is_plain else along(np.logical_or, range_.may_be_zero),
        along(np.bitwise_or, range_.flags),
    )


def with_rank(part: Any, rank: int) -> Any:
    return np.reshape(part, (1,) * (rank - part.ndim) + part.shape)


def shrunk(part: Any) -> Any:
    """With size 1 along each axis on which nothing changes. Most ranges are the same for a whole batch."""
    if part.size < _LEAST_TO_SHRINK:
        return part
    whole, origin = part, (0,) * part.ndim
    for axis, size in enumerate(part.shape):
        if size > 1 and part[origin] == part[(*origin[:axis], -1, *origin[axis + 1 :])]:
            first = part[(slice(None),) * axis + (slice(1),)]
            part = first if not part.strides[axis] or (part == first).all() else part
    return part if part is whole else part.copy()
