"""Conversions of values, and reinterpretations of bits."""

from collections.abc import Callable

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.comparison import OUTCOMES
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Row, primitive
from nanpass.ir.types import dtype_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import fits_integer, round_to, saturate_to_integer, widen
from nanpass.scalars.elements import BOOL, Array, DType, bit_width, can_be_bad, is_float, is_integer
from nanpass.semantics.bits import as_unsigned, from_bits, native
from nanpass.semantics.roles import Role


def convert(array: Array, dtype: DType) -> Array:
    """As XLA converts: to bool is `!= 0`, integers wrap, floats saturate to integers, and NaN gives 0.

    A complex number that becomes anything else first loses its imaginary part.
    """
    if array.dtype == dtype:
        return array
    array = native(array)
    if array.dtype.kind == "c" and dtype.kind != "c":
        array = array.real
    if dtype == BOOL:
        return np.asarray(widen(array) != 0)
    if not is_integer(dtype):
        return round_to(widen(array), dtype)
    return saturate_to_integer(array, dtype) if is_float(array.dtype) else from_bits(array, dtype)


def cast(
    source: DType,
    target: DType,
    function: Callable[[Array], Array] | None = None,
    *,
    holds: Callable[[Array], Array] | None = None,
    poisons: bool = False,
) -> Primitive:
    """A cast by `function`, or by `convert`. The types decide `holds` unless it is given."""

    def kernel(array: Array) -> Array:
        distinct = compact(array)
        result = convert(distinct, target) if function is None else function(distinct)
        return result if result.shape == array.shape else np.broadcast_to(result, array.shape)

    if holds is None and (is_float(source) or source.kind == "c"):
        if target == BOOL:
            return Primitive(Role.COMPARE, kernel, outcomes=None if function else OUTCOMES["ne"])
        holds = _holds(target)
    poisons = poisons and holds is not None
    return Primitive(Role.CAST, kernel, holds=holds, poisons=poisons, converts=function is None)


def _holds(target: DType) -> Callable[[Array], Array] | None:
    if is_integer(target):
        return lambda array: fits_integer(array.real if array.dtype.kind == "c" else array, target)
    # FP4 and FP6 are meant to saturate, so only NaN and inf are lost on them.
    return None if can_be_bad(target) else lambda array: np.asarray(np.isfinite(widen(array)))


def cast_types(op: Operation) -> tuple[DType, DType]:
    return dtype_of(op.operands[0].type), dtype_of(op.results[0].type)


def round_directed(array: Array, dtype: DType, mode: str) -> Array:
    """Rounds floats to a narrower type: "downward", "upward", "toward_zero" or "to_nearest_away"."""
    info = ml_dtypes.finfo(dtype)
    exact, largest = array.astype(np.float64), float(info.max)
    size, negative = np.minimum(np.abs(exact), 2 * largest), np.signbit(exact)
    # The spacing of the type's values around each element is a power of two, so all of this is exact.
    spacing = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, info.minexp) - info.nmant)
    below = np.floor(size / spacing) * spacing
    if mode == "to_nearest_away":
        size = np.where(size - below >= spacing / 2, below + spacing, below)
    else:
        away = {"downward": negative, "upward": ~negative, "toward_zero": np.zeros_like(negative)}[mode]
        size = np.where(away, np.ceil(size / spacing) * spacing, np.minimum(below, largest))
    return round_to(np.where(np.isfinite(exact), np.copysign(size, exact), exact), dtype)


def reinterpret(array: Array, dtype: DType) -> Array:
    """The same bits. A narrower type adds a last axis and a wider one consumes it, low bits first."""
    source_width, width = bit_width(array.dtype), bit_width(dtype)
    if source_width == width:
        return array.view(dtype) if width >= 8 else from_bits(as_unsigned(array), dtype)
    shape = (*array.shape, source_width // width) if width < source_width else array.shape[:-1]
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if source_width < 8:
        data = np.unpackbits(data[:, None], axis=1, count=source_width, bitorder="little")
    elif width < 8:
        data = np.unpackbits(data, bitorder="little")
    if min(source_width, width) < 8:
        data = np.packbits(data.reshape(-1, width), axis=1, bitorder="little")
    return data.reshape(-1).view(dtype).reshape(shape)


def _bitcast(op: Operation) -> Callable[[Array], Array]:
    dtype = dtype_of(op.results[0].type)
    return lambda array: reinterpret(array, dtype)


CONVERT = Row(Role.CAST, lambda op: cast(*cast_types(op)), lanewise=True)
BITCAST = primitive(Role.BITCAST, _bitcast, lanewise=lambda op: len(set(map(bit_width, cast_types(op)))) == 1)
