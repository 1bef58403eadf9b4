"""The `bufferization` dialect. Every change between a tensor and a memref is a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.buffers import contents, delivered, new_buffer
from nanpass.interpreter.kernels.positions import check_fits
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables import memref, tensor
from nanpass.interpreter.values import MemRef, Shaped, Tensor, Value
from nanpass.ir.ops import operand_groups
from nanpass.semantics.roles import Role


def _alloc_tensor(op: Operation) -> Routine:
    if operand_groups(op)[1]:
        return lambda machine, copied, *size_hint: [copied]
    return tensor.empty(op)


def _materialize(machine: Machine, source: Tensor, dest: Shaped) -> Sequence[Value]:
    check_fits(source.shape, dest.shape)
    return delivered(machine, [dest], [source])


def _dealloc(op: Operation) -> Routine:
    """Frees what is owned and not retained, and says of each retained memref whether it was owned."""
    count = len(operand_groups(op)[0])

    def routine(machine: Machine, *operands: Any) -> Sequence[Value]:
        owned = {
            buffer.storage.root
            for buffer, owns in zip(operands[:count], operands[count:])
            if machine.use(owns)
        }
        retained = [memref.storage.root for memref in operands[2 * count :]]
        for storage in owned.difference(retained):
            machine.free(storage)
        return [np.asarray(storage in owned) for storage in retained]

    return routine


def _to_tensor(machine: Machine, source: MemRef) -> Sequence[Value]:
    with machine.without_races():  # compiled code reads only the elements that are used
        return [machine.load(source)]


_COPY = Row(Role.MEMORY, lambda op: lambda machine, source: [new_buffer(machine, contents(machine, source))])

ROWS = {
    "bufferization.alloc_tensor": Row(Role.EMPTY, _alloc_tensor),
    "bufferization.to_buffer": _COPY,
    "bufferization.to_memref": _COPY,
    "bufferization.clone": _COPY,
    "bufferization.to_tensor": Row(Role.MEMORY, lambda op: _to_tensor).having(is_view=True),
    "bufferization.materialize_in_destination": Row(Role.MEMORY, lambda op: _materialize).having(
        overwrites=1
    ),
    "bufferization.dealloc": Row(Role.MEMORY, _dealloc).having(takes_vector_elements=True),
    "bufferization.dealloc_tensor": memref.NO_EFFECT,
}
