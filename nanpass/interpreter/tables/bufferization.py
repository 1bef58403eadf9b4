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
from nanpass.interpreter.values import Shaped, Tensor, Value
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
    """Says of each retained memref whether it shares storage with one that was to be freed."""
    count = len(operand_groups(op)[0])

    def routine(machine: Machine, *operands: Any) -> Sequence[Value]:
        owned = {
            buffer.storage.root
            for buffer, owns in zip(operands[:count], operands[count:])
            if machine.use(owns)
        }
        return [np.asarray(retained.storage.root in owned) for retained in operands[2 * count :]]

    return routine


_COPY = Row(Role.MEMORY, lambda op: lambda machine, source: [new_buffer(machine, contents(machine, source))])

ROWS = {
    "bufferization.alloc_tensor": Row(Role.EMPTY, _alloc_tensor),
    "bufferization.to_buffer": _COPY,
    "bufferization.to_memref": _COPY,
    "bufferization.clone": _COPY,
    "bufferization.to_tensor": Row(
        Role.MEMORY, lambda op: lambda machine, source: [machine.load(source)]
    ).having(is_view=True),
    "bufferization.materialize_in_destination": Row(Role.MEMORY, lambda op: _materialize).having(
        overwrites=1
    ),
    "bufferization.dealloc": Row(Role.MEMORY, _dealloc),
    "bufferization.dealloc_tensor": memref.NO_EFFECT,
}
