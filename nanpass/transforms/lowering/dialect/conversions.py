"""`nanpass.cast` in `arith`, and the way to and from the types that `arith` can compute in."""

import ml_dtypes
from xdsl.dialects import builtin
from xdsl.dialects.builtin import f8E8M0FNU, f16, f32, f64
from xdsl.ir import Attribute, SSAValue

from nanpass.dialects.kinds import Kind, kind_of
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.types import dtype_of, element_type, element_width
from nanpass.scalars.elements import extremes
from nanpass.transforms.lowering.dialect.small_floats import decode, encode, encode_e8m0

# FP6 is left to `extf` and `truncf`, since the interpreter has no i6.
_BY_BITS = (4, 8)


def signless(element: Attribute) -> Attribute:
    """The type in which `arith` holds an element: it has no unsigned integers."""
    return builtin.IntegerType(element_width(element)) if kind_of(element) == Kind.UNSIGNED else element


def computable(arith: ArithBuilder, value: SSAValue) -> SSAValue:
    """An unsigned integer as a signless one, and a float of 8 bits or fewer as an f32."""
    if kind_of(value.type) not in Kind.ANY_FLOAT:
        return arith.with_sign(value, signless(element_type(value.type)))
    if element_width(value.type) in _BY_BITS:
        return decode(arith, value)
    return arith.cast("arith.extf", value, f32) if element_width(value.type) < 8 else value


def widened(arith: ArithBuilder, value: SSAValue) -> SSAValue:
    """A float as an f32, or an f64 as it is."""
    return (
        value if element_type(value.type) == f64 else arith.cast("arith.extf", computable(arith, value), f32)
    )


def convert(
    arith: ArithBuilder,
    value: SSAValue,
    element: Attribute,
    *,
    saturate: bool = False,
    rounding: str | None = None,
) -> SSAValue:
    """As `nanpass.cast`. A value that was made `computable` gets its own type back by this."""
    source, target = kind_of(value.type), kind_of(element)
    if element_type(value.type) == element and not saturate:
        return value
    if target == Kind.BOOL:
        return arith.compare("une" if source in Kind.ANY_FLOAT else "ne", computable(arith, value), 0)
    if element == f8E8M0FNU:
        assert rounding is not None
        return encode_e8m0(arith, widened(arith, value), rounding, saturate=saturate)
    if target in Kind.INTEGER:
        to_integer = _float_to_integer if source in Kind.ANY_FLOAT else _integer_to_integer
        return arith.with_sign(to_integer(arith, value, element, saturate), element)
    if source in Kind.ANY_FLOAT:
        return _float_to_float(arith, widened(arith, value), element, saturate)

    name, integer = "arith.sitofp" if source == Kind.SIGNED else "arith.uitofp", computable(arith, value)
    if element_width(element) > 8 and element != f16:
        return arith.cast(name, integer, element)
    # f32 is exact on every integer that does not overflow these types.
    return _float_to_float(arith, arith.cast(name, integer, f32), element, saturate)


def _float_to_float(arith: ArithBuilder, value: SSAValue, element: Attribute, saturate: bool) -> SSAValue:
    if element_width(element) in _BY_BITS:
        return encode(arith, value, element, saturate=saturate)
    if kind_of(element) == Kind.STORAGE:
        value, saturate = arith.select(arith.is_nan(value), 0, value), True
    if element == f64:
        value = arith.cast("arith.extf", value, f64)
    if saturate:
        largest = float(ml_dtypes.finfo(dtype_of(element)).max)
        value = arith.apply("arith.maximumf", arith.apply("arith.minimumf", value, largest), -largest)
    return arith.cast("arith.truncf", value, element)


def _float_to_integer(arith: ArithBuilder, value: SSAValue, element: Attribute, saturate: bool) -> SSAValue:
    name = "arith.fptosi" if kind_of(element) == Kind.SIGNED else "arith.fptoui"
    value = widened(arith, value)
    result = arith.cast(name, value, signless(element))
    if not saturate:
        return result
    # `least` and `greatest + 1` are exact in f32, where `greatest` may not be.
    least, greatest = extremes(dtype_of(element))
    result = arith.select(arith.compare("oge", value, float(greatest + 1)), greatest, result)
    result = arith.select(arith.compare("olt", value, float(least)), least, result)
    return arith.select(arith.is_nan(value), 0, result)


def _integer_to_integer(arith: ArithBuilder, value: SSAValue, element: Attribute, saturate: bool) -> SSAValue:
    source, result = kind_of(value.type), computable(arith, value)
    if saturate and source != Kind.BOOL:
        (least, greatest), (low, high) = extremes(dtype_of(value.type)), extremes(dtype_of(element))
        if least < low:
            result = arith.apply("arith.maxsi", result, low)
        if greatest > high:
            result = arith.apply("arith.minsi" if source == Kind.SIGNED else "arith.minui", result, high)
    return arith.resize(result, element_width(element), signed=source == Kind.SIGNED)


def convert_tensor(linalg: LinalgBuilder, tensor: SSAValue, element: Attribute) -> SSAValue:
    if element_type(tensor.type) == element:
        return tensor
    return linalg.map([tensor], element, lambda arith, x: convert(arith, x, element))
