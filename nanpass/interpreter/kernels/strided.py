"""Where an array's elements lie in flat memory, counted in elements."""

from typing import NamedTuple

import numpy as np

from nanpass.scalars.elements import Array


class Strided(NamedTuple):
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]

    @property
    def end(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return self.offset + last + 1 if all(self.shape) else 0

    @property
    def is_dense(self) -> bool:
        """Whether it has each element of its span once."""
        step = 1
        for stride, size in sorted(zip(self.strides, self.shape)):
            if size > 1 and stride != step:
                return False
            step *= size
        return True

    def of(self, memory: Array) -> Array:
        """NumPy checks the bounds."""
        if not all(self.shape):
            return np.empty(self.shape, memory.dtype)
        size = memory.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory.view(np.uint8), self.offset * size, strides)

    def holding(self, array: Array, length: int) -> Array:
        """Memory with the array at this place, and zeros elsewhere. It may be the array's own."""
        order = sorted(range(array.ndim), key=lambda axis: -self.strides[axis])
        ordered = array.transpose(order)
        if ordered.flags.c_contiguous and self.offset == 0 and array.size == self.end >= length:
            memory = ordered.reshape(-1)
            if all(a == b for a, b, n in zip(self.of(memory).strides, array.strides, self.shape) if n > 1):
                return memory
        memory = np.zeros(max(length, self.end), array.dtype)
        self.of(memory)[...] = array
        return memory
