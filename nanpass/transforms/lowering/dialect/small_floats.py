"""FP8, FP4 and E8M0, to and from f32 or f64 in integer ops: LLVM has no conversions for them."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import f8E8M0FNU, f32
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.types import dtype_of, element_type
from nanpass.scalars import e8m0
from nanpass.scalars.elements import can_be_bad, has_inf

_F32_INF, _F32_NAN = 0x7F800000, 0x7FC00000


class _Format(NamedTuple):
    width: int
    mantissa_bits: int
    bias: int
    largest: int
    """The bits of the greatest finite value."""
    nan: int | None
    """The bits of a NaN. An FNUZ type spends those of -0 on it."""

    @property
    def sign(self) -> int:
        return 1 << self.width - 1


def _format(type_: Attribute) -> _Format:
    dtype = dtype_of(type_)
    info = ml_dtypes.finfo(dtype)
    largest, nan = (int(np.array(x, dtype).view(f"u{dtype.itemsize}")) for x in (info.max, math.nan))
    return _Format(info.bits, info.nmant, 1 - info.minexp, largest, nan if can_be_bad(dtype) else None)


def decode(arith: ArithBuilder, value: SSAValue) -> SSAValue:
    """The value as an f32, exactly."""
    bits = arith.resize(arith.bits_of(value), 32)
    if element_type(value.type) == f8E8M0FNU:
        # The least scale is a subnormal f32.
        result = arith.select(arith.compare("eq", bits, 0), 1 << 22, arith.apply("arith.shli", bits, 23))
        result = arith.select(arith.compare("eq", bits, e8m0.NAN_BYTE), _F32_NAN, result)
        return arith.bitcast(result, f32)

    small = _format(value.type)
    magnitude = arith.apply("arith.andi", bits, small.sign - 1)
    shifted = arith.apply("arith.shli", magnitude, 23 - small.mantissa_bits)
    normal = arith.apply("arith.addi", shifted, 127 - small.bias << 23)
    subnormal = arith.apply("arith.mulf", arith.cast("arith.sitofp", magnitude, f32), _least_step(small))
    is_subnormal = arith.compare("ult", magnitude, 1 << small.mantissa_bits)
    result = arith.select(is_subnormal, arith.bits_of(subnormal), normal)
    if small.nan == small.sign:
        result = arith.select(arith.compare("eq", bits, small.nan), _F32_NAN, result)
    elif small.nan is not None:
        result = arith.select(arith.compare("ugt", magnitude, small.largest), _F32_NAN, result)
    if has_inf(dtype_of(value.type)):
        result = arith.select(arith.compare("eq", magnitude, small.largest + 1), _F32_INF, result)
    sign = arith.apply("arith.shli", arith.apply("arith.andi", bits, small.sign), 32 - small.width)
    return arith.bitcast(arith.apply("arith.ori", result, sign), f32)


def encode(arith: ArithBuilder, value: SSAValue, element: Attribute, *, saturate: bool) -> SSAValue:
    """An f32 or f64 rounded to nearest even."""
    wide, small, bits = _format(value.type), _format(element), arith.bits_of(value)
    magnitude, dropped = (
        arith.apply("arith.andi", bits, wide.sign - 1),
        wide.mantissa_bits - small.mantissa_bits,
    )

    # Half a step carries into the bits that are kept, but for a tie under an even last bit.
    last_bit = arith.apply("arith.andi", arith.apply("arith.shrui", magnitude, dropped), 1)
    carry = arith.apply("arith.addi", last_bit, (1 << dropped - 1) - 1)
    kept = arith.apply("arith.shrui", arith.apply("arith.addi", magnitude, carry), dropped)
    normal = arith.apply("arith.subi", kept, wide.bias - small.bias << small.mantissa_bits)

    is_subnormal = arith.compare("ult", magnitude, wide.bias + 1 - small.bias << wide.mantissa_bits)
    # The last place of this power of two is the least step, so adding it rounds to a count of steps.
    rounder = arith.constant(_least_step(small) * 2**wide.mantissa_bits, value.type)
    total = arith.apply("arith.addf", arith.apply("math.absf", value), rounder)
    subnormal = arith.apply("arith.subi", arith.bits_of(total), arith.bits_of(rounder))

    # What follows the greatest finite value is inf or, in a type without one, NaN.
    limit = small.largest + (small.nan is not None and not saturate)
    result = arith.apply("arith.minui", arith.select(is_subnormal, subnormal, normal), limit)
    signed = arith.select(arith.compare("slt", bits, 0), arith.apply("arith.ori", result, small.sign), result)
    if small.nan == small.sign:
        signed = arith.select(arith.compare("eq", result, 0), 0, signed)
    result = arith.select(arith.is_nan(value), small.nan or 0, signed)
    return arith.bitcast(arith.resize(result, small.width), element)


def encode_e8m0(
    arith: ArithBuilder, value: SSAValue, rounding: str, *, saturate: bool, lowered_by: int = 0
) -> SSAValue:
    """An f32 or f64, over 2^`lowered_by`, as `e8m0.encode` gives it."""
    wide, bits = _format(value.type), arith.bits_of(value)
    one = 1 << wide.mantissa_bits
    # Doubling gives an exponent to those subnormals that can still round up.
    is_subnormal = arith.compare("ult", bits, one)
    bits = arith.select(is_subnormal, arith.apply("arith.shli", bits, 1), bits)
    carry = 2 * one - math.ceil(e8m0.ROUNDINGS[rounding] * one)
    byte = arith.apply("arith.shrui", arith.apply("arith.addi", bits, carry), wide.mantissa_bits)
    byte = arith.apply("arith.subi", byte, arith.resize(is_subnormal, wide.width))
    byte = arith.apply("arith.subi", byte, wide.bias - e8m0.BIAS + lowered_by)
    byte = arith.apply("arith.maxsi", byte, 0)
    byte = arith.apply("arith.minsi", byte, e8m0.LARGEST_BYTE if saturate else e8m0.NAN_BYTE)
    byte = arith.select(arith.compare("ole", value, 0), 0 if saturate else e8m0.NAN_BYTE, byte)
    byte = arith.select(arith.is_nan(value), e8m0.NAN_BYTE, byte)
    return arith.bitcast(arith.resize(byte, 8), f8E8M0FNU)


def _least_step(small: _Format) -> float:
    return 2.0 ** (1 - small.bias - small.mantissa_bits)
