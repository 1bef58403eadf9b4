"""When two numbers count as close: one rule for typed scalars and for `nanpass.expect_close`."""

import ml_dtypes
import numpy as np

from nanpass.scalars import e8m0
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import Array, DType, is_float


def epsilon(dtype: DType) -> float:
    """The step from 1 to the next value."""
    return 2.0 ** -ml_dtypes.finfo(dtype).nmant if is_float(dtype) else 1.0


def are_close(first: Array, second: Array, tolerance: float) -> Array:
    """Where |first - second| < tolerance, with the difference rounded to the arrays' type."""
    dtype = first.dtype
    with np.errstate(all="ignore"):
        if not is_float(dtype):
            return _integers_close(first, second, tolerance)
        if dtype == e8m0.DTYPE:  # it cannot hold a difference of zero
            difference = first.astype(np.float64) - second.astype(np.float64)
        else:
            difference = round_to(np.asarray(widen(first) - widen(second)), dtype)
        return np.asarray(np.abs(difference.astype(np.float64)) < tolerance)


def _integers_close(first: Array, second: Array, tolerance: float) -> Array:
    """The distance is unsigned, so it never wraps."""
    wide = np.uint64 if first.dtype == np.uint64 else np.int64
    first, second = first.astype(wide), second.astype(wide)
    distance = np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)
    if not 0 < tolerance < 2.0**64:
        return np.full(distance.shape, tolerance > 0)
    return np.asarray(distance < np.uint64(np.ceil(tolerance)))
