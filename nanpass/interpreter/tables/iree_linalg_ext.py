"""What IREE turns scans, scatters and sorts into, on tensors. `tm_tensor` began as a copy of these ops."""

import math
from collections.abc import Sequence
from contextlib import suppress

from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.comparators import Comparator
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables import tm_tensor
from nanpass.interpreter.tables.tensor import reshaped
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.semantics.roles import Role


def _scatter(op: Operation) -> Routine:
    if len(op.operands) != 3:
        raise UnsupportedError("a scatter with a mask is not supported")
    scatter, depth = tm_tensor.scatter(op), len(decoded(op, "dimension_map"))

    def routine(machine: Machine, updates: Tensor, indices: Tensor, dest: Tensor) -> Sequence[Tensor]:
        """The updates may be numbered by several axes, and an index of one number may have no axis."""
        batch = updates.ndim - (dest.ndim - depth)
        count = math.prod(updates.shape[:batch])
        updates = reshaped(machine, updates, [count, *updates.shape[batch:]])
        return scatter(machine, updates, reshaped(machine, indices, [count, depth]), dest)

    return routine


def _sort(op: Operation) -> Routine:
    """Newer releases sort the inputs into as many outputs; older ones have only outputs, sorted in place."""
    count = len(op.results)
    with suppress(UnsupportedError):
        as_pytorch = tm_tensor.sort(op)
        return lambda machine, *operands: as_pytorch(machine, *operands[:count])
    comparator, axis = Comparator(op.regions[0]), decoded(op, "dimension")

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        order = comparator.order(machine.untraced(), list(map(machine.sample, operands[:count])), axis)
        return reorder(machine, order, operands[:count], comparator.keys, axis)

    return routine


ROWS = {
    "iree_linalg_ext.scan": Row(Role.STRUCTURED, tm_tensor.scan),
    "iree_linalg_ext.scatter": Row(Role.STRUCTURED, _scatter),
    "iree_linalg_ext.sort": Row(Role.SORT, _sort),
    "iree_linalg_ext.topk": Row(Role.SORT, tm_tensor.topk),
    "iree_linalg_ext.yield": YIELD,
}
