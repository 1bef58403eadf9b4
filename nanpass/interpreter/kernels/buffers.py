"""Making memrefs, and reading and writing chosen elements of a memref or a tensor."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from xdsl.dialects.builtin import SymbolRefAttr, UnitAttr

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.positions import check_indices, sized, storage_positions, updated
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Annotated, MemRef, Shaped, Tensor
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.constants import to_array
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role


def contents(machine: Machine, source: Shaped) -> Tensor:
    return machine.load(source) if isinstance(source, MemRef) else source


def new_buffer(machine: Machine, value: Tensor) -> MemRef:
    buffer = MemRef.allocate(value.shape, value.dtype)
    machine.store(buffer, value)
    return buffer


def unwritten_tensor(machine: Machine, shape: tuple[int, ...], dtype: DType) -> Tensor:
    """Undefined contents read as zero. The tracer marks them."""
    return machine.apply(Primitive(Role.EMPTY, lambda: np.broadcast_to(np.zeros((), dtype), shape)))


def unwritten_buffer(machine: Machine, shape: tuple[int, ...], dtype: DType) -> MemRef:
    value = unwritten_tensor(machine, shape, dtype)
    return new_buffer(machine, value) if isinstance(value, Annotated) else MemRef.allocate(shape, dtype)


def delivered(machine: Machine, outputs: Sequence[Shaped], results: Sequence[Tensor]) -> list[Tensor]:
    """The results of an op with destinations: a memref is written, and a tensor is given back."""
    for output, result in zip(outputs, results, strict=True):
        if isinstance(output, MemRef):
            machine.store(output, result)
    return [result for output, result in zip(outputs, results) if not isinstance(output, MemRef)]


def global_buffer(machine: Machine, name: SymbolRefAttr, value_name: str) -> MemRef:
    """A global, which starts each run from its attribute `value_name`, or undefined if that is a unit."""
    definition = machine.program.symbols.lookup(machine.step.op, name)
    if definition is None or (initial := attribute(definition, value_name)) is None:
        raise UnsupportedError(f"the global {name} has no value in this module")
    if definition not in machine.state:
        type_ = decoded(definition, "type")
        buffer = machine.state[definition] = MemRef.allocate(sized(machine, type_, ()), dtype_of(type_))
        if not isinstance(initial, UnitAttr):
            with machine.without_races():
                machine.store(buffer, machine.apply(Primitive(Role.CONSTANT, partial(to_array, initial))))
        buffer.storage.lifetime.not_freeable = f"the global {name}"
        if attribute(definition, "constant") is not None:
            buffer.storage.read_only = f"the constant global {name}"
    found: MemRef = machine.state[definition]
    return found


def with_lanes(memref: MemRef, indices: Sequence[Any]) -> list[Any]:
    """The indices of a load or a store. A memref of vectors is held with their axes after its own."""
    return window([*indices, *[0] * (memref.ndim - len(indices))], memref.shape[len(indices) :])


def window(start: Sequence[int], shape: Sequence[int]) -> list[Any]:
    """The indices of the block of `shape` that begins at `start` and spans the last axes."""
    leading = len(start) - len(shape)
    offsets = [0] * leading + list(np.indices(shape, sparse=True))
    return [first + offset for first, offset in zip(start, offsets, strict=True)]


def read_lanes(
    machine: Machine, source: Shaped, indices: Sequence[Any], active: Array, otherwise: Tensor | None = None
) -> Tensor:
    """The elements at `indices`, which broadcast to `active`. A lane that is not active is not read."""
    otherwise = np.zeros((), source.dtype) if otherwise is None else otherwise
    if not (count := np.count_nonzero(active)):
        return broadcast(machine, otherwise, active.shape)
    if count < active.size:
        first = active.argmax()
        indices = [
            index
            if isinstance(index, int)
            else np.where(active, index, np.broadcast_to(index, active.shape).flat[first])
            for index in indices
        ]
    if isinstance(source, MemRef):
        lanes = machine.read(source.storage, storage_positions(source, indices))
    else:
        check_indices(indices, source.shape)
        lanes = move(machine, itemgetter(tuple(indices)), source)
    lanes = broadcast(machine, lanes, active.shape)
    if count == active.size:
        return lanes
    return machine.apply(Primitive(Role.SELECT, select), active, lanes, otherwise)


def write_lanes(
    machine: Machine, dest: Shaped, indices: Sequence[Any], active: Array, lanes: Tensor
) -> Sequence[Tensor]:
    """Writes the active lanes to a memref, or gives the updated tensor."""
    if not active.any():
        return () if isinstance(dest, MemRef) else [dest]
    where = tuple(np.broadcast_to(index, active.shape)[active] for index in indices)
    written = move(machine, lambda array: array[active] if where else array.reshape(()), lanes)
    if isinstance(dest, MemRef):
        machine.write(dest.storage, storage_positions(dest, where), written)
        return ()
    check_indices(where, dest.shape)
    return [move(machine, partial(updated, where), dest, written)]
