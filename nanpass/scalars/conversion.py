"""Array conversions between element types."""

import ml_dtypes
import numpy as np

from nanpass.scalars.elements import FLOATS, Array, DType, is_float, is_integer
from nanpass.scalars.halves import every_value, look_up, round_to_f16

_BF16, _F16, _F32, _F64 = (FLOATS[name] for name in ("bf16", "f16", "f32", "f64"))
# Below this size, one slow cast beats several quick passes.
_SMALL = 4096


def widen(array: Array) -> Array:
    """A float narrower than f32 as f32, which holds it exactly; any other array as it is."""
    dtype = array.dtype
    if dtype.itemsize >= 4 or not is_float(dtype):
        return array
    return array.astype(_F32) if array.size < _SMALL or dtype == _BF16 else look_up(every_value(dtype), array)


def round_to(array: Array, dtype: DType) -> Array:
    """Rounds numbers to a float or complex type: to nearest even, once."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        if dtype.itemsize >= 4:
            return as_numpy_type(array).astype(dtype, copy=False)
        # ml_dtypes takes every number through f32, which would round twice.
        single = _round_to_odd_f32(array)
        return round_to_f16(single) if dtype == _F16 and single.size >= _SMALL else single.astype(dtype)


def saturate_to_float(array: Array, dtype: DType) -> Array:
    """As `round_to`, but what lies past the type's ±maximum, inf included, gives that maximum."""
    if dtype.itemsize >= 4 and not is_float(array.dtype):
        return round_to(array, dtype)
    with np.errstate(all="ignore"):
        wide = widen(array).astype(_F64) if dtype.itemsize >= 4 else _round_to_odd_f32(array)
        largest = float(ml_dtypes.finfo(dtype).max)
        return round_to(np.asarray(np.clip(wide, -largest, largest)), dtype)


def fits_integer(array: Array, dtype: DType) -> Array:
    """Which floats the integer type holds after truncation."""
    with np.errstate(invalid="ignore"):
        return _fits(np.trunc(widen(array)), dtype)


def saturate_to_integer(array: Array, dtype: DType) -> Array:
    """Truncates floats toward zero and saturates; NaN gives 0."""
    with np.errstate(invalid="ignore"):
        whole = np.asarray(np.trunc(widen(array)))
        fits = _fits(whole, dtype)
        if fits.all():
            return whole.astype(dtype)
        result, bounds = np.where(fits, whole, 0).astype(dtype), ml_dtypes.iinfo(dtype)
        result[~fits & (whole > 0)] = bounds.max
        result[~fits & (whole < 0)] = bounds.min
        return result


def _fits(whole: Array, dtype: DType) -> Array:
    """Both limits are powers of two, or zero, and so exact in f32."""
    bounds = ml_dtypes.iinfo(dtype)
    return np.asarray((whole >= float(bounds.min)) & (whole < float(int(bounds.max) + 1)))


def as_double(array: Array) -> Array:
    return as_numpy_type(array).astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def as_numpy_type(array: Array) -> Array:
    """The same numbers in a type that NumPy can cast to any other."""
    return array.astype(np.int8) if array.dtype.kind == "V" and is_integer(array.dtype) else widen(array)


def _round_to_odd_f32(array: Array) -> Array:
    """Truncated to f32, with the last bit set if any was lost, so that it rounds on as the number would."""
    array = as_numpy_type(array)
    if array.dtype.kind == "c":
        array = array.real
    if array.dtype == _F32 or array.itemsize < 4:
        return array.astype(_F32, copy=False)
    if array.dtype.kind in "iu":
        array = _round_to_odd_f64(array)
    nearest = array.astype(_F32)
    too_far, too_near = np.abs(nearest) > np.abs(array), np.abs(nearest) < np.abs(array)
    return np.asarray((nearest.view(np.uint32) - too_far) | (too_far | too_near)).view(_F32)


def _round_to_odd_f64(integers: Array) -> Array:
    """Where an integer has too many bits for f64, its low 11 bits become one sticky bit."""
    if integers.itemsize < 8:
        return integers.astype(_F64)
    sticky = (integers | (integers & 0x7FF) + 0x7FF) >> 11 << 11
    return np.where(np.abs(integers.astype(_F64)) < 2.0**53, integers, sticky).astype(_F64)
