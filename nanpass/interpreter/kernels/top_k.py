"""The greatest or least elements along an axis."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor, peek
from nanpass.scalars.elements import Array
from nanpass.semantics.ordering import total_order_key


def top_k(machine: Machine, operand: Tensor, k: int) -> Sequence[Tensor]:
    """Values and i32 indices along the last axis, in IEEE's total order. Equal values keep their order."""
    if not 0 <= k <= operand.shape[-1]:
        raise ValueError(f"cannot take {k} of {operand.shape[-1]} elements")
    order = _least(~total_order_key(peek(operand)), k)
    indices = np.broadcast_to(np.arange(operand.shape[-1], dtype=np.int32), operand.shape)
    return reorder(machine, order, [operand, indices], [0], operand.ndim - 1)


def _least(keys: Array, k: int) -> Array:
    """The first k of the stable order of integers."""
    if keys.itemsize > 4 or k == 0:
        return np.argsort(keys, kind="stable")[..., :k]
    # With its position in the low bits each key is unique, so a partition is enough.
    unique = keys.astype(np.int64) << 31 | np.arange(keys.shape[-1])
    return np.sort(np.partition(unique, k - 1)[..., :k]) & (1 << 31) - 1
