"""Reordering along an axis by keys: sort, argsort and top-k."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.semantics.ordering import total_order_key
from nanpass.semantics.roles import Role


def reorder(
    machine: Machine, order: Array, operands: Sequence[Tensor], keys: Sequence[int], axis: int
) -> list[Tensor]:
    """Takes each operand along `axis` at `order`, which the operands at positions `keys` decided."""

    def take(payload: Array, *_keys: Array) -> Array:
        return np.take_along_axis(payload, order, axis)

    def reach(position: int, mask: Array, arrays: Sequence[Array]) -> Array:
        return np.asarray(mask.max(axis, keepdims=True, initial=0))

    def deciding(position: int) -> list[Tensor]:
        """The keys up to this operand. It is among them if it may hold a NaN, whose rank is arbitrary."""
        last = position if can_be_bad(operands[position].dtype) else position - 1
        return [
            operands[key]
            for key in keys
            if position not in keys or key <= last or not machine.knows(operands[key])
        ]

    sort = Primitive(Role.SORT, take, reach=reach, axes=(axis,))
    return [machine.apply(sort, operand, *deciding(position)) for position, operand in enumerate(operands)]


def top_k(machine: Machine, operand: Tensor, k: int) -> Sequence[Tensor]:
    """Values and i32 indices along the last axis, in IEEE's total order. Equal values keep their order."""
    if not 0 <= k <= operand.shape[-1]:
        raise ValueError(f"cannot take {k} of {operand.shape[-1]} elements")
    order = _least(~total_order_key(machine.sample(operand)), k)
    indices = np.broadcast_to(np.arange(operand.shape[-1], dtype=np.int32), operand.shape)
    return reorder(machine, order, [operand, indices], [0], operand.ndim - 1)


def _least(keys: Array, k: int) -> Array:
    """The first k of the stable order of integers."""
    if keys.itemsize > 4 or k == 0:
        return np.argsort(keys, kind="stable")[..., :k]
    # With its position in the low bits each key is unique, so a partition is enough.
    unique = keys.astype(np.int64) << 31 | np.arange(keys.shape[-1])
    return np.sort(np.partition(unique, k - 1)[..., :k]) & (1 << 31) - 1
