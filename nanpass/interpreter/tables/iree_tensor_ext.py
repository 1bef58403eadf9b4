"""IREE's `iree_tensor_ext` dialect: how a dispatch reads and writes its buffers."""

from collections.abc import Sequence

from xdsl.ir import Operation

from nanpass.interpreter.kernels.positions import Slicing, check_fits
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables import flow, util
from nanpass.interpreter.values import MemRef, Tensor
from nanpass.ir.ops import operand_groups
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


def _positions(slicing: Slicing, machine: Machine, buffer: MemRef, operands: Sequence[Tensor]) -> Array:
    return buffer.positions()[slicing.index(slicing.ranges(machine, operands, buffer.shape))]


def _load(op: Operation) -> Routine:
    slicing, sizes = Slicing(op, op.results[0].type), len(operand_groups(op)[1])
    return lambda machine, buffer, *operands: [
        machine.read(buffer.storage, _positions(slicing, machine, buffer, operands[sizes:]))
    ]


def _store(op: Operation) -> Routine:
    slicing, sizes = Slicing(op, op.operands[0].type), len(operand_groups(op)[2])

    def routine(machine: Machine, value: Tensor, buffer: MemRef, *operands: Tensor) -> Sequence[Tensor]:
        where = _positions(slicing, machine, buffer, operands[sizes:])
        check_fits(value.shape, where.shape)
        machine.write(buffer.storage, where, value)
        return ()

    return routine


ROWS = {
    # These buffers are no memrefs, so the analyses cannot follow what they hold.
    "iree_tensor_ext.dispatch.tensor.load": Row(Role.UNKNOWN, _load),
    "iree_tensor_ext.dispatch.tensor.store": Row(Role.UNKNOWN, _store),
    "iree_tensor_ext.dispatch.workload.ordinal": util.UNCHANGED,
    "iree_tensor_ext.compute_barrier.start": util.UNCHANGED,
    "iree_tensor_ext.compute_barrier.end": util.UNCHANGED,
    "iree_tensor_ext.bitcast": Row(Role.BITCAST, flow.view),
}
