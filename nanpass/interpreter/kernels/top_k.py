"""The greatest or least elements along an axis."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.kernels.comparison import total_order_key
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Value, peek


def top_k(machine: Machine, operand: Value, k: int) -> Sequence[Value]:
    """Values and i32 indices along the last axis, in IEEE's total order. Equal values keep their order."""
    if not 0 <= k <= operand.shape[-1]:
        raise ValueError(f"cannot take {k} of {operand.shape[-1]} elements")
    order = np.argsort(~total_order_key(peek(operand)), kind="stable")[..., :k]
    indices = np.broadcast_to(np.arange(operand.shape[-1], dtype=np.int32), operand.shape)
    return reorder(machine, order, [operand, indices], [0], operand.ndim - 1)
