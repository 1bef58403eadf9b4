"""`nanpass.cast` in `arith`, and the way to and from the types that `arith` can compute in."""

import ml_dtypes
from xdsl.dialects.builtin import f8E8M0FNU, f16, f32, f64
from xdsl.ir import Attribute, SSAValue

from nanpass.dialects.kinds import Kind, bitwidth, kind_of
from nanpass.ir.types import dtype_of, element_type
from nanpass.scalars.elements import extremes
from nanpass.transforms.lowering.dialect_lanes import Lanes, signless
from nanpass.transforms.lowering.dialect_small_floats import decode, encode, encode_e8m0

# FP6 is left to `extf` and `truncf`, since the interpreter has no i6.
_BY_BITS = (4, 8)


def computable(lanes: Lanes, value: SSAValue) -> SSAValue:
    """An unsigned integer as a signless one, and a float of 8 bits or fewer as an f32."""
    if kind_of(value.type) not in Kind.ANY_FLOAT:
        return lanes.with_sign(value, signless(element_type(value.type)))
    if bitwidth(value.type) in _BY_BITS:
        return decode(lanes, value)
    return lanes.cast("arith.extf", value, f32) if bitwidth(value.type) < 8 else value


def widened(lanes: Lanes, value: SSAValue) -> SSAValue:
    """A float as an f32, or an f64 as it is."""
    return (
        value if element_type(value.type) == f64 else lanes.cast("arith.extf", computable(lanes, value), f32)
    )


def convert(
    lanes: Lanes, value: SSAValue, element: Attribute, *, saturate: bool = False, rounding: str | None = None
) -> SSAValue:
    """As `nanpass.cast`. A value that was made `computable` gets its own type back by this."""
    source, target = kind_of(value.type), kind_of(element)
    if element_type(value.type) == element and not saturate:
        return value
    if target == Kind.BOOL:
        return lanes.compare("une" if source in Kind.ANY_FLOAT else "ne", computable(lanes, value), 0)
    if element == f8E8M0FNU:
        assert rounding is not None
        return encode_e8m0(lanes, widened(lanes, value), rounding, saturate=saturate)
    if target in Kind.INTEGER:
        to_integer = _float_to_integer if source in Kind.ANY_FLOAT else _integer_to_integer
        return lanes.with_sign(to_integer(lanes, value, element, saturate), element)
    if source in Kind.ANY_FLOAT:
        return _float_to_float(lanes, widened(lanes, value), element, saturate)

    name, integer = "arith.sitofp" if source == Kind.SIGNED else "arith.uitofp", computable(lanes, value)
    if bitwidth(element) > 8 and element != f16:
        return lanes.cast(name, integer, element)
    # f32 is exact on every integer that does not overflow these types.
    return _float_to_float(lanes, lanes.cast(name, integer, f32), element, saturate)


def _float_to_float(lanes: Lanes, value: SSAValue, element: Attribute, saturate: bool) -> SSAValue:
    if bitwidth(element) in _BY_BITS:
        return encode(lanes, value, element, saturate=saturate)
    if kind_of(element) == Kind.STORAGE:
        value, saturate = lanes.select(lanes.is_nan(value), 0, value), True
    if element == f64:
        value = lanes.cast("arith.extf", value, f64)
    if saturate:
        largest = float(ml_dtypes.finfo(dtype_of(element)).max)
        value = lanes.apply("arith.maximumf", lanes.apply("arith.minimumf", value, largest), -largest)
    return lanes.cast("arith.truncf", value, element)


def _float_to_integer(lanes: Lanes, value: SSAValue, element: Attribute, saturate: bool) -> SSAValue:
    name = "arith.fptosi" if kind_of(element) == Kind.SIGNED else "arith.fptoui"
    value = widened(lanes, value)
    result = lanes.cast(name, value, signless(element))
    if not saturate:
        return result
    # `least` and `greatest + 1` are exact in f32, where `greatest` may not be.
    least, greatest = extremes(dtype_of(element))
    result = lanes.select(lanes.compare("oge", value, float(greatest + 1)), greatest, result)
    result = lanes.select(lanes.compare("olt", value, float(least)), least, result)
    return lanes.select(lanes.is_nan(value), 0, result)


def _integer_to_integer(lanes: Lanes, value: SSAValue, element: Attribute, saturate: bool) -> SSAValue:
    source, result = kind_of(value.type), computable(lanes, value)
    if saturate and source != Kind.BOOL:
        (least, greatest), (low, high) = extremes(dtype_of(value.type)), extremes(dtype_of(element))
        if least < low:
            result = lanes.apply("arith.maxsi", result, low)
        if greatest > high:
            result = lanes.apply("arith.minsi" if source == Kind.SIGNED else "arith.minui", result, high)
    return lanes.resize(result, bitwidth(element), signed=source == Kind.SIGNED)
