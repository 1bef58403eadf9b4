"""The float formats from their definitions, in exact arithmetic. It shares nothing with nanpass."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np


@dataclass(frozen=True)
class Format:
    name: str
    dtype: type
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: str  # ieee: inf and NaN; fn: all ones is NaN; fnuz: -0 is NaN; e8m0; none

    @property
    def width(self):
        return self.exponent_bits + self.mantissa_bits + (self.specials != "e8m0")

    def decode(self, bits):
        if self.specials == "e8m0":
            return math.nan if bits == 255 else math.ldexp(1, bits - self.bias)
        negative, magnitude = divmod(bits, 1 << (self.width - 1))
        exponent, mantissa = divmod(magnitude, 1 << self.mantissa_bits)
        sign = -1.0 if negative else 1.0
        if self.specials == "ieee" and exponent == (1 << self.exponent_bits) - 1:
            return math.nan if mantissa else sign * math.inf
        if self.specials == "fn" and magnitude == (1 << (self.width - 1)) - 1:
            return math.nan
        if self.specials == "fnuz" and negative and not magnitude:
            return math.nan
        significand = mantissa + (bool(exponent) << self.mantissa_bits)
        return sign * math.ldexp(significand, max(exponent, 1) - self.bias - self.mantissa_bits)

    @cached_property
    def patterns(self):
        """An array of every bit pattern, in order."""
        return np.arange(1 << self.width, dtype=np.uint8 if self.width <= 8 else np.uint16).view(self.dtype)

    @cached_property
    def values(self):
        return np.array([self.decode(bits) for bits in range(1 << self.width)])

    @cached_property
    def ladder(self):
        """The finite magnitudes by bit pattern, and then the one that would come next."""
        finite = [float(value) for value in self.values[: 1 << (self.width - 1)] if math.isfinite(value)]
        return [*finite, 2 * finite[-1] - finite[-2]]

    def round(self, number, saturate=False):
        """The nearest value to a finite int or float, with ties to the even bit pattern."""
        magnitude, last = abs(number), len(self.ladder) - 1
        above = min(max(bisect_left(self.ladder, magnitude), 1), last)
        tie = (self.ladder[above - 1] + self.ladder[above]) / 2  # exact, as Python's comparisons are
        index = above - (magnitude < tie or magnitude == tie and above % 2)
        if index == last and not (saturate or self.specials == "none"):
            return math.copysign(math.inf, number) if self.specials == "ieee" else math.nan
        value = self.ladder[min(index, last - 1)]
        return 0.0 if self.specials == "fnuz" and not value else math.copysign(value, number)

    def around_ties(self, dtype):
        """Midpoints between neighbouring values, and the numbers of `dtype` on either side of each."""
        ladder = np.array(self.ladder)
        ties = (ladder[:-1] / 2 + ladder[1:] / 2).astype(dtype)
        ties = np.concatenate([ties[:20], ties[20 :: 1 + len(ties) // 300], ties[-20:]])
        near = np.concatenate([ties, np.nextafter(ties, dtype(0)), np.nextafter(ties, dtype(np.inf))])
        near = np.append(near, [dtype(0), np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal])
        return np.concatenate([near, -near])


FORMATS = {
    format_.name: format_
    for format_ in (
        Format("f16", np.float16, 5, 10, 15, "ieee"),
        Format("bf16", ml_dtypes.bfloat16, 8, 7, 127, "ieee"),
        Format("f8E5M2", ml_dtypes.float8_e5m2, 5, 2, 15, "ieee"),
        Format("f8E4M3", ml_dtypes.float8_e4m3, 4, 3, 7, "ieee"),
        Format("f8E3M4", ml_dtypes.float8_e3m4, 3, 4, 3, "ieee"),
        Format("f8E4M3FN", ml_dtypes.float8_e4m3fn, 4, 3, 7, "fn"),
        Format("f8E5M2FNUZ", ml_dtypes.float8_e5m2fnuz, 5, 2, 16, "fnuz"),
        Format("f8E4M3FNUZ", ml_dtypes.float8_e4m3fnuz, 4, 3, 8, "fnuz"),
        Format("f8E4M3B11FNUZ", ml_dtypes.float8_e4m3b11fnuz, 4, 3, 11, "fnuz"),
        Format("f8E8M0FNU", ml_dtypes.float8_e8m0fnu, 8, 0, 127, "e8m0"),
        Format("f6E2M3FN", ml_dtypes.float6_e2m3fn, 2, 3, 1, "none"),
        Format("f6E3M2FN", ml_dtypes.float6_e3m2fn, 3, 2, 3, "none"),
        Format("f4E2M1FN", ml_dtypes.float4_e2m1fn, 2, 1, 1, "none"),
    )
}
SIGNED_FORMATS = [name for name in FORMATS if name != "f8E8M0FNU"]


def assert_same(found, expected, message=""):
    """Equal as numbers, with the signs of zeros; a NaN equals any NaN."""
    with np.errstate(invalid="ignore"):
        found, expected = np.asarray(found).astype(np.float64), np.asarray(expected).astype(np.float64)
    np.testing.assert_array_equal(found, expected, message, strict=True)
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]), message)
