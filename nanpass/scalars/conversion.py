"""Array conversions between element types."""

import ml_dtypes
import numpy as np

from nanpass.scalars.elements import Array, DType, is_float


def widen(array: Array) -> Array:
    """A float narrower than f32 as f32, which holds it exactly; any other array as it is."""
    return array.astype(np.float32) if array.dtype.itemsize < 4 and is_float(array.dtype) else array


def round_to(array: Array, dtype: DType) -> Array:
    """Rounds numbers to a float or complex type: to nearest even, once."""
    with np.errstate(all="ignore"):
        return array.astype(dtype, copy=False)


def fits_integer(array: Array, dtype: DType) -> Array:
    """Which floats the integer type holds after truncation."""
    bounds = ml_dtypes.iinfo(dtype)
    whole = np.trunc(array.astype(np.float64))
    return np.asarray((whole >= float(bounds.min)) & (whole < float(int(bounds.max) + 1)))


def saturate_to_integer(array: Array, dtype: DType) -> Array:
    """Truncates floats toward zero and saturates; NaN gives 0."""
    bounds, wide = ml_dtypes.iinfo(dtype), array.astype(np.float64)
    fits = fits_integer(wide, dtype)
    result = np.array(np.trunc(np.where(fits, wide, 0))).astype(dtype)
    result[~fits & (wide > 0)] = bounds.max
    result[~fits & (wide < 0)] = bounds.min
    return result


def saturate_to_float(array: Array, dtype: DType) -> Array:
    """As `round_to`, but what lies past the type's ±maximum, inf included, gives that maximum."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return round_to(np.asarray(np.clip(array.astype(np.float64), -largest, largest)), dtype)
