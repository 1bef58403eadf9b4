"""Which memory a tensor stands for. Views and in-place ops need no rules, since a storage is the unit."""

import gc
import math
import weakref
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from nanpass.interpreter.kernels.strided import Strided
from nanpass.scalars.elements import Array
from nanpass.torch import internals
from nanpass.torch.arrays import NUMPY_TYPES

# Makes a named tuple without the Python call in its own constructor. This is done for every operand.
_new = tuple.__new__
_IS_COMPLEX = {dtype: dtype.is_complex for dtype in NUMPY_TYPES}


class Buffer:
    """One storage. A run's own are held weakly, so that recording keeps no activation alive."""

    __slots__ = (
        "storage",
        "device",
        "given",
        "before",
        "writes",
        "was_empty",
        "unwritten",
        "pending",
        "in_transit",
    )

    def __init__(self, storage: Any, *, given: bool) -> None:
        self.storage = weakref.ref(storage)
        self.device = storage.device
        self.given: Any = storage if given else None
        """The storage, if the run did not make it."""
        self.before: Any = None
        """A copy of a given storage, taken before the run first wrote to it."""
        self.writes: dict[Layout, None] = {}
        """The parts that the run wrote."""
        self.was_empty = False
        """The run allocated it without setting its elements."""
        self.unwritten: Mapping[str, str] | None = None
        """If a kernel is to set those elements: what a finding says of one that is used without."""
        self.pending: Pending | None = None
        self.in_transit = False
        """A collective has filled it. Unless it has a name it is a copy on its way, such as DDP's bucket."""

    def has_changed(self, layout: "Layout") -> bool:
        """Whether the bytes under that part differ from those `before`."""
        memory = Layout.flat(torch.uint8, *layout.span)
        return self.before is not None and not torch.equal(memory.on(self.given), memory.on(self.before))


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage, counted in elements."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def flat(dtype: Any, start: int, end: int) -> "Layout":
        """All that lies between two byte offsets."""
        first = start // dtype.itemsize
        return Layout(dtype, (-(-end // dtype.itemsize) - first,), (1,), first)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """The first byte, and the one after the last."""
        length = self.size and 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))
        return self.offset * self.dtype.itemsize, (self.offset + length) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        return Strided(self.shape, self.offset, self.strides).is_dense

    @property
    def is_row_major(self) -> bool:
        strides = [stride for stride, size in zip(self.strides, self.shape) if size > 1]
        return self.is_dense and strides == sorted(strides, reverse=True)

    def overlaps(self, other: "Layout") -> bool:
        """By their spans alone."""
        return self.span[0] < other.span[1] and other.span[0] < self.span[1]

    def contains(self, other: "Layout") -> bool:
        if self == other:
            return True
        if other.span[0] < self.span[0] or other.span[1] > self.span[1]:
            return False
        return self.is_dense or (
            self.dtype == other.dtype and bool(np.isin(other._positions(), self._positions()).all())
        )

    def _positions(self) -> Array:
        axes = np.indices(self.shape, sparse=True)
        return np.asarray(sum((axis * stride for axis, stride in zip(axes, self.strides)), self.offset))

    def on(self, storage: Any) -> Any:
        """The tensor. A storage that has since been freed or shrunk reads as zeros."""
        if self.span[1] > storage.nbytes():
            return torch.zeros(self.shape, dtype=self.dtype, device=storage.device)
        tensor = torch.empty(0, dtype=self.dtype, device=storage.device)
        return tensor.set_(storage, self.offset, self.shape, self.strides)


class View(NamedTuple):
    """A tensor, without keeping it alive."""

    buffer: Buffer
    layout: Layout
    is_conj: bool = False
    is_neg: bool = False

    def now(self) -> Any:
        """What its memory holds; None once that is freed."""
        storage = self.buffer.storage()
        return (
            None if storage is None or not storage.nbytes() and self.layout.size else self.layout.on(storage)
        )

    def on(self, storage: Any) -> Any:
        """The tensor as an op would be given it."""
        tensor = self.layout.on(storage)
        tensor = tensor.conj() if self.is_conj else tensor
        return internals.negated(tensor) if self.is_neg else tensor


class Kept:
    """A value that cannot be computed again, such as a random draw."""

    __slots__ = ("view", "_copy", "holder")

    def __init__(self, view: View, holder: Any = None) -> None:
        self.view = view
        self._copy: Any = None
        self.holder = holder
        """Keeps the memory alive until the value is taken."""

    @property
    def tensor(self) -> Any:
        return None if self._copy is None else self._copy.to(self.view.layout.dtype)

    @property
    def nbytes(self) -> int:
        return 0 if self._copy is None else int(self._copy.nbytes)

    def holding(self, value: Any) -> "Kept":
        self._copy = value.clone()
        return self

    def take(self, *, is_binary: bool = False) -> "Kept":
        """Dropout draws its zeros and ones as floats. As truth values they cost a quarter to keep."""
        now, self.holder = self.view.now(), None
        self._copy = None if now is None else now.to(torch.bool if is_binary else now.dtype, copy=True)
        return self


class Pending:
    """The values on one storage that are yet to be taken. A read looks only at those near it."""

    def __init__(self) -> None:
        self._by_start: list[tuple[int, int, Kept]] = []
        self._longest = 0

    def __iter__(self) -> Iterator[Kept]:
        return (kept for _, _, kept in self._by_start)

    def __bool__(self) -> bool:
        return bool(self._by_start)

    def add(self, kept: Kept) -> None:
        start, end = kept.view.layout.span
        self._longest = max(self._longest, end - start)
        insort(self._by_start, (start, end, kept), key=itemgetter(0))

    def take_out(self, layout: Layout) -> list[Kept]:
        """Those that overlap it."""
        start, end = layout.span
        near = slice(
            *(bisect_left(self._by_start, at, key=itemgetter(0)) for at in (start - self._longest, end))
        )
        found = self._by_start[near]
        self._by_start[near] = [entry for entry in found if entry[1] <= start]
        return [kept for _, last, kept in found if last > start]


class Buffers:
    """The storages that a run has met."""

    def __init__(self) -> None:
        self.all: list[Buffer] = []
        self.leaves: list[tuple[Any, View]] = []
        """The given tensors that a backward pass may leave a gradient on, and where each was at first."""
        self._by_id: dict[int, Buffer] = {}
        self._collections = gc.get_stats()

    @property
    def is_young(self) -> bool:
        """Whether the garbage collector has not run since the first of them was made."""
        return gc.get_stats() == self._collections

    def known_part(self, tensor: Any) -> View | None:
        """As `part`, but None for a storage that the run has not met."""
        is_plain = not internals.dispatches_itself(type(tensor)) and not torch.nn.parameter.is_lazy(tensor)
        return self.part(tensor, None) if is_plain else None

    def renew(self, tensor: Any) -> None:
        """From here on the tensor's storage counts as one that the run has made, and has not set yet."""
        storage = tensor.untyped_storage()
        self._by_id[id(storage)] = buffer = Buffer(storage, given=False)
        buffer.in_transit = True
        self.all.append(buffer)

    def view(self, tensor: Any, given: bool | None = True) -> View | None:
        """None if no array can stand for the tensor. `given` says what a storage not met before is."""
        if type(tensor) is not torch.Tensor and internals.dispatches_itself(type(tensor)):
            return None
        try:
            storage = tensor.untyped_storage()
            layout = _new(Layout, (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()))
        except RuntimeError:  # sparse, nested and other tensors without a plain layout
            return None
        if (is_complex := _IS_COMPLEX.get(layout[0])) is None:
            return None
        buffer = self._by_id.get(id(storage))
        if buffer is None or buffer.storage() is not storage:
            if given is None or not internals.holds_data(tensor):
                return None
            buffer = self._by_id[id(storage)] = Buffer(storage, given=given)
            self.all.append(buffer)
            if given and (base := internals.base_of(tensor)).requires_grad and base.is_leaf:
                self.leaves += [(base, view) for view in [self.view(base, None)] if view]
        return _new(View, (buffer, layout, is_complex and tensor.is_conj(), tensor.is_neg()))

    def part(self, tensor: Any, given: bool | None = True) -> View | None:
        """As `view`, and for a sparse, nested or sharded tensor the elements that it stores."""
        if internals.dispatches_itself(type(tensor)):
            inner = internals.inner_tensors(tensor)
            return self.part(inner[0], given) if len(inner) == 1 else None
        view = self.view(tensor, given=given)
        if view is None and (values := internals.stored_values(tensor)) is not None:
            return self.view(values, given=given)
        return view


def storages_of(tensor: Any) -> list[Any]:
    """All that hold its elements."""
    parts = internals.inner_tensors(tensor)
    parts = [part if part.layout == torch.strided else internals.stored_values(part) for part in parts]
    return [part.untyped_storage() for part in parts if part is not None]
