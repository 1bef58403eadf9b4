"""Padding and sliding windows: what pooling, convolution and gather are made of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array


def strided_view(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """`as_strided`, which by itself cannot describe some of ml_dtypes' types."""
    if 0 in shape:
        return np.empty(shape, array.dtype)
    plain = array.view(f"u{array.itemsize}") if array.itemsize <= 2 else array
    return as_strided(plain, shape, strides, writeable=False).view(array.dtype)


def pad(
    machine: Machine,
    operand: Tensor,
    padding_value: Tensor,
    low: Sequence[int],
    high: Sequence[int],
    interior: Sequence[int] | None = None,
) -> Tensor:
    """Pads at the edges and between elements. A negative edge cuts elements off."""
    interior = interior or [0] * operand.ndim
    if not (any(low) or any(high) or any(interior)):
        return operand
    shape, kept, places = [], [], []
    for size, before, after, between in zip(operand.shape, low, high, interior, strict=True):
        step = between + 1
        length = before + max(size - 1, 0) * between + size + after
        if between < 0 or length < 0:
            raise ValueError("the padding gives a negative size")
        first = max(-(before // step), 0)
        count = max(min(size, -((before - length) // step)) - first, 0)
        start = before + first * step
        shape.append(length)
        kept.append(slice(first, first + count))
        places.append(slice(start, start + count * step, step))
    machine.limits.check_size(shape, operand.dtype.itemsize)

    def kernel(array: Array, value: Array) -> Array:
        result = np.empty(shape, array.dtype)
        result[...] = value
        result[tuple(places)] = array[tuple(kept)]
        return result

    return move(machine, kernel, operand, padding_value)


@dataclass(frozen=True)
class Window:
    """A window that slides along every axis of an array; each field has an entry an axis."""

    dimensions: Sequence[int]
    strides: Sequence[int]
    padding: Sequence[Sequence[int]]
    """Pairs: before and after."""
    base_dilations: Sequence[int]
    window_dilations: Sequence[int]

    def slide(self, machine: Machine, operand: Tensor, padding_value: Tensor) -> Tensor:
        """A view of twice the rank: the windows' positions, then the positions in a window."""
        if any(step < 1 for step in (*self.strides, *self.base_dilations, *self.window_dilations)):
            raise ValueError("strides and dilations must be positive")
        low, high = [pair[0] for pair in self.padding], [pair[1] for pair in self.padding]
        padded = pad(machine, operand, padding_value, low, high, [d - 1 for d in self.base_dilations])
        return move(machine, self.view, padded)

    def view(self, array: Array) -> Array:
        """As `slide`, of an array that is padded already."""
        spans = [size and (size - 1) * d + 1 for size, d in zip(self.dimensions, self.window_dilations)]
        counts = [
            0 if size == 0 or span > size else (size - span) // stride + 1
            for size, span, stride in zip(array.shape, spans, self.strides, strict=True)
        ]
        outer = [bytes_ * stride for bytes_, stride in zip(array.strides, self.strides)]
        inner = [bytes_ * dilation for bytes_, dilation in zip(array.strides, self.window_dilations)]
        return strided_view(array, [*counts, *self.dimensions], outer + inner)
