"""Finds the first NaN or inf of an array, from its bits."""

import os
from collections.abc import Iterator
from enum import IntFlag
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from nanpass.errors import InputError, NanCheckError
from nanpass.scalars.blocks import blocks, compact
from nanpass.scalars.elements import Array, is_float, is_integer
from nanpass.scalars.encodings import Encoding, encoding_of

# A block is read twice, and the second read should come from the L2 cache.
_BLOCK_BYTES = 1 << 19

_enabled = os.environ.get("NANPASS_SCAN", "").strip().lower() not in ("0", "off", "false", "no")


def scan_enabled() -> bool:
    """Whether `scan` and `nanpass.check` look at their values. `NANPASS_SCAN=0` starts with them off."""
    return _enabled


def set_scan_enabled(enabled: bool) -> None:
    """Turns `scan` and the interpreter's `nanpass.check` on, or into no-ops, for the whole process."""
    global _enabled
    _enabled = bool(enabled)


def scan(label: str, array: ArrayLike) -> None:
    """Raises `NanCheckError` at the first NaN, +inf or -inf of the array, in row-major order."""
    if not _enabled:
        return
    array = np.asarray(array)
    dtype = array.dtype
    if not (dtype.kind in "biufc" or is_float(np.dtype(dtype.type)) or is_integer(dtype)):
        raise InputError(f"cannot scan `{label}`: its elements, of type {dtype}, are not numbers")
    if hit := first_bad(array):
        raise NanCheckError(*hit, label)


def all_finite(array: Array) -> bool:
    """Ignores the switch, as `first_bad` does: the tracer relies on both."""
    encoding = encoding_of(array.dtype)
    if encoding is None or not array.size:
        return True
    array = compact(array)
    if array.nbytes <= _BLOCK_BYTES and array.dtype is encoding.dtype and array.flags.forc:
        return encoding.is_clean(array.ravel("K"))
    return all(map(encoding.is_clean, _real_blocks(array, encoding, "K")))


def first_bad(array: Array, *, nan: bool = True, inf: bool = True) -> tuple[str, int] | None:
    """The kind ("nan", "+inf", "-inf") and flat row-major index of the first bad element of those wanted.

    A complex number is a NaN if either part is, and an inf if either part is.
    """
    encoding = encoding_of(array.dtype)
    # Memory order is much quicker than row-major order on a transposed array, and most arrays are clean.
    if encoding is None or all_finite(array):
        return None
    distinct, start = compact(array), 0
    parts = 2 if array.dtype.kind == "c" else 1
    for block in _real_blocks(distinct, encoding, "C"):
        if not encoding.is_clean(block):
            is_nan, is_inf = encoding.classify(block)
            hits = is_nan | is_inf if nan and inf else is_nan if nan else is_inf & inf
            position = int(hits.argmax())
            if hits[position]:
                first_part = position - position % parts
                index = _index_in(array.shape, distinct.shape, (start + position) // parts)
                if nan and is_nan[first_part : first_part + parts].any():
                    return "nan", index
                return "+inf" if block[position] > 0 else "-inf", index
        start += block.size
    return None


def _real_blocks(array: Array, encoding: Encoding, order: Literal["C", "K"]) -> Iterator[Array]:
    """Blocks in which a complex number is its two parts."""
    return (block.view(encoding.dtype) for block in blocks(array, _BLOCK_BYTES // array.itemsize, order))


def _index_in(shape: tuple[int, ...], distinct_shape: tuple[int, ...], position: int) -> int:
    """Where an element of `compact(array)` first stands in the array."""
    index, step = 0, 1
    for size, distinct_size in zip(shape[::-1], distinct_shape[::-1]):
        position, coordinate = divmod(position, distinct_size)
        index, step = index + coordinate * step, step * size
    return index


class Bad(IntFlag):
    """Which of the two kinds of bad element. The bits are those of `nanpass.held`'s result."""

    NONE = 0
    NAN = 1
    INF = 2
    ANY = NAN | INF


def bad_kinds(array: Array) -> Bad:
    """The kinds that the array holds."""
    if first_bad(array) is None:
        return Bad.NONE
    nan = Bad.NAN if first_bad(array, inf=False) else Bad.NONE
    return nan | (Bad.INF if first_bad(array, nan=False) else Bad.NONE)
