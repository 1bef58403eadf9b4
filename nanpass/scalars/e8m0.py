"""E8M0, the scale of a microscaling block: byte X is 2^(X-127), 255 is NaN, and there is no zero or sign."""

import math

import numpy as np

from nanpass.scalars.elements import FLOATS, Array

DTYPE = FLOATS["f8E8M0FNU"]
BIAS, LARGEST_BYTE, NAN_BYTE = 127, 254, 255

# For each rounding, the least f64 significand, in [1, 2), that goes up to the next power of two.
ROUNDINGS = {
    "nearest_exponent": math.sqrt(2),  # this f64 lies just above the true root
    "nearest_value": 1.5,
    "down": 2.0,
    "up": math.nextafter(1, 2),
}


def biased_exponent(values: Array, rounding: str) -> Array:
    """The byte that each finite, positive f64 would have if bytes had no bounds."""
    half_significand, exponent = np.frexp(values)
    return np.asarray(exponent + (BIAS - 1) + (2 * half_significand >= ROUNDINGS[rounding]))


def encode(values: Array, rounding: str, *, saturate: bool = False) -> Array:
    """Floats as E8M0. What is not positive or is too large gives NaN, or with `saturate` the nearest end."""
    with np.errstate(all="ignore"):
        values = values.astype(np.float64)
        byte = np.where(np.isinf(values), NAN_BYTE, biased_exponent(values, rounding))
        byte = np.clip(byte, 0, LARGEST_BYTE if saturate else NAN_BYTE)
        byte = np.where(values > 0, byte, np.where(saturate & (values <= 0), 0, NAN_BYTE))
    return byte.astype(np.uint8).view(DTYPE)
