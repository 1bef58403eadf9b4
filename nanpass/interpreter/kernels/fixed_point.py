"""TOSA's scaled integer arithmetic, computed in 64 bits."""

from typing import Any

import ml_dtypes
import numpy as np

from nanpass.errors import ProgramError
from nanpass.scalars.elements import Array, DType


def saturated(integers: Array, dtype: DType) -> Array:
    bounds = ml_dtypes.iinfo(dtype)
    return np.asarray(np.clip(integers, int(bounds.min), int(bounds.max))).astype(dtype)


def rounding_shift(value: Array, shift: Array) -> Any:
    """Divides by a power of two; a half rounds up."""
    value, shift = value.astype(np.int64), shift.astype(np.int64)
    return (value >> shift) + ((shift > 0) & (value >> np.maximum(shift - 1, 0)))


def apply_scale(value: Array, multiplier: Array, shift: Array, double_round: bool = False) -> Any:
    """`value * multiplier / 2**shift`, rounded."""
    if ((shift < 2) | (shift > 62)).any():
        raise ProgramError("a scale's shift is not between 2 and 62")
    product = value.astype(np.int64) * multiplier
    if double_round:
        product = product + np.where(shift > 31, np.where(value < 0, -(1 << 30), 1 << 30), 0)
    return rounding_shift(product, shift)


def divide_by_count(total: Array, count: Array) -> Any:
    """Multiplies by the reciprocal, as TOSA's average does."""
    bits = np.frexp(count - 1)[1].astype(np.int64)
    return apply_scale(total, (((1 << 30) + 1) << bits) // count, 30 + bits)


def look_up(value: Array, table: Array) -> Any:
    """8-bit values index the table; 16-bit ones interpolate in it, with seven bits of fraction."""
    index = value.astype(np.int32)
    if value.itemsize == 1:
        return table[index + 128]
    base, following = (table[((index + 32768) >> 7) + step].astype(np.int32) for step in (0, 1))
    return (base << 7) + (following - base) * (index & 127)
