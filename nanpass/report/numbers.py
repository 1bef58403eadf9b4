"""Numbers as a report writes them."""

import re
from typing import Any

import numpy as np

from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import is_float


def number(value: Any) -> str:
    """The shortest text that gives the value back in its own type, without needless zeros."""
    value = np.asarray(value)
    if value.dtype.kind == "c":
        return f"({number(value.real)}{'' if value.imag < 0 else '+'}{number(value.imag)}i)"
    if not is_float(value.dtype):
        return str(value.item())
    exact = float(widen(value))
    if np.isnan(exact):
        return "NaN"
    with np.errstate(all="ignore"):
        texts = (f"{exact:.{digits}g}" for digits in range(6, 18))
        text = next(text for text in texts if np.asarray(float(text)).astype(value.dtype) == value)
    return tidy(text)


def tidy(text: str) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def roughly(value: np.longdouble | float, digits: int = 3) -> str:
    """A long double may lie outside a float's range."""
    size = float(np.abs(value))
    if value == 0 or 1e-300 < size < 1e300:
        return tidy(f"{float(value):.{max(digits, 6 * (1 <= size < 1e6))}g}")
    return tidy(np.format_float_scientific(value, digits - 1))


def significant(value: float) -> str:
    """To three digits, for a size that is only a guide."""
    return roughly(float(f"{value:.3g}"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
