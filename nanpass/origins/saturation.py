"""Tells an overflow that only saturates from one that changes a result.

Beside an array that holds a computed inf runs a saturated copy, which has the type's ±max in that place.
Where both give the same result again, as `1 / (1 + inf)` and `1 / (1 + max)` do, the overflow did no harm.
"""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from nanpass.origins.marks import Marks, State, in_state
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, is_float


def next_saturated(
    result: Array, marks: Marks, new_inf: Array | None, saturated: Callable[[], Array | None]
) -> Array | None:
    """The saturated copy of a result. There is none once every inf in it has overflowed again."""
    if not is_float(result.dtype) or not any(mark.state is State.INF for mark in marks):
        return None
    overflowed = in_state(marks, State.INF)
    carried = saturated()
    current = result if carried is None else np.where(overflowed, carried, result)
    if new_inf is not None and new_inf.any():
        largest = np.copysign(float(ml_dtypes.finfo(result.dtype).max), widen(result)).astype(result.dtype)
        return np.where(new_inf, largest, current)
    return current if (overflowed & np.isfinite(widen(current))).any() else None


def unmoved(result: Array, saturated: Array) -> Array:
    """Where the saturated result differs by less than the smallest normal."""
    if not is_float(result.dtype):
        return np.asarray(result == saturated)
    distance = np.abs(widen(result) - widen(saturated))
    return np.asarray(distance < float(ml_dtypes.finfo(result.dtype).smallest_normal))
