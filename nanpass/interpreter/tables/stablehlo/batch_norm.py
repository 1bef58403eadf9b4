"""StableHLO's batch normalisation, as the steps that the specification gives."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row, applying
from nanpass.interpreter.tables.stablehlo.decoding import converted
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import FLOATS, Array, DType
from nanpass.semantics import arithmetic
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import SQRT


class _Steps:
    """Computes on tensors whose last axis is the feature, in f32 or wider."""

    def __init__(self, machine: Machine, dtype: DType, epsilon: float) -> None:
        self.machine, self.dtype, self.epsilon = machine, dtype, epsilon

    def apply(self, function: Function, *operands: Tensor) -> Tensor:
        return self.machine.apply(applying(function, self.dtype), *operands)

    def sum(self, value: Tensor) -> Tensor:
        return self.machine.apply(
            reduction(arithmetic.ADD, range(value.ndim - 1)), value, np.zeros((), self.dtype)
        )

    def mean(self, value: Tensor) -> Tensor:
        count = int(np.prod(value.shape[:-1]))
        return self.apply(arithmetic.DIVIDE, self.sum(value), np.asarray(count, self.dtype))

    def divide_by_deviation(self, value: Tensor, variance: Tensor) -> Tensor:
        padded = self.apply(arithmetic.ADD, variance, np.asarray(self.epsilon, self.dtype))
        return self.apply(arithmetic.DIVIDE, value, self.apply(SQRT, padded))


def _inference(
    steps: _Steps, operand: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> Sequence[Tensor]:
    normalized = steps.divide_by_deviation(steps.apply(arithmetic.SUBTRACT, operand, mean), variance)
    return [steps.apply(arithmetic.ADD, steps.apply(arithmetic.MULTIPLY, normalized, scale), offset)]


def _training(steps: _Steps, operand: Tensor, scale: Tensor, offset: Tensor) -> Sequence[Tensor]:
    mean = steps.mean(operand)
    variance = steps.mean(steps.apply(arithmetic.SQUARE, steps.apply(arithmetic.SUBTRACT, operand, mean)))
    return [*_inference(steps, operand, scale, offset, mean, variance), mean, variance]


def _grad(
    steps: _Steps, operand: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, grad_output: Tensor
) -> Sequence[Tensor]:
    normalized = steps.divide_by_deviation(steps.apply(arithmetic.SUBTRACT, operand, mean), variance)
    weighted = steps.apply(arithmetic.MULTIPLY, grad_output, normalized)
    centred = steps.apply(arithmetic.SUBTRACT, grad_output, steps.mean(grad_output))
    residual = steps.apply(
        arithmetic.SUBTRACT, centred, steps.apply(arithmetic.MULTIPLY, normalized, steps.mean(weighted))
    )
    grad_operand = steps.apply(arithmetic.MULTIPLY, residual, steps.divide_by_deviation(scale, variance))
    return [grad_operand, steps.sum(weighted), steps.sum(grad_output)]


def _prepare(compute: Callable[..., Sequence[Tensor]], op: Operation) -> Routine:
    feature, epsilon = decoded(op, "feature_index"), decoded(op, "epsilon")
    dtype = dtype_of(op.results[0].type)
    wide = dtype if dtype.itemsize >= 4 else FLOATS["f32"]

    def feature_last(array: Array) -> Array:
        return array if array.ndim == 1 else np.moveaxis(array, feature, -1)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        inputs = [move(machine, feature_last, converted(machine, value, wide)) for value in operands]
        whole, *by_feature = compute(_Steps(machine, wide, epsilon), *inputs)
        results = [move(machine, lambda array: np.moveaxis(array, -1, feature), whole), *by_feature]
        return [converted(machine, result, dtype) for result in results]

    return routine


ROWS = {
    "batch_norm_grad": Row(Role.OPAQUE, partial(_prepare, _grad)),
    "batch_norm_inference": Row(Role.OPAQUE, partial(_prepare, _inference)),
    "batch_norm_training": Row(Role.OPAQUE, partial(_prepare, _training)),
}
