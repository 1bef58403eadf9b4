"""The memory of one launch. An address tells which argument it comes from, and is held to that tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.casts import reinterpret
from nanpass.interpreter.kernels.strided import Strided
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.tables.tt.races import Sharing
from nanpass.interpreter.values import MemRef, Tensor
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import BOOL, SIGNED, Array, DType
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.semantics.roles import Role

_BYTE = SIGNED[8]
# Arguments lie so far apart that no offset leads from one into another.
_SPACING = 48


def address_of(position: int) -> Array:
    return np.asarray((position + 1) << _SPACING, np.int64)


def _position_at(address: Array) -> Array:
    return np.asarray(((address + (1 << _SPACING - 1)) >> _SPACING) - 1)


def _retyped(machine: Machine, value: Tensor, dtype: DType) -> Tensor:
    """The same bits, as `reinterpret` arranges them. A truth value takes a byte."""
    if value.dtype == dtype:
        return value

    def kernel(array: Array) -> Array:
        return array.view(dtype) if BOOL in (array.dtype, dtype) else reinterpret(array, dtype)

    if BOOL in (value.dtype, dtype) and value.dtype.itemsize != dtype.itemsize:
        return _retyped(machine, _retyped(machine, value, _BYTE), dtype)
    return machine.apply(Primitive(Role.BITCAST, kernel), value)


class Placed(NamedTuple):
    """A tensor in a memory."""

    dtype: DType
    shape: tuple[int, ...]
    start: int
    """In bytes."""
    strides: tuple[int, ...]

    def in_units(self, unit: int) -> Strided:
        """Units that are narrower than its elements take a last axis."""
        if (parts := self.dtype.itemsize // unit) == 1:
            return Strided(self.shape, self.start // unit, self.strides)
        return Strided((*self.shape, parts), self.start, (*(stride * parts for stride in self.strides), 1))


class Memory:
    """Flat. It holds elements until one access has another width, and bytes from then on."""

    def __init__(self, machine: Machine, tensors: Sequence[tuple[Placed, Tensor]], is_written: bool) -> None:
        dtypes = {place.dtype for place, _ in tensors}
        dtype = dtypes.pop() if len({it.itemsize for it in dtypes}) == 1 else _BYTE
        places = [place.in_units(dtype.itemsize) for place, _ in tensors]
        length = max(place.end for place in places)
        machine.limits.check_size([length], dtype.itemsize)
        values = [_retyped(machine, value, dtype) for _, value in tensors]
        self._is_written, self.bytes, self.unit = is_written, length * dtype.itemsize, dtype.itemsize
        self._hold(machine, move(machine, partial(_laid_out, places, length), *values))
        self.sharing: Sharing | None = None

    def _hold(self, machine: Machine, contents: Tensor) -> None:
        """What is never written stays a value, which costs a tracer less than memory does."""
        self._held: Tensor | MemRef = contents
        if self._is_written:
            self._held = MemRef.allocate(contents.shape, contents.dtype)
            machine.store(self._held, contents)

    def _contents(self, machine: Machine) -> Tensor:
        return machine.load(self._held) if isinstance(self._held, MemRef) else self._held

    def _positions(self, machine: Machine, offsets: Array, dtype: DType) -> Array:
        if self._held.dtype.itemsize not in (1, dtype.itemsize):
            self._hold(machine, move(machine, np.ravel, _retyped(machine, self._contents(machine), _BYTE)))
        if self._held.dtype.itemsize == dtype.itemsize:
            return np.asarray(offsets >> (dtype.itemsize.bit_length() - 1))
        return np.asarray(offsets[..., None] + np.arange(dtype.itemsize))

    def read(self, machine: Machine, offsets: Array, dtype: DType) -> Tensor:
        positions = self._positions(machine, offsets, dtype)
        if isinstance(self._held, MemRef):
            return _retyped(machine, machine.read(self._held.storage, positions), dtype)
        return _retyped(machine, move(machine, lambda array: array.take(positions), self._held), dtype)

    def write(self, machine: Machine, offsets: Array, value: Tensor) -> None:
        positions = self._positions(machine, offsets, value.dtype)
        if not isinstance(self._held, MemRef):
            raise UnsupportedError("it reaches one argument's memory through the address of another")
        value = _retyped(machine, broadcast(machine, value, offsets.shape), self._held.dtype)
        machine.write(self._held.storage, positions, value)

    def tensor(self, machine: Machine, place: Placed) -> Tensor:
        strided = place.in_units(self._held.dtype.itemsize)
        elements = move(
            machine, lambda array: strided.of(np.ascontiguousarray(array)), self._contents(machine)
        )
        return _retyped(machine, elements, place.dtype)


def _laid_out(places: Sequence[Strided], length: int, *arrays: Array) -> Array:
    if len(arrays) == 1:
        return places[0].holding(arrays[0], length)
    memory = np.zeros(length, arrays[0].dtype)
    for place, array in zip(places, arrays):
        place.of(memory)[...] = array
    return memory


class Argument:
    """A tensor that the kernel has a pointer to."""

    def __init__(self, name: str, memory: Memory, place: Placed) -> None:
        self.name, self.memory, self.place = name, memory, place
        own = Strided(place.shape, 0, place.strides)
        self.length, self.gaps = own.end, None
        if not own.is_dense:
            gaps = np.ones(own.end, bool)
            own.of(gaps)[...] = False
            self.gaps = gaps if gaps.any() else None


class Part(NamedTuple):
    """The lanes of one access that lie in one tensor."""

    argument: Argument
    lanes: Array | None
    """None is all."""
    offsets: Array
    """In bytes of its memory. Those of the other lanes are within it too."""


@dataclass
class Launch:
    grid: tuple[int, ...]
    arguments: dict[int, Argument]
    is_in_order: bool
    """Each program ends before the next begins."""
    changes: int = 0
    """Counts the writes, so that a wait without end is seen."""

    def parts(
        self, machine: Machine, addresses: Array, active: Array | None, dtype: DType, verb: str
    ) -> Iterator[Part]:
        """The machine is told of the active lanes that are in none of them."""
        if active is not None and compact(active).all():
            active = None
        if active is not None:
            if not compact(active).any():
                return
            addresses, active = np.broadcast_arrays(addresses, active)
            addresses = np.where(active, addresses, addresses.flat[active.argmax()])
        distinct = compact(addresses)
        low, high = distinct.min(), distinct.max()
        if np.bitwise_or.reduce(distinct, None) % dtype.itemsize:
            raise UnsupportedError(f"it {verb} at an address that is not aligned")
        first = int(_position_at(low))
        if first == _position_at(high) and (argument := self.arguments.get(first)) is not None:
            base, size = int(address_of(first)), argument.length * argument.place.dtype.itemsize
            if base <= low and high + dtype.itemsize <= base + size and argument.gaps is None:
                yield Part(argument, active, np.asarray(addresses - (base - argument.place.start)))
                return
        positions = _position_at(addresses)
        for position in map(int, np.unique(positions)):
            lanes = np.asarray((positions == position) & (True if active is None else active))
            if (argument := self.arguments.get(position)) is None:
                words = f"the kernel {verb} at an address that lies in none of its tensors"
                machine.stray(Diagnosis(words, Problem.OUT_OF_BOUNDS), lanes, dtype)
                continue
            offsets = np.asarray(addresses - address_of(position))
            if (lanes := _inside(machine, argument, offsets, lanes, dtype, verb)).any():
                yield Part(argument, lanes, np.where(lanes, offsets + argument.place.start, 0))


def _inside(
    machine: Machine, argument: Argument, offsets: Array, lanes: Array, dtype: DType, verb: str
) -> Array:
    width = argument.place.dtype.itemsize
    beyond = lanes & ((offsets < 0) | (offsets + dtype.itemsize > argument.length * width))
    between = lanes & ~beyond
    between &= argument.gaps is not None and argument.gaps.take(offsets // width, mode="clip")
    if (outside := np.asarray(beyond | between)).any():
        first = outside.argmax()
        words = f"the kernel {verb} outside {argument.name}, at offset {offsets.flat[first] // width:,}"
        if between.flat[first]:
            why = f"; with strides of {argument.place.strides}, no element lies there"
            machine.stray(Diagnosis(words + why, Problem.BETWEEN_STRIDES), outside, dtype)
        else:
            why = f"; its last element is at {argument.length - 1:,}" if argument.length else "; it is empty"
            machine.stray(
                Diagnosis(words + why * bool(offsets.flat[first] >= 0), Problem.OUT_OF_BOUNDS), outside, dtype
            )
    return np.asarray(lanes & ~outside)


def launch_of(machine: Machine) -> Launch:
    if (launch := machine.state.get(Launch)) is None:
        raise UnsupportedError("this op runs only in a kernel")
    assert isinstance(launch, Launch)
    return launch
