"""Reordering along an axis by keys: sort, argsort and top-k."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array, can_be_bad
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
        return [operands[key] for key in keys if position not in keys or key <= last]

    sort = Primitive(Role.SORT, take, reach=reach)
    return [machine.apply(sort, operand, *deciding(position)) for position, operand in enumerate(operands)]
