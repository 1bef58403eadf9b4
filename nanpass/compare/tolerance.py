"""When two arrays agree, and how far apart they are when they do not."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from nanpass.errors import InputError
from nanpass.report.numbers import number
from nanpass.scalars.conversion import as_double, as_numpy_type, round_to
from nanpass.scalars.elements import COMPLEX, FLOATS, Array, DType, bit_width, is_float, mlir_name

# Any other type must be equal. In FP8, the very next number is already 6% to 100% away.
_DEFAULT_RTOL = {
    FLOATS["f64"]: 1e-10,
    FLOATS["f32"]: 1e-4,
    FLOATS["f16"]: 1e-2,
    FLOATS["bf16"]: 5e-2,
    COMPLEX["complex<f64>"]: 1e-10,
    COMPLEX["complex<f32>"]: 1e-4,
}


def default_rtol(dtype: DType) -> float:
    return _DEFAULT_RTOL.get(dtype, 0.0)


@dataclass(frozen=True)
class Tolerance:
    """Elements agree if |other - reference| <= atol + rtol * |reference|. None chooses the default."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise InputError(f"{name} must be a finite number from 0 up, not {value!r}")

    def differing(
        self, reference: Array, other: Array, *, least_rtol: float = 0.0, noise: Array | float = 0.0
    ) -> Array:
        """Which elements differ. The last two arguments widen the defaults; see `Judge`."""
        if reference.shape != other.shape:
            return np.ones(reference.shape or (1,), bool)
        changed = unequal(reference, other)
        if not changed.any() or not (_is_inexact(reference.dtype) and _is_inexact(other.dtype)):
            return changed
        default = max(default_rtol(reference.dtype), default_rtol(other.dtype))
        default = default and max(default, least_rtol)
        rtol = default if self.rtol is None else self.rtol
        with np.errstate(all="ignore"):
            expected, actual = as_double(reference), as_double(other)
            if self.rtol == 0 and not self.atol:
                return changed
            changed = changed & (expected != actual)  # the sign of a zero counts only without any tolerance
            finite, size = np.isfinite(expected) & np.isfinite(actual), np.abs(expected)
            atol: Array | float | None = self.atol
            if atol is None:
                # Equal elements say nothing of the error, and may be a mask's -1e9.
                sizes = size[changed & finite]
                atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
                atol = atol + noise if 0 < default <= rtol else atol
            return np.asarray(changed & ~(finite & (np.abs(actual - expected) <= atol + rtol * size)))


EXACT = Tolerance(0.0, 0.0)


def unequal(reference: Array, other: Array) -> Array:
    """For arrays of one shape. Every NaN equals every other, but -0 is not 0."""
    with np.errstate(all="ignore"):
        if _is_inexact(reference.dtype) or _is_inexact(other.dtype):
            first, second = as_numpy_type(reference), as_numpy_type(other)
            parts = (np.real, np.imag) if "c" in (first.dtype.kind, second.dtype.kind) else (np.asarray,)
            signs = np.any([np.signbit(part(first)) != np.signbit(part(second)) for part in parts], axis=0)
            return np.asarray(((first != second) | signs) & ~(np.isnan(first) & np.isnan(second)))
        if bit_width(reference.dtype) == bit_width(other.dtype):  # a pass may drop the signedness
            return np.asarray(reference != other.astype(reference.dtype))
        return np.asarray(as_numpy_type(reference) != as_numpy_type(other))


def are_equal(reference: Array, other: Array) -> bool:
    return reference.shape == other.shape and (reference is other or not unequal(reference, other).any())


def bad_on_one_side(reference: Array, other: Array) -> Array:
    """Where either array has a NaN or an inf that the other does not."""
    if reference.shape != other.shape:
        return np.zeros((), bool)
    finite = np.isfinite(as_numpy_type(reference)) & np.isfinite(as_numpy_type(other))
    return np.asarray(~finite & unequal(reference, other))


def relative_error(reference: Array, other: Array) -> float:
    """Of all elements together. It is inf if one side has a NaN or an inf that the other does not."""
    if reference.size != other.size or bad_on_one_side(reference, other.reshape(reference.shape)).any():
        return math.inf
    with np.errstate(all="ignore"):
        expected, actual = as_double(reference).ravel(), as_double(other).ravel()
        finite = np.isfinite(expected)
        error = np.abs(actual - expected)[finite].sum()
        return float(error and error / np.abs(expected[finite]).sum())


def _is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """The element of an array that differs most. If the shapes differ, the two values are the types."""

    index: tuple[int, ...]
    reference: str
    other: str
    ulps: int | None
    """How many steps of the type lie between the two, if they are finite floats and that is 1 or more."""
    type: str
    shape: tuple[int, ...]
    count: int
    """How many elements differ."""


def mismatch(reference: Array, other: Array, differing: Array) -> Mismatch:
    name, count = mlir_name(reference.dtype), int(differing.sum())
    if reference.shape != other.shape:
        types = [f"{mlir_name(array.dtype)}{list(array.shape)}" for array in (reference, other)]
        return Mismatch(
            index=(), reference=types[0], other=types[1], ulps=None, type="", shape=(), count=count
        )
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(np.abs(as_double(other) - as_double(reference)), nan=np.inf, posinf=np.inf)
        index = tuple(map(int, np.unravel_index(np.argmax(np.where(differing, distance, -1)), other.shape)))
        expected, actual = np.asarray(reference[index]), np.asarray(other[index])
        return Mismatch(
            index=index,
            reference=number(expected),
            other=number(actual),
            ulps=ulps(expected, actual) or None,
            type=name,
            shape=reference.shape,
            count=count,
        )


def ulps(reference: Array, other: Array) -> int | None:
    """The distance between two elements in the reference's type. If complex, that of the worse part."""
    if not (_is_inexact(reference.dtype) and _is_inexact(other.dtype)):
        return None
    other = round_to(other, reference.dtype)
    if not np.isfinite([as_double(reference), as_double(other)]).all():
        return None
    parts = (np.real, np.imag) if reference.dtype.kind == "c" else (np.asarray,)
    return max(abs(_rank(np.asarray(part(reference))) - _rank(np.asarray(part(other)))) for part in parts)


def _rank(element: Array) -> int:
    """The float's place among those of its type, counted from zero."""
    bits = int(element.view(f"u{element.itemsize}"))
    if ml_dtypes.finfo(element.dtype).min > 0:  # E8M0 has no sign bit
        return bits
    sign = 1 << bit_width(element.dtype) - 1
    return sign - bits if bits & sign else bits
