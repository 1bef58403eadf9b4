"""The rows of `nanpass.cast` and of the MX block ops."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.dialects.casts import CastOp, MxDequantizeOp, MxQuantizeOp
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.positions import check_fits
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying
from nanpass.interpreter.values import Tensor
from nanpass.ir.types import dtype_of
from nanpass.scalars import e8m0
from nanpass.scalars.conversion import round_to, saturate_to_float, widen
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, can_be_bad, extremes, is_float, is_integer
from nanpass.semantics import arithmetic
from nanpass.semantics.arithmetic import ABS, DIVIDE, MULTIPLY
from nanpass.semantics.bits import from_bits, native
from nanpass.semantics.roles import Role

# A scale is never inf, so dividing by one turns nothing finite.
_DIVIDE_BY_SCALE = replace(DIVIDE, role=Role.KEEPING)


def _cast(op: Operation) -> Primitive:
    assert isinstance(op, CastOp)
    (source, target), saturate = casts.cast_types(op), op.saturate is not None
    if op.rounding is not None:
        return casts.cast(source, target, partial(e8m0.encode, rounding=op.rounding.data, saturate=saturate))
    if is_float(target):
        return _to_float(source, target, saturate)
    if not saturate or source == BOOL:
        return casts.cast(source, target, poisons=True)
    if is_integer(source):
        return casts.cast(source, target, partial(_clamp_integers, dtype=target))
    return casts.cast(source, target, holds=_is_number)


def _to_float(source: DType, target: DType, saturate: bool) -> Primitive:
    def convert(array: Array) -> Array:
        if is_float(source) and not can_be_bad(target):
            array = np.where(_is_number(array), widen(array), 0)
        return (saturate_to_float if saturate else round_to)(array, target)

    loses_nan = saturate and is_float(source) and not can_be_bad(target)
    return casts.cast(source, target, convert, holds=_is_number if loses_nan else None)


def _is_number(array: Array) -> Array:
    """What a saturating cast holds: a value past the range was asked to stop at its end."""
    return np.asarray(~np.isnan(widen(array)))


def _clamp_integers(array: Array, dtype: DType) -> Array:
    (least, greatest), (low, high) = extremes(array.dtype), extremes(dtype)
    return from_bits(np.clip(native(array), max(least, low), min(greatest, high)), dtype)


def _mx_quantize(op: Operation) -> Routine:
    assert isinstance(op, MxQuantizeOp)
    dtype, place, unit = dtype_of(op.input.type), op.axis.value.data + 1, 2.0**op.greatest_exponent
    wide = FLOATS["f64" if dtype.itemsize == 8 else "f32"]

    def scale_for(greatest: Array) -> Array:
        ratio = np.where(np.isfinite(greatest), greatest.astype(np.float64) / unit, np.nan)
        return e8m0.encode(ratio, "down", saturate=True)

    magnitude, maximum = applying(ABS, wide), reduction(arithmetic.MAXIMUM, [place])
    to_scale, divide = Primitive(Role.KEEPING, scale_for), applying(_DIVIDE_BY_SCALE, wide)
    to_elements = _to_float(wide, dtype_of(op.elements.type), saturate=True)

    def routine(machine: Machine, values: Tensor) -> Sequence[Tensor]:
        blocks = move(machine, lambda x: x.reshape(op.split(x.shape)), values)
        greatest = machine.apply(maximum, machine.apply(magnitude, blocks), np.zeros((), wide))
        scales = machine.apply(to_scale, greatest)
        ratios = machine.apply(divide, blocks, move(machine, lambda x: np.expand_dims(x, place), scales))
        return [machine.apply(to_elements, move(machine, lambda x: x.reshape(values.shape), ratios)), scales]

    return routine


def _mx_dequantize(op: Operation) -> Routine:
    assert isinstance(op, MxDequantizeOp)
    dtype, axis, block_size = dtype_of(op.result.type), op.axis.value.data, op.block_size.value.data
    wide = np.float64 if dtype.itemsize == 8 else np.float32
    multiply = applying(replace(MULTIPLY, kernel=partial(np.multiply, dtype=wide)), dtype)

    def routine(machine: Machine, elements: Tensor, scales: Tensor) -> Sequence[Tensor]:
        check_fits(scales.shape, np.delete(op.split(elements.shape), axis + 1).tolist())
        return [
            machine.apply(multiply, elements, move(machine, lambda x: x.repeat(block_size, axis), scales))
        ]

    return routine


ROWS = {
    "nanpass.cast": Row(Role.CAST, _cast, lanewise=True),
    "nanpass.mx_quantize": Row(Role.OPAQUE, _mx_quantize),
    "nanpass.mx_dequantize": Row(Role.KEEPING, _mx_dequantize),
}
