"""Pointers, block pointers and descriptors, which xDSL holds only as text."""

import re
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from nanpass.errors import UnsupportedError
from nanpass.ir.ops import enclosing, op_name
from nanpass.ir.types import dtype_of, element_type, shape_of, type_name
from nanpass.scalars.elements import BOOL, FLOATS, SIGNED, DType

KERNEL = "tt.func"
_POINTERS = ("tt.ptr", "tt.tensordesc")
_POINTEE = re.compile(r"\s*(?:tensor<)?((?:\d+x)*)(\w+)")
_INTEGERS = {f"{sign}i{width}": it for width, it in SIGNED.items() for sign in ("", "s", "u")}
_ELEMENTS = FLOATS | _INTEGERS | {"i1": BOOL}


class Pointee(NamedTuple):
    dtype: DType
    block: tuple[int, ...]
    """Of a block pointer or a descriptor: the shape that one access moves."""
    is_unsigned: bool


def kernel_of(op: Operation) -> Operation | None:
    """The Triton function that the op stands in."""
    return enclosing(op, lambda outer: op_name(outer) == KERNEL)


def is_pointer(type_: Attribute) -> bool:
    """Also a tensor of pointers, a block pointer or a descriptor."""
    return type_name(element_type(type_)) in _POINTERS


def pointee(type_: Attribute) -> Pointee:
    element = element_type(type_)
    is_text = isinstance(element, builtin.UnregisteredAttr) and is_pointer(element)
    if is_text and (match := _POINTEE.match(str(element).partition("<")[2])):
        sizes, name = match.groups()
        if (dtype := _ELEMENTS.get(name)) is not None:
            return Pointee(dtype, tuple(map(int, sizes.split("x")[:-1])), name.startswith("u"))
    raise UnsupportedError(f"the type {element} is not supported")


def is_window(type_: Attribute) -> bool:
    """Whether it is a block pointer or a descriptor. At run time that is a row of integers."""
    return is_pointer(type_) and bool(pointee(type_).block)


def held_dtype(type_: Attribute) -> DType:
    """A pointer is held as its address."""
    return SIGNED[64] if is_pointer(type_) else dtype_of(type_)


def block_rank(type_: Attribute) -> int:
    """How many axes one program's value has."""
    return 1 if is_window(type_) else len(shape_of(type_))
