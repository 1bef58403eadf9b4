"""Rounding floats to fewer bits while they keep their type."""

import ml_dtypes
import numpy as np

from nanpass.scalars.elements import Array, DType


def reduce_precision(array: Array, dtype: DType, exponent_bits: int, mantissa_bits: int) -> Array:
    """`array` holds values of `dtype`. Rounds to nearest even; the narrower range has no subnormals."""
    source = ml_dtypes.finfo(dtype)
    result = array.astype(np.float64)
    if mantissa_bits < source.nmant:
        exponent = np.maximum(np.frexp(result)[1] - 1, source.minexp)
        scaled = np.ldexp(result, mantissa_bits - exponent)
        whole = np.rint(scaled)
        if mantissa_bits == 0:  # "even" then speaks of the stored exponent
            is_even = (exponent - source.minexp) % 2 == 1
            whole = np.where((np.abs(scaled) == 1.5) & is_even, np.trunc(scaled), whole)
        result = np.ldexp(whole, exponent - mantissa_bits)
    if exponent_bits < source.nexp:
        bias = (1 << (exponent_bits - 1)) - 1
        result = np.where(np.abs(result) >= 2.0 ** (bias + 1), np.copysign(np.inf, result), result)
        result = np.where(np.abs(result) < 2.0 ** (1 - bias), np.copysign(0, result), result)
    return result
