"""Tells NaN and inf by their bits. No compiler need have arithmetic in the type, or may assume it finite."""

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.elementwise import ElementwiseBuilder
from nanpass.ir.shortcuts import cached_by_identity
from nanpass.ir.types import element_type
from nanpass.status import CONDITION, INF, NAN, NEGATIVE_INF, POSITIVE_INF

# The width, and the bits of +inf. Any greater magnitude is a NaN.
_INFINITIES = {
    "f128": (128, 0x7FFF << 112),
    "f80": (80, 0x7FFF8 << 60),
    "f64": (64, 0x7FF << 52),
    "f32": (32, 0xFF << 23),
    "tf32": (19, 0xFF << 10),
    "f16": (16, 0x1F << 10),
    "bf16": (16, 0xFF << 7),
    "f8E5M2": (8, 0x1F << 2),
    "f8E4M3": (8, 0xF << 3),
    "f8E3M4": (8, 0x7 << 4),
}
# The 8-bit types without an inf: a mask, and what it leaves of a NaN.
_NANS = {
    "f8E4M3FN": (0x7F, 0x7F),
    "f8E8M0FNU": (0xFF, 0xFF),
    **dict.fromkeys(("f8E5M2FNUZ", "f8E4M3FNUZ", "f8E4M3B11FNUZ"), (0xFF, 0x80)),
}


@cached_by_identity
def possible_kinds(type_: Attribute) -> int:
    """The kinds that a value of the type can hold."""
    element = element_type(type_)
    if element == builtin.i1:
        return CONDITION
    if isinstance(element, builtin.ComplexType):
        element = element.element_type
    return NAN | INF if element.name in _INFINITIES else NAN if element.name in _NANS else 0


def element_kinds(
    ops: ElementwiseBuilder, value: SSAValue, result: Attribute = builtin.i8, *, portable: bool = False
) -> SSAValue:
    """Each element's kinds, as `result`. If both parts of a complex number are inf, the real one counts.

    `portable` code stays valid where a compiler turns each f64 into an f32, as IREE does by default.
    """
    element = element_type(value.type)
    if element == builtin.i1:
        return ops.select(value, CONDITION, 0, result)
    if isinstance(element, builtin.ComplexType):
        parts = ops.parts(value, element.element_type)
        real, imag = (element_kinds(ops, part, result, portable=portable) for part in parts)
        return ops.or_(real, new_kinds(ops, imag, real))
    if portable and element == builtin.f64:
        value = _narrowed(ops, value)
    if element.name in _NANS:
        mask, nan = _NANS[element.name]
        bits = ops.and_(ops.bitcast(value, builtin.i8), mask)
        return ops.select(ops.compare("eq", bits, nan), NAN, 0, result)
    bits, size, inf = magnitude(ops, value)
    kinds = ops.select(ops.compare("eq", size, inf), NEGATIVE_INF, 0, result)
    kinds = ops.select(ops.compare("eq", bits, inf), POSITIVE_INF, kinds)
    return ops.select(ops.compare("sgt", size, inf), NAN, kinds)


def _narrowed(ops: ElementwiseBuilder, value: SSAValue) -> SSAValue:
    """An f32 of the f64's kind. The largest f64 is scaled into range, by factors that an f32 holds too."""
    for _ in range(8):
        value = ops.apply(ops.MULTIPLY, value, 2.0**-113)
    return ops.cast(ops.NARROW, value, builtin.f32)


def has_inf(type_: Attribute) -> bool:
    """Whether it is a real scalar type with an inf, and so has a `magnitude`."""
    return type_.name in _INFINITIES


def magnitude(ops: ElementwiseBuilder, value: SSAValue) -> tuple[SSAValue, SSAValue, int]:
    """Its bits; those without the sign; and those of +inf, above which all are NaN."""
    width, inf = _INFINITIES[element_type(value.type).name]
    bits = ops.bitcast(value, builtin.IntegerType(width))
    return bits, ops.and_(bits, (1 << width - 1) - 1), inf


def infinity(element: Attribute) -> tuple[Attribute, int]:
    """The type of a `magnitude`, and that of +inf."""
    width, inf = _INFINITIES[element.name]
    return builtin.IntegerType(width), inf


def union(ops: ElementwiseBuilder, kinds: Sequence[SSAValue]) -> SSAValue:
    return reduce(ops.or_, kinds)


def new_kinds(ops: ElementwiseBuilder, found: SSAValue, held: SSAValue) -> SSAValue:
    """The kinds of `found` that `held` does not excuse. An inf of either sign excuses both."""
    holds_inf = ops.compare("ne", ops.and_(held, INF), 0)
    excused = ops.select(holds_inf, ops.or_(held, INF), held)
    return ops.and_(found, ops.xor(excused, -1))
