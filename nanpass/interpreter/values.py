"""What an SSA value holds at run time."""

from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import SymbolRefAttr

from nanpass.scalars.elements import Array, DType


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


# A scalar (0-d), vector or tensor. Its array is never written to.
Tensor = Array | Annotated


def peek(value: Tensor) -> Array:
    """The bare array. What is computed from it loses its lineage; see `Machine.use`."""
    return value.array if isinstance(value, Annotated) else value


@dataclass(eq=False)
class Storage:
    """One flat allocation. It is read and written through the machine, which may keep `annotations` on it."""

    data: Array
    annotations: object = field(default=None, repr=False)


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


Shaped = Tensor | MemRef
# All that an SSA value can hold: also a function's name, a tuple, or None for a token.
Value = Shaped | SymbolRefAttr | tuple["Value", ...] | None


def bare(value: Value) -> Value:
    """As `peek`, for a value of any type."""
    return value.array if isinstance(value, Annotated) else value
