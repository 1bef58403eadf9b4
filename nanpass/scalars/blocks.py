"""Walks an array in pieces that stay in the cache, whatever its strides."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from nanpass.scalars.elements import Array, DType


def blocks(array: Array, size: int, order: Literal["C", "K"]) -> Iterator[Array]:
    """Flat, contiguous pieces in row-major ("C") or memory ("K") order. The next may overwrite each one."""
    if order == "K":
        array = array.transpose(_memory_order(array))
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative:
        flat = array.reshape(-1)
        return (flat[start : start + size] for start in range(0, flat.size, size))
    return np.nditer(  # type: ignore[return-value]
        array,
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_flags=[["readonly", "contig", "aligned", "nbo"]],  # type: ignore[list-item]
        order=order,
        buffersize=size,
    )


def map_blocks(convert: Callable[[Array, Array], object], array: Array, dtype: DType, size: int) -> Array:
    """A new array laid out like `array`, filled by `convert(source, target)` a block at a time."""
    order = _memory_order(array)
    array = array.transpose(order)
    result = np.empty(array.shape, dtype)
    flat, start = result.reshape(-1), 0
    for block in blocks(array, size, "C"):
        convert(block, flat[start : start + block.size])
        start += block.size
    return result.transpose([order.index(axis) for axis in range(array.ndim)])


def _memory_order(array: Array) -> list[int]:
    strides = array.strides
    return sorted(range(array.ndim), key=lambda axis: -abs(strides[axis]))


def compact(array: Array) -> Array:
    """The array with each broadcast axis cut to size 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
