"""The `memref` dialect."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xdsl.ir import Operation

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import buffers, positions
from nanpass.interpreter.kernels.combining import ATOMIC_KINDS, combine
from nanpass.interpreter.kernels.positions import sized, storage_positions
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables import _memref_views, scf, tensor
from nanpass.interpreter.values import MemRef, Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.semantics.roles import Role


def _alloc(op: Operation) -> Routine:
    type_, dtype = op.results[0].type, dtype_of(op.results[0].type)
    return lambda machine, *sizes: [buffers.unwritten_buffer(machine, sized(machine, type_, sizes), dtype)]


def _realloc(op: Operation) -> Routine:
    allocate = _alloc(op)

    def routine(machine: Machine, source: MemRef, *size: Tensor) -> Sequence[Value]:
        (result,) = allocate(machine, *size)
        assert isinstance(result, MemRef)
        common = min(source.shape, result.shape)
        machine.store(replace(result, shape=common), machine.load(replace(source, shape=common)))
        return [result]

    return routine


def _position(machine: Machine, memref: MemRef, indices: Sequence[Tensor]) -> Any:
    # Python's integers are several times faster than 0-d arrays.
    return storage_positions(memref, [i if i.ndim else i.item() for i in map(machine.use, indices)])


def _load(machine: Machine, memref: MemRef, *indices: Tensor) -> Sequence[Tensor]:
    return [machine.read(memref.storage, _position(machine, memref, indices))]


def _store(machine: Machine, value: Tensor, memref: MemRef, *indices: Tensor) -> Sequence[Tensor]:
    machine.write(memref.storage, _position(machine, memref, indices), value)
    return ()


def _copy(machine: Machine, source: MemRef, target: MemRef) -> Sequence[Tensor]:
    positions.check_fits(source.shape, target.shape)
    machine.store(target, machine.load(source))
    return ()


def _generic_atomic_rmw(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])

    def routine(machine: Machine, memref: MemRef, *indices: Tensor) -> Sequence[Value]:
        old = _load(machine, memref, *indices)
        _store(machine, machine.run_on_tensors(body, old)[0], memref, *indices)
        return old

    return routine


def _atomic_rmw(op: Operation) -> Routine:
    kind = ATOMIC_KINDS[decoded(op, "kind")]

    def routine(machine: Machine, value: Tensor, memref: MemRef, *indices: Tensor) -> Sequence[Value]:
        old = _load(machine, memref, *indices)
        _store(
            machine, value if kind == "assign" else combine(machine, kind, old[0], value), memref, *indices
        )
        return old

    return routine


def _get_global(op: Operation) -> Routine:
    name = decoded(op, "name")
    return lambda machine: [buffers.global_buffer(machine, name, "initial_value")]


NO_EFFECT = Row(Role.MEMORY, lambda op: lambda machine, *operands: ())
_SAME = Row(Role.MEMORY, lambda op: lambda machine, *memrefs: memrefs)

ROWS = {
    "memref.alloc": Row(Role.EMPTY, _alloc),
    "memref.alloca": Row(Role.EMPTY, _alloc),
    "memref.realloc": Row(Role.MEMORY, _realloc),
    "memref.dealloc": NO_EFFECT,
    "memref.alloca_scope": Row(Role.CONTROL, scf.run_once),
    "memref.alloca_scope.return": YIELD,
    "memref.get_global": Row(Role.MEMORY, _get_global),
    "memref.load": Row(Role.MEMORY, lambda op: _load, lanewise=True),
    "memref.store": Row(Role.MEMORY, lambda op: _store),
    "memref.copy": Row(Role.MEMORY, lambda op: _copy),
    "memref.atomic_rmw": Row(Role.ARITHMETIC, _atomic_rmw),
    "memref.generic_atomic_rmw": Row(Role.STRUCTURED, _generic_atomic_rmw),
    "memref.atomic_yield": YIELD,
    "memref.prefetch": NO_EFFECT,
    "memref.dim": Row(Role.SHAPE, positions.dimension, lanewise=True),
    "memref.rank": Row(Role.SHAPE, positions.rank, lanewise=True),
    "memref.cast": Row(Role.MEMORY, tensor.cast),
    "memref.memory_space_cast": _SAME,
    "memref.assume_alignment": _SAME,
    "memref.distinct_objects": _SAME,
    **_memref_views.ROWS,
}
