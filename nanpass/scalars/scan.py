"""Finds the first NaN or inf of an array."""

import numpy as np

from nanpass.errors import NanCheckError
from nanpass.scalars.elements import Array, can_be_bad


def all_finite(array: Array) -> bool:
    """Ignores the switch: the tracer relies on it."""
    return not can_be_bad(array.dtype) or bool(np.isfinite(array).all())


def first_bad(array: Array, *, nan: bool = True, inf: bool = True) -> tuple[str, int] | None:
    """The kind ("nan", "+inf", "-inf") and flat row-major index of the first bad element of those asked for."""
    if not can_be_bad(array.dtype):
        return None
    hits = np.flatnonzero((np.isnan(array) & nan) | (np.isinf(array) & inf))
    if not hits.size:
        return None
    value = array.flat[hits[0]]
    return "nan" if np.isnan(value) else "+inf" if value.real > 0 else "-inf", int(hits[0])


def scan(label: str, array: Array) -> None:
    if hit := first_bad(array):
        raise NanCheckError(*hit, label)


def scan_enabled() -> bool:
    return True
