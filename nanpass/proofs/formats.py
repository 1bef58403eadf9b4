"""What a machine may make of an exact result. This is the model of docs/proofs.md."""

import math
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from nanpass.proofs.ranges import (
    INF,
    MINUS_INF,
    NAN,
    NO_FLAGS,
    PLUS_INF,
    SPECIAL,
    Range,
    between,
    exactly,
    normalised,
    where,
)
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, can_be_bad, extremes, has_inf, is_float

_F32, _F64 = FLOATS["f32"], FLOATS["f64"]
_EXACT_INTEGERS = 2.0**53


class Model(NamedTuple):
    """By default, none is counted on."""

    flushes: bool = False
    """Subnormals are always taken for 0."""
    rounds_each_op: bool = False
    """No op is fused with the next."""
    keeps_algebra: bool = False
    """No expression is rewritten, as XLA does and PyTorch's compiler does not."""


class Format:
    """An element type under a model. This is the class of bools and integers."""

    is_float = is_narrow = keeps_excess = False
    smallest = tiny = step = 1.0
    """The least positive value."""
    blur = library_error = eps = 0.0

    def __init__(self, dtype: DType, model: Model) -> None:
        self.dtype, self.model = dtype, model
        self.lowest, self.largest = (0.0, 1.0) if dtype == BOOL else map(float, extremes(dtype))

    @property
    def whole(self) -> Range:
        return between(self.lowest, self.largest)

    def of(self, array: Array) -> Range:
        """Of the one array."""
        return self.given(exactly(as_double(compact(array))))

    def given(self, range_: Range) -> Range:
        """Of values that no op has computed."""
        return self.outward(range_)

    def outward(self, exact: Range) -> Range:
        """With bounds that the type holds."""
        if self.dtype.itemsize < 8 or exact.magnitude.max() < _EXACT_INTEGERS:
            return exact
        low, high = np.nextafter(exact.low, -np.inf), np.nextafter(exact.high, np.inf)
        return where(exact.magnitude < _EXACT_INTEGERS, exact, exact._replace(low=low, high=high))

    def rounded(self, exact: Range, *, to_nearest: bool = False) -> Range:
        """An integer that may wrap may be anything."""
        exact = self.outward(exact)
        fits = (exact.low >= self.lowest) & (exact.high <= self.largest)
        return where(fits, exact, self.whole._replace(flags=exact.flags))

    def stored(self, range_: Range) -> Range:
        return range_

    def held(self, flags: Any) -> Any:
        return flags & ~SPECIAL

    def down(self, bound: Any) -> Any:
        return np.floor(bound)

    def below(self, value: Any) -> Any:
        """No value of the type lies between this and `value`."""
        return np.ceil(value) - 1


class FloatFormat(Format):
    is_float = True

    def __init__(self, dtype: DType, model: Model) -> None:
        self.dtype, self.model, info = dtype, model, ml_dtypes.finfo(dtype)
        self.largest, self.eps, self.tiny = float(info.max), float(info.eps), float(info.smallest_normal)
        self.lowest, self.is_narrow = -self.largest, dtype.itemsize < 4
        self.keeps_excess = self.is_narrow and not model.rounds_each_op
        """Whether a result may stay in f32."""
        self.blur = self.eps / 2 * (not model.rounds_each_op)
        """How far a result before its rounding may be from the rounded one, relatively."""
        self.library_error = 2.0**-42 if dtype == _F64 else 2.0**-16 + 2 * self.eps * self.is_narrow
        may_flush = self.tiny < 1e-30  # f16 and FP8 are computed in f32, where their subnormals are normal
        self.step = self.tiny if may_flush else float(info.smallest_subnormal)
        """A result that underflows stays between two multiples of this."""
        self.smallest = 2.0**-149 if self.keeps_excess else float(info.smallest_subnormal)
        if may_flush and model.flushes:
            self.smallest = self.tiny
        half_ulp = 2.0 ** (math.frexp(self.largest)[1] - 2) * self.eps
        self._overflow = (self.largest + half_ulp) * (1 - 2.0**-23 * self.is_narrow)
        self._reach = float(np.finfo(_F32).max) if self.keeps_excess else self.largest
        self._spare_bits = np.int64((1 << (52 - info.nmant)) - 1)

    @property
    def whole(self) -> Range:
        return between(-self._reach, self._reach)._replace(flags=self.held(SPECIAL))

    def given(self, range_: Range) -> Range:
        """A subnormal may be read as 0."""
        if self.step < self.tiny or not any(
            ((np.abs(it) < self.tiny) & (it != 0)).any() for it in range_[:2]
        ):
            return range_
        low = np.where((range_.low > 0) & (range_.low < self.tiny), 0, range_.low)
        high = np.where((range_.high < 0) & (range_.high > -self.tiny), 0, range_.high)
        return range_._replace(low=low, high=high)

    def outward(self, exact: Range) -> Range:
        return exact._replace(low=self.down(exact.low), high=-self.down(-exact.high))

    def down(self, bound: Any) -> Any:
        bits = np.asarray(bound).view(np.int64)
        rounded = (bits + (bits >> 63 & self._spare_bits) & ~self._spare_bits).view(np.float64)
        return self._with_underflow(bound, rounded)

    def _with_underflow(self, bound: Any, rounded: Any) -> Any:
        if not (is_small := np.abs(bound) < self.tiny).any():
            return rounded
        return np.where(is_small, np.floor(bound / self.step) * self.step, rounded)

    def below(self, value: Any) -> Any:
        nearer = np.where(np.abs(value) < 2 * self.tiny, value, self.down(np.nextafter(value, -np.inf)))
        return np.where(value == 0, -self.smallest, nearer)

    def rounded(self, exact: Range, *, to_nearest: bool = False) -> Range:
        """`to_nearest` is for a sum or a conversion, whose rounding to f32 no compiler skips."""
        top, bottom = exact.high.max(), exact.low.min()
        if not (top < self._overflow and bottom > -self._overflow):
            exact = self._overflowed(exact)
        low, high = exact.low, exact.high
        if to_nearest and self.dtype == _F32:
            low = self._with_underflow(low, low.astype(_F32).astype(_F64))
            high = -self._with_underflow(-high, -high.astype(_F32).astype(_F64))
        else:
            low, high = self.down(low), -self.down(-high)
        if not (top <= self.largest and bottom >= -self.largest):
            low = np.maximum(low, np.minimum(exact.low, self.lowest) if self.keeps_excess else self.lowest)
            high = np.minimum(
                high, np.maximum(exact.high, self.largest) if self.keeps_excess else self.largest
            )
        least, zero = exact.least, exact.zero
        if exact.has_gap:
            least = self.down(np.minimum(exact.floor, self.largest))
            zero = zero | (least == 0)
        return Range(low, high, least, zero, exact.flags)

    def _overflowed(self, exact: Range) -> Range:
        low = np.where(np.isnan(exact.low), -np.inf, exact.low)  # the bounds themselves have overflowed
        high = np.where(np.isnan(exact.high), np.inf, exact.high)
        exact = self._flagged(exact._replace(low=low, high=high))
        low = np.where(low < self._overflow, np.minimum(low, self.largest), low)
        high = np.where(high > -self._overflow, np.maximum(high, self.lowest), high)
        return normalised(
            exact._replace(low=np.maximum(low, -self._reach), high=np.minimum(high, self._reach))
        )

    def stored(self, range_: Range) -> Range:
        """A value that has stayed in f32 may still overflow, whatever a test of it has said."""
        return self._flagged(range_) if self.keeps_excess else range_

    def _flagged(self, range_: Range) -> Range:
        flags = (range_.high >= self._overflow) * PLUS_INF | (range_.low <= -self._overflow) * MINUS_INF
        return range_.flagged(self.held(flags))

    def held(self, flags: Any) -> Any:
        """A type without inf has a NaN for it."""
        return flags if has_inf(self.dtype) else flags & ~INF | np.where(flags & INF, NAN, NO_FLAGS)


@cache
def format_of(dtype: DType, model: Model) -> Format | None:
    """None for a type that has no rules: complex numbers, E8M0, FP4 and FP6."""
    if not is_float(dtype):
        return None if dtype.kind == "c" else Format(dtype, model)
    return FloatFormat(dtype, model) if can_be_bad(dtype) and dtype != FLOATS["f8E8M0FNU"] else None
