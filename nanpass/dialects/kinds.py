"""The kinds of element that the dialect's ops take, and the tests that their verifiers share."""

from collections.abc import Sequence
from enum import Flag, auto

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from nanpass.ir.types import element_type, optional_dtype, shape_of, with_element


class Kind(Flag):
    BOOL = auto()
    SIGNED = auto()
    """`iN`: the dialect reads a signless integer as signed."""
    UNSIGNED = auto()
    FLOAT = auto()
    STORAGE = auto()
    """E8M0, FP6 and FP4, which hold numbers but have no arithmetic."""

    INTEGER = SIGNED | UNSIGNED
    NUMBER = INTEGER | FLOAT
    ANY_FLOAT = FLOAT | STORAGE
    ANY = BOOL | INTEGER | ANY_FLOAT


KIND_WORDS = {
    Kind.BOOL: "Bool (i1)",
    Kind.FLOAT: "floats",
    Kind.ANY_FLOAT: "floats",
    Kind.NUMBER: "integers or floats",
    Kind.NUMBER | Kind.BOOL: "Bool, integers or floats",
}


def kind_of(type_: Attribute) -> Kind:
    """The kind of a scalar's, vector's or ranked tensor's elements."""
    if isinstance(type_, builtin.TensorType) and not isinstance(type_.encoding, builtin.NoneAttr):
        raise VerifyException(f"a tensor with an encoding is not supported: {type_}")
    element = type_.element_type if isinstance(type_, builtin.TensorType | builtin.VectorType) else type_
    if isinstance(element, builtin.IntegerType | builtin.AnyFloat) and optional_dtype(element) is not None:
        if not isinstance(element, builtin.IntegerType):
            return Kind.STORAGE if element.bitwidth < 8 or element == builtin.f8E8M0FNU else Kind.FLOAT
        if element == builtin.i1:
            return Kind.BOOL
        if element.bitwidth > 1 and element.signedness.data != builtin.Signedness.SIGNED:
            return Kind.UNSIGNED if element.signedness.data == builtin.Signedness.UNSIGNED else Kind.SIGNED
    raise VerifyException(
        f"expected a scalar, vector or ranked tensor of i1, iN, uiN or a float, not {type_}"
    )


def require_kind(type_: Attribute, kinds: Kind) -> Kind:
    kind = kind_of(type_)
    if kind in kinds:
        return kind
    if kind == Kind.BOOL:
        raise VerifyException(f"a Bool mask ({type_}) is not a number; convert it with `nanpass.cast`")
    if kind == Kind.STORAGE and Kind.FLOAT in kinds:
        raise VerifyException(f"{element_type(type_)} has no arithmetic; convert it with `nanpass.cast`")
    raise VerifyException(f"expected {KIND_WORDS[kinds]}, not {type_}")


def require_type(what: str, found: Attribute, *allowed: Attribute) -> None:
    if found not in allowed:
        raise VerifyException(f"{what} must be {' or '.join(dict.fromkeys(map(str, allowed)))}, not {found}")


def require_shape(what: str, found: Attribute, shape: Sequence[int], element: Attribute) -> None:
    require_type(what, found, builtin.TensorType(element, shape))


def require_axes(what: str, axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) < len(axes) or not all(0 <= axis < rank for axis in axes):
        raise VerifyException(
            f"`{what}` must name distinct axes of a tensor of rank {rank}, not {list(axes)}"
        )


def require_sizes(sizes: Sequence[SSAValue], result: Attribute) -> None:
    wanted = sum(size < 0 for size in shape_of(result))
    if len(sizes) != wanted:
        raise VerifyException(f"expected one index for each `?` of {result}, and found {len(sizes)}")


def mask_type(type_: Attribute) -> Attribute:
    return with_element(type_, builtin.i1)
