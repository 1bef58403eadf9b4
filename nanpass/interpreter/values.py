"""What an SSA value holds at run time."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from xdsl.dialects.builtin import SymbolRefAttr

from nanpass.errors import UnsupportedError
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


@dataclass(eq=False, slots=True)
class Lifetime:
    """Of one allocation, or of all that a function has on its stack."""

    not_freeable: str | None = None
    """What it is, if no `dealloc` may end it."""
    end: str | None = None
    """What has become of it."""


@dataclass(eq=False)
class Storage:
    """One flat allocation. It is read and written through the machine, which may keep `annotations` on it."""

    data: Array
    annotations: object = field(default=None, repr=False)
    base: "Storage | None" = None
    """Of a view in another element type: the allocation whose bytes `data` shares."""
    start: int = 0
    """The byte of `base` at which `data` begins."""
    lifetime: Lifetime = field(default_factory=Lifetime)
    read_only: str | None = None
    """What it is, if it may not be written."""

    @property
    def root(self) -> "Storage":
        return self.base or self

    def viewed_as(self, dtype: DType, start: int, count: int) -> "Storage":
        """`count` elements of `dtype`, in the bytes of this storage from `start` on."""
        data = self.data[start : start + count * dtype.itemsize].view(dtype)
        return replace(self, data=data, annotations=None, base=self.root, start=self.start + start)

    def byte_positions(self, positions: Array | int) -> Array:
        """Where the elements lie in `base`. A new last axis runs over the bytes of each."""
        width = self.data.itemsize
        return np.asarray(
            np.asarray(positions)[..., None] * width + np.arange(self.start, self.start + width)
        )


@dataclass(frozen=True)
class MemRef:
    """A strided view of a `Storage`, counted in elements."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def allocate(shape: tuple[int, ...], dtype: DType) -> "MemRef":
        return MemRef.row_major(Storage(np.zeros(math.prod(shape), dtype)), shape)

    @staticmethod
    def row_major(storage: Storage, shape: tuple[int, ...]) -> "MemRef":
        return MemRef(storage, 0, shape, row_major_strides(shape))

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its storage, in row-major order."""
        return math.prod(self.shape) == self.storage.data.size and self.strides == row_major_strides(
            self.shape
        )

    @property
    def dtype(self) -> DType:
        return self.storage.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def positions(self) -> Array:
        """Each element's position in the storage."""
        is_small = math.prod(self.shape) <= _MOST_CACHED_OFFSETS
        return np.asarray((_cached_offsets if is_small else _offsets)(self.shape, self.strides) + self.offset)


def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    return np.asarray(sum(axis * stride for axis, stride in zip(np.indices(shape, sparse=True), strides)))


# A tiled program reads and writes views of the same few small shapes over and over.
_MOST_CACHED_OFFSETS = 4096
_cached_offsets = lru_cache(64)(_offsets)


@lru_cache(256)
def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


Shaped = Tensor | MemRef
# All that an SSA value can hold: also a function's name, a tuple, or None for a token.
Value = Shaped | SymbolRefAttr | tuple["Value", ...] | None


def bare(value: Value) -> Value:
    """As `peek`, for a value of any type."""
    return value.array if isinstance(value, Annotated) else value


def as_stored(array: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """An array from outside the program, perhaps from a saved step, which holds bf16 as raw bytes."""
    if array.dtype.type is np.void and array.itemsize == dtype.itemsize:
        array = array.view(dtype)
    if (array.shape, array.dtype) != (shape, dtype):
        raise UnsupportedError(f"it was given {array.dtype}{list(array.shape)}, not {dtype}{list(shape)}")
    return array
