"""The TOSA ops on batches of images and matrices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels import casts, fixed_point
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.convolution import Convolution
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.kernels.windows import Window
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array, DType, is_float
from nanpass.semantics import arithmetic
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

# A count is finite, so dividing by one turns nothing finite.
_MEAN = replace(arithmetic.DIVIDE, role=Role.KEEPING, kernel=lambda total, n: total / n.astype(total.dtype))


def ignores_nan(op: Operation) -> bool:
    return enum_case(decoded(op, "nan_mode", "PROPAGATE")) == "IGNORE"


def _compute(machine: Machine, function: Function, dtype: DType, *operands: Tensor) -> Tensor:
    return machine.apply(applying(function, dtype), *operands)


def _centred(machine: Machine, values: Sequence[Tensor], zero_points: Sequence[Tensor]) -> Sequence[Tensor]:
    """Integers less their zero points. A float's zero point is always zero."""
    if is_float(values[0].dtype) or not zero_points:
        return values
    subtract = replace(arithmetic.SUBTRACT, kernel=partial(np.subtract, dtype=np.int64))
    return [_compute(machine, subtract, np.dtype(np.int64), *pair) for pair in zip(values, zero_points)]


def _pairs(edges: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(edges[::2], edges[1::2]))


def _matmul(op: Operation) -> Routine:
    product = contraction("nhc", "ncw", "nhw", dtype_of(op.results[0].type))
    return lambda machine, a, b, *zero_points: [
        machine.apply(product, *_centred(machine, [a, b], zero_points))
    ]


def _convolution(op: Operation, kind: str) -> Routine:
    rank, dtype = len(shape_of(op.operands[0].type)), dtype_of(op.results[0].type)
    channels_last, ones = [0, rank - 1, *range(1, rank - 1)], [1] * (rank - 2)
    plain = Convolution(
        input_axes=channels_last,
        kernel_axes=channels_last,
        output_axes=channels_last,
        window_strides=decoded(op, "stride"),
        padding=_pairs(decoded(op, "out_pad" if kind == "transpose" else "pad")),
        lhs_dilation=ones,
        rhs_dilation=decoded(op, "dilation", ones),
    )

    def routine(
        machine: Machine, image: Tensor, weight: Tensor, bias: Tensor, *zero_points: Tensor
    ) -> Sequence[Tensor]:
        image, weight = _centred(machine, [image, weight], zero_points)
        convolve = plain
        if kind == "depthwise":
            weight = move(machine, lambda x: np.moveaxis(x.reshape(*x.shape[:2], -1, 1), 2, 0), weight)
            convolve = replace(plain, feature_group_count=image.shape[-1])
        elif kind == "transpose":
            full = [
                [size - 1 + edge for edge in edges] for size, edges in zip(weight.shape[1:], plain.padding)
            ]
            convolve = replace(
                plain,
                window_strides=ones,
                lhs_dilation=plain.window_strides,
                padding=full,
                window_reversal=[True, True],
            )
        return [_compute(machine, arithmetic.ADD, dtype, convolve(machine, image, weight, dtype), bias)]

    return routine


def _window(op: Operation) -> Window:
    padding = [(0, 0), *_pairs(decoded(op, "pad")), (0, 0)]
    return Window((1, *decoded(op, "kernel"), 1), (1, *decoded(op, "stride"), 1), padding, [1] * 4, [1] * 4)


def _max_pool(op: Operation) -> Routine:
    window = _window(op)
    fold = reduction(arithmetic.MAXIMUM_NUMBER if ignores_nan(op) else arithmetic.MAXIMUM, range(4, 8))

    def routine(machine: Machine, image: Tensor) -> Sequence[Tensor]:
        # Padding is narrower than a window, so repeating the edge brings no new value into any.
        padded = move(machine, lambda array: np.pad(array, window.padding, "edge"), image)
        windows = move(machine, window.view, padded)
        return [machine.apply(fold, windows, move(machine, lambda x: x[..., 0, 0, 0, 0], windows))]

    return routine


def _avg_pool(op: Operation) -> Routine:
    window, dtype = _window(op), dtype_of(op.results[0].type)
    wide, fold = dtype_of(decoded(op, "acc_type")), reduction(arithmetic.ADD, range(4, 8))

    def sums(machine: Machine, image: Tensor, dtype: DType) -> Tensor:
        return machine.apply(
            fold, window.slide(machine, image, np.zeros((), image.dtype)), np.zeros((), dtype)
        )

    def routine(machine: Machine, image: Tensor, *zero_points: Tensor) -> Sequence[Tensor]:
        counts = sums(machine, np.ones((1, *image.shape[1:3], 1), np.int64), np.dtype(np.int64))
        totals = sums(machine, _centred(machine, [image], zero_points)[0], wide)
        if is_float(dtype):
            return [_compute(machine, _MEAN, dtype, totals, counts)]
        return [_compute(machine, replace(_MEAN, kernel=average), dtype, totals, counts, *zero_points[1:])]

    def average(total: Array, count: Array, zero_point: Any = 0) -> Array:
        return fixed_point.saturated(fixed_point.divide_by_count(total, count) + zero_point, dtype)

    return routine


def _resize(op: Operation) -> Routine:
    dtype, nearest = dtype_of(op.results[0].type), enum_case(decoded(op, "mode")) == "NEAREST_NEIGHBOR"

    def routine(machine: Machine, image: Tensor, *parameters: Tensor) -> Sequence[Tensor]:
        scale, offset, border = (machine.use(parameter).tolist() for parameter in parameters)
        image = machine.apply(casts.cast(image.dtype, dtype), image)
        for axis in (2, 1):
            (unit, step), start, last = _pairs(scale)[axis - 1], offset[axis - 1], image.shape[axis] - 1
            count = (last * unit - start + border[axis - 1]) // step + 1
            machine.limits.check_size([count, image.size // (last + 1)], dtype.itemsize)
            below, rest = np.divmod(np.arange(count) * step + start, unit)
            sources = [below + (2 * rest >= unit)] if nearest else [below, below + 1]
            rows = [
                move(machine, partial(np.take, indices=at, axis=axis, mode="clip"), image) for at in sources
            ]
            blend = Function("blend", Role.KEEPING, partial(_blend, unit=unit))
            shares = rest.reshape([-1] + [1] * (3 - axis))
            image = rows[0] if nearest else _compute(machine, blend, dtype, *rows, shares)
        return [image]

    return routine


def _blend(first: Array, second: Array, rest: Array, unit: int) -> Any:
    """Integers stay scaled by `unit`."""
    if first.dtype.kind != "f":
        return first * (unit - rest) + second * rest
    weight = (rest / unit).astype(first.dtype)
    return first * (1 - weight) + second * weight


def _fourier(op: Operation) -> Primitive:
    dtype, inverse = dtype_of(op.results[0].type), decoded(op, "inverse", False)

    def kernel(real: Array, imaginary: Array | None = None) -> tuple[Array, Array]:
        if imaginary is None:
            spectrum = np.fft.rfft2(real.astype(np.float64))
        else:
            signal = np.stack([real, imaginary], -1).astype(np.float64).view(np.complex128)[..., 0]
            spectrum = np.fft.ifft2(signal, norm="forward") if inverse else np.fft.fft2(signal)
        return casts.convert(spectrum.real, dtype), casts.convert(spectrum.imag, dtype)

    return Primitive(
        Role.OPAQUE, kernel, reach=lambda _, mask, operands: np.asarray(mask.any((1, 2), keepdims=True))
    )


ROWS = {
    "tosa.matmul": Row(Role.CONTRACT, _matmul),
    "tosa.conv2d": Row(Role.CONTRACT, partial(_convolution, kind="plain")),
    "tosa.conv3d": Row(Role.CONTRACT, partial(_convolution, kind="plain")),
    "tosa.depthwise_conv2d": Row(Role.CONTRACT, partial(_convolution, kind="depthwise")),
    "tosa.transpose_conv2d": Row(Role.CONTRACT, partial(_convolution, kind="transpose")),
    "tosa.max_pool2d": Row(Role.REDUCE, _max_pool),
    "tosa.avg_pool2d": Row(Role.REDUCE, _avg_pool),
    "tosa.resize": Row(Role.OPAQUE, _resize),
    "tosa.fft2d": Row(Role.OPAQUE, _fourier),
    "tosa.rfft2d": Row(Role.OPAQUE, _fourier),
}
