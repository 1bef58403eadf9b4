"""The globals of the `ml_program` dialect, in which torch-mlir keeps its random seed."""

from collections.abc import Sequence

from xdsl.ir import Operation

from nanpass.interpreter.kernels.buffers import global_buffer
from nanpass.interpreter.kernels.positions import check_fits
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.semantics.roles import Role


def _load(op: Operation) -> Routine:
    name = decoded(op, "global")
    return lambda machine: [machine.load(global_buffer(machine, name, "value"))]


def _store(op: Operation) -> Routine:
    name = decoded(op, "global")

    def routine(machine: Machine, value: Tensor) -> Sequence[Tensor]:
        buffer = global_buffer(machine, name, "value")
        check_fits(value.shape, buffer.shape)
        machine.store(buffer, value)
        return ()

    return routine


ROWS = {
    "ml_program.global_load": Row(Role.MEMORY, _load),
    "ml_program.global_load_const": Row(Role.CONSTANT, _load),
    "ml_program.global_store": Row(Role.MEMORY, _store),
}
