"""Products in which consecutive groups of rows each meet their own matrix, as in a mixture of experts."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.windows import pad
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import DType


def ragged_dot(
    machine: Machine,
    operands: Sequence[Tensor],
    labels: Sequence[Sequence[str]],
    ragged: str,
    group: str | None,
    group_sizes: Sequence[int],
    dtype: DType,
) -> Tensor:
    """`labels` name the axes of both operands and of the result; the axis `ragged` is cut into groups.

    If the right operand has a `group` axis, the groups' products are joined along `ragged`, and rows past the
    last group are zero. If not, `ragged` is summed, and the products are stacked.
    """
    length = operands[0].shape[labels[0].index(ragged)]
    ends = np.clip(np.cumsum(np.maximum(group_sizes, 0)), 0, length).tolist()
    lhs_labels, rhs_labels, result_labels = ([label for label in side if label != group] for side in labels)
    product = contraction(lhs_labels, rhs_labels, result_labels, dtype)
    parts = []
    for number, rows in enumerate(map(slice, [0, *ends], ends)):
        cuts: dict[str | None, slice | int] = {ragged: rows, group: number}
        indices = [(*(cuts.get(label, slice(None)) for label in side), ...) for side in labels[:2]]
        sides = [move(machine, itemgetter(index), operand) for index, operand in zip(indices, operands)]
        parts.append(machine.apply(product, *sides))
    if group is None:
        return move(machine, lambda *arrays: np.stack(arrays), *parts)
    joined = move(machine, lambda *arrays: np.concatenate(arrays, result_labels.index(ragged)), *parts)
    after = [length - ends[-1] if label == ragged else 0 for label in result_labels]
    return pad(machine, joined, np.zeros((), dtype), [0] * len(after), after)
