"""Elements as MLIR literals that read back to the same bits."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from nanpass.scalars.elements import BOOL, Array, is_float

_LONGEST_LIST = 100  # as in MLIR, a longer one is a hex string


def spell_float(element: Array | np.generic) -> str:
    with np.errstate(all="ignore"):
        value = float(np.asarray(element))
        if not math.isfinite(value):
            return "0x" + element.tobytes()[::-1].hex().upper()
        short = f"{value:.6e}"
        if np.array(float(short)).astype(element.dtype).tobytes() == element.tobytes():
            return short
    return f"{value:.{16 if element.itemsize == 8 else 8}e}"


def spell_elements(stored: Array, shape: Sequence[int]) -> str:
    """The body of `dense<>`. `stored` is flat: all elements, or the one of a splat."""
    if stored.size <= 1:
        return "".join(_literals(stored))
    if stored.size > _LONGEST_LIST and stored.dtype != BOOL:  # MLIR versions disagree on i1 in hex
        return f'"0x{stored.tobytes().hex().upper()}"'
    return nest(_literals(stored), shape)


def nest(items: list[str], shape: Sequence[int], separator: str = ", ") -> str:
    """Row-major items in one pair of brackets a dimension."""
    for size in reversed(shape[1:]):
        items = [f"[{separator.join(items[start : start + size])}]" for start in range(0, len(items), size)]
    return f"[{separator.join(items)}]" if shape else items[0]


def _literals(flat: Array) -> list[str]:
    if flat.dtype == BOOL:
        return ["true" if item else "false" for item in flat.tolist()]
    if flat.dtype.kind == "c":
        parts = _literals(flat.view(ml_dtypes.finfo(flat.dtype).dtype))
        return [f"({real},{imaginary})" for real, imaginary in zip(parts[::2], parts[1::2])]
    if is_float(flat.dtype):
        return [spell_float(flat[index, ...]) for index in range(flat.size)]
    return [*map(str, flat.tolist())]
