"""What an SSA value holds at run time."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nanpass.scalars.blocks import compact as compact
from nanpass.scalars.elements import Array, DType

# An array (0-d for a scalar), an `Annotated` array, a `MemRef`, a tuple of values, or None for a token.
# Arrays are never written to.
Value = Any


class Annotated:
    """An array together with what a machine knows about its elements. Only that machine looks inside."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return self.array.size

    @property
    def dtype(self) -> DType:
        return self.array.dtype


def peek(value: Value) -> Array:
    """The bare array. What is computed from it loses its lineage; see `Machine.use`."""
    array: Array = value.array if isinstance(value, Annotated) else value
    return array


@dataclass(eq=False)
class Storage:
    """One flat allocation. It is read and written through the machine, which may keep `annotations` on it."""

    data: Array
    annotations: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class MemRef:
    """A strided view of a `Storage`, counted in elements."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def allocate(shape: tuple[int, ...], dtype: DType) -> "MemRef":
        data = np.zeros(shape, dtype)
        return MemRef(Storage(data.reshape(-1)), 0, shape, tuple(s // data.itemsize for s in data.strides))

    @property
    def dtype(self) -> DType:
        return self.storage.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def positions(self) -> Array:
        """Each element's position in the storage."""
        axes = np.indices(self.shape, sparse=True)
        return np.asarray(sum((axis * stride for axis, stride in zip(axes, self.strides)), self.offset))
