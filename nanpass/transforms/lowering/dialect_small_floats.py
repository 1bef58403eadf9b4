"""FP8, FP4 and E8M0, to and from f32 or f64 in integer ops: LLVM has no conversions for them."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import f8E8M0FNU, f32
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.types import dtype_of, element_type
from nanpass.scalars import e8m0
from nanpass.scalars.elements import can_be_bad, has_inf
from nanpass.transforms.lowering.dialect_lanes import Lanes

_F32_INF, _F32_NAN = 0x7F800000, 0x7FC00000


class _Layout(NamedTuple):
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


def _layout(type_: Attribute) -> _Layout:
    dtype = dtype_of(type_)
    info = ml_dtypes.finfo(dtype)
    largest, nan = (int(np.array(x, dtype).view(f"u{dtype.itemsize}")) for x in (info.max, math.nan))
    return _Layout(info.bits, info.nmant, 1 - info.minexp, largest, nan if can_be_bad(dtype) else None)


def decode(lanes: Lanes, value: SSAValue) -> SSAValue:
    """The value as an f32, exactly."""
    bits = lanes.resize(lanes.bits_of(value), 32)
    if element_type(value.type) == f8E8M0FNU:
        # The least scale is a subnormal f32.
        result = lanes.select(lanes.compare("eq", bits, 0), 1 << 22, lanes.apply("arith.shli", bits, 23))
        result = lanes.select(lanes.compare("eq", bits, e8m0.NAN_BYTE), _F32_NAN, result)
        return lanes.cast("arith.bitcast", result, f32)

    small = _layout(value.type)
    magnitude = lanes.apply("arith.andi", bits, small.sign - 1)
    shifted = lanes.apply("arith.shli", magnitude, 23 - small.mantissa_bits)
    normal = lanes.apply("arith.addi", shifted, 127 - small.bias << 23)
    subnormal = lanes.apply("arith.mulf", lanes.cast("arith.sitofp", magnitude, f32), _least_step(small))
    is_subnormal = lanes.compare("ult", magnitude, 1 << small.mantissa_bits)
    result = lanes.select(is_subnormal, lanes.bits_of(subnormal), normal)
    if small.nan == small.sign:
        result = lanes.select(lanes.compare("eq", bits, small.nan), _F32_NAN, result)
    elif small.nan is not None:
        result = lanes.select(lanes.compare("ugt", magnitude, small.largest), _F32_NAN, result)
    if has_inf(dtype_of(value.type)):
        result = lanes.select(lanes.compare("eq", magnitude, small.largest + 1), _F32_INF, result)
    sign = lanes.apply("arith.shli", lanes.apply("arith.andi", bits, small.sign), 32 - small.width)
    return lanes.cast("arith.bitcast", lanes.apply("arith.ori", result, sign), f32)


def encode(lanes: Lanes, value: SSAValue, element: Attribute, *, saturate: bool) -> SSAValue:
    """An f32 or f64 rounded to nearest even."""
    wide, small, bits = _layout(value.type), _layout(element), lanes.bits_of(value)
    magnitude, dropped = (
        lanes.apply("arith.andi", bits, wide.sign - 1),
        wide.mantissa_bits - small.mantissa_bits,
    )

    # Half a step carries into the bits that are kept, but for a tie under an even last bit.
    last_bit = lanes.apply("arith.andi", lanes.apply("arith.shrui", magnitude, dropped), 1)
    carry = lanes.apply("arith.addi", last_bit, (1 << dropped - 1) - 1)
    kept = lanes.apply("arith.shrui", lanes.apply("arith.addi", magnitude, carry), dropped)
    normal = lanes.apply("arith.subi", kept, wide.bias - small.bias << small.mantissa_bits)

    is_subnormal = lanes.compare("ult", magnitude, wide.bias + 1 - small.bias << wide.mantissa_bits)
    # The last place of this power of two is the least step, so adding it rounds to a count of steps.
    rounder = lanes.constant(_least_step(small) * 2**wide.mantissa_bits, value.type)
    total = lanes.apply("arith.addf", lanes.apply("math.absf", value), rounder)
    subnormal = lanes.apply("arith.subi", lanes.bits_of(total), lanes.bits_of(rounder))

    # What follows the greatest finite value is inf or, in a type without one, NaN.
    limit = small.largest + (small.nan is not None and not saturate)
    result = lanes.apply("arith.minui", lanes.select(is_subnormal, subnormal, normal), limit)
    signed = lanes.select(lanes.compare("slt", bits, 0), lanes.apply("arith.ori", result, small.sign), result)
    if small.nan == small.sign:
        signed = lanes.select(lanes.compare("eq", result, 0), 0, signed)
    result = lanes.select(lanes.is_nan(value), small.nan or 0, signed)
    return lanes.cast("arith.bitcast", lanes.resize(result, small.width), element)


def encode_e8m0(
    lanes: Lanes, value: SSAValue, rounding: str, *, saturate: bool, lowered_by: int = 0
) -> SSAValue:
    """An f32 or f64, over 2^`lowered_by`, as `e8m0.encode` gives it."""
    wide, bits = _layout(value.type), lanes.bits_of(value)
    one = 1 << wide.mantissa_bits
    # Doubling gives an exponent to those subnormals that can still round up.
    is_subnormal = lanes.compare("ult", bits, one)
    bits = lanes.select(is_subnormal, lanes.apply("arith.shli", bits, 1), bits)
    carry = 2 * one - math.ceil(e8m0.ROUNDINGS[rounding] * one)
    byte = lanes.apply("arith.shrui", lanes.apply("arith.addi", bits, carry), wide.mantissa_bits)
    byte = lanes.apply("arith.subi", byte, lanes.resize(is_subnormal, wide.width))
    byte = lanes.apply("arith.subi", byte, wide.bias - e8m0.BIAS + lowered_by)
    byte = lanes.apply("arith.maxsi", byte, 0)
    byte = lanes.apply("arith.minsi", byte, e8m0.LARGEST_BYTE if saturate else e8m0.NAN_BYTE)
    byte = lanes.select(lanes.compare("ole", value, 0), 0 if saturate else e8m0.NAN_BYTE, byte)
    byte = lanes.select(lanes.is_nan(value), e8m0.NAN_BYTE, byte)
    return lanes.cast("arith.bitcast", lanes.resize(byte, 8), f8E8M0FNU)


def _least_step(layout: _Layout) -> float:
    return 2.0 ** (1 - layout.bias - layout.mantissa_bits)
