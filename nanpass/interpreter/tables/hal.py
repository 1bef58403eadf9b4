"""The ops of IREE's `hal` dialect that pass tensors in and out. A `!hal.buffer_view` holds a tensor."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.positions import sized
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row, declared
from nanpass.interpreter.tables.flow import viewed_as
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.semantics.roles import Role


def _import(op: Operation) -> Routine:
    type_ = op.results[0].type

    def routine(machine: Machine, view: Tensor, *sizes: Tensor) -> Sequence[Tensor]:
        return [viewed_as(machine, view, sized(machine, type_, sizes), dtype_of(type_))]

    return routine


def _export(op: Operation) -> Routine:
    type_ = decoded(op, "source_encoding")

    def routine(machine: Machine, tensor: Tensor, *sizes: Tensor) -> Sequence[Tensor]:
        return [viewed_as(machine, tensor, sized(machine, type_, sizes), dtype_of(type_))]

    return routine


def _dimension(op: Operation) -> Routine:
    axis = decoded(op, "index")
    return lambda machine, view: [np.asarray(view.shape[axis], np.int64)]


ROWS = {
    "hal.tensor.import": Row(Role.BITCAST, _import),
    "hal.tensor.export": Row(Role.BITCAST, _export),
    "hal.buffer_view.dim": Row(Role.SHAPE, _dimension),
    **dict.fromkeys(("hal.executable", "hal.executable.source"), declared(is_kernel=True)),
}
