"""Convolution, as a view of the input's windows contracted with the kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.windows import Window
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array, DType


@dataclass(frozen=True, kw_only=True)
class Convolution:
    """As in StableHLO's `convolution`. The window's fields have an entry for each spatial axis."""

    input_axes: Sequence[int]
    """Where the batch, the feature and each spatial axis stand."""
    kernel_axes: Sequence[int]
    """Where the output feature, the input feature and each spatial axis stand."""
    output_axes: Sequence[int]
    """Where the batch, the feature and each spatial axis stand."""
    window_strides: Sequence[int]
    padding: Sequence[Sequence[int]]
    lhs_dilation: Sequence[int]
    rhs_dilation: Sequence[int]
    window_reversal: Sequence[bool] = ()
    feature_group_count: int = 1
    batch_group_count: int = 1

    def __call__(self, machine: Machine, lhs: Tensor, rhs: Tensor, dtype: DType) -> Tensor:
        """Padding is zero; the result has `dtype`."""
        lhs, rhs = move(machine, self._grouped_input, lhs), move(machine, self._grouped_kernel, rhs)
        window = Window(
            dimensions=(1, 1, *rhs.shape[2:-1], 1),
            strides=(1, 1, *self.window_strides, 1),
            padding=((0, 0), (0, 0), *self.padding, (0, 0)),
            base_dilations=(1, 1, *self.lhs_dilation, 1),
            window_dilations=(1, 1, *self.rhs_dilation, 1),
        )
        rank = lhs.ndim
        unit_axes = (rank, rank + 1, 2 * rank - 1)
        windows = window.slide(machine, lhs, np.zeros((), lhs.dtype))
        patches = move(machine, lambda x: np.moveaxis(x.squeeze(unit_axes), rank - 1, -1), windows)
        machine.limits.check_size(patches.shape, patches.dtype.itemsize)
        places = [f"place {axis}" for axis in range(rank - 3)]
        taps = [f"tap {axis}" for axis in range(rank - 3)]
        product = contraction(
            ["group", "batch", *places, *taps, "input"],
            ["group", "output", *taps, "input"],
            ["batch", "group", "output", *places],
            dtype,
        )
        return move(machine, self._ungrouped_output, machine.apply(product, patches, rhs))

    def _grouped_input(self, array: Array) -> Array:
        """As [group, batch, *spatial, feature]."""
        array = array.transpose(self.input_axes)
        batch, features, *spatial = array.shape
        if (groups := self.batch_group_count) > 1:
            array = array.reshape(groups, batch // groups, features, *spatial)
        else:
            groups = self.feature_group_count
            array = array.reshape(batch, groups, features // groups, *spatial).swapaxes(0, 1)
        return np.moveaxis(array, 2, -1)

    def _grouped_kernel(self, array: Array) -> Array:
        """As [group, output feature, *spatial, input feature]."""
        groups = self.feature_group_count * self.batch_group_count
        reversed_axes = tuple(2 + axis for axis, reverse in enumerate(self.window_reversal) if reverse)
        array = np.flip(array.transpose(self.kernel_axes), reversed_axes)
        return np.moveaxis(array.reshape(groups, len(array) // groups, *array.shape[1:]), 2, -1)

    def _ungrouped_output(self, array: Array) -> Array:
        joined = array.reshape(len(array), math.prod(array.shape[1:3]), *array.shape[3:])
        return joined.transpose(np.argsort(self.output_axes))
