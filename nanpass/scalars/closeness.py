"""When two numbers count as close: for typed scalars and `nanpass.expect_close`, and for two runs."""

import ml_dtypes
import numpy as np

from nanpass.scalars import e8m0
from nanpass.scalars.conversion import as_double, round_to, widen
from nanpass.scalars.elements import Array, DType, can_be_bad, is_float

_ALIKE, _ALIKE_STEPS = 1e-3, 4
_BLOCK = 1 << 16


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


def are_alike(first: Array, second: Array) -> bool:
    """Whether rounding accounts for all that two runs' arrays differ by. Integers must be equal."""
    if not can_be_bad(first.dtype):
        return bool(np.array_equal(first, second))
    share = max(_ALIKE, _ALIKE_STEPS * epsilon(first.dtype) if is_float(first.dtype) else 0)
    first, second = first.ravel(), second.ravel()
    with np.errstate(all="ignore"):
        # An element near 0 has the errors of the others.
        sizes = np.abs(as_double(first[:: 1 + first.size // _BLOCK]))
        typical = float(np.median(finite)) if (finite := sizes[np.isfinite(sizes)]).size else 0.0
        blocks = ((first[at : at + _BLOCK], second[at : at + _BLOCK]) for at in range(0, first.size, _BLOCK))
        return all(
            one.tobytes() == other.tobytes()
            or np.allclose(as_double(other), as_double(one), rtol=share, atol=share * typical, equal_nan=True)
            for one, other in blocks
        )


def _integers_close(first: Array, second: Array, tolerance: float) -> Array:
    """The distance is unsigned, so it never wraps."""
    wide = np.uint64 if first.dtype == np.uint64 else np.int64
    first, second = first.astype(wide), second.astype(wide)
    distance = np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)
    if not 0 < tolerance < 2.0**64:
        return np.full(distance.shape, tolerance > 0)
    return np.asarray(distance < np.uint64(np.ceil(tolerance)))
