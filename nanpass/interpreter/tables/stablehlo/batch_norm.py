"""StableHLO's batch normalisation, as the steps that the specification gives."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.rows import Routine, Row, rounded
from nanpass.interpreter.tables.stablehlo.decoding import converted
from nanpass.interpreter.values import Value
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import FLOATS, Array, DType


class _Steps:
    """Computes on tensors whose last axis is the feature, in f32 or wider."""

    def __init__(self, machine: Machine, dtype: DType, epsilon: float) -> None:
        self.machine, self.dtype, self.epsilon = machine, dtype, epsilon

    def apply(self, function: Callable[..., Array], *operands: Value) -> Value:
        return self.machine.apply(Primitive(Role.ARITHMETIC, rounded(function, self.dtype)), *operands)

    def sum(self, value: Value) -> Value:
        return self.machine.apply(reduction(np.add, range(value.ndim - 1)), value, np.zeros((), self.dtype))

    def mean(self, value: Value) -> Value:
        count = int(np.prod(value.shape[:-1]))
        return self.apply(lambda total: total / count, self.sum(value))

    def divide_by_deviation(self, value: Value, variance: Value) -> Value:
        return self.apply(lambda x, v: x / np.sqrt(v + self.epsilon), value, variance)


def _inference(
    steps: _Steps, operand: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> Sequence[Value]:
    normalized = steps.divide_by_deviation(steps.apply(np.subtract, operand, mean), variance)
    return [steps.apply(np.add, steps.apply(np.multiply, normalized, scale), offset)]


def _training(steps: _Steps, operand: Value, scale: Value, offset: Value) -> Sequence[Value]:
    mean = steps.mean(operand)
    variance = steps.mean(steps.apply(lambda x, m: np.square(x - m), operand, mean))
    return [*_inference(steps, operand, scale, offset, mean, variance), mean, variance]


def _grad(
    steps: _Steps, operand: Value, scale: Value, mean: Value, variance: Value, grad_output: Value
) -> Sequence[Value]:
    normalized = steps.divide_by_deviation(steps.apply(np.subtract, operand, mean), variance)
    weighted = steps.apply(np.multiply, grad_output, normalized)
    centred = steps.apply(np.subtract, grad_output, steps.mean(grad_output))
    residual = steps.apply(np.subtract, centred, steps.apply(np.multiply, normalized, steps.mean(weighted)))
    grad_operand = steps.apply(np.multiply, residual, steps.divide_by_deviation(scale, variance))
    return [grad_operand, steps.sum(weighted), steps.sum(grad_output)]


def _prepare(compute: Callable[..., Sequence[Value]], op: Operation) -> Routine:
    feature, epsilon = decoded(op, "feature_index"), decoded(op, "epsilon")
    dtype = dtype_of(op.results[0].type)
    wide = dtype if dtype.itemsize >= 4 else FLOATS["f32"]

    def feature_last(array: Array) -> Array:
        return array if array.ndim == 1 else np.moveaxis(array, feature, -1)

    def routine(machine: Machine, *operands: Value) -> Sequence[Value]:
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
