"""The attributes that new ops need."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.ir.constants import from_array
from nanpass.ir.exact import Verbatim
from nanpass.ir.shortcuts import cached_by_identity, new_attribute
from nanpass.ir.types import dtype_of, element_type

_EMPTY = builtin.ArrayAttr[builtin.StringAttr]([])


@cache
def foreign_attribute(text: str) -> Attribute:
    """An attribute of a dialect that xDSL need not know."""
    return Verbatim.of(".".join(re.findall(r"\w+", text)[:2]), text)


def number_attribute(number: float, type_: Attribute) -> Attribute:
    """A scalar or a splat. An integer may be given by its signed or its unsigned value."""
    known = _numbers_of(type_)
    if (key := repr(number)) not in known:  # 0.0 and -0.0 are equal, but not the same
        known[key] = _number_attribute(number, type_)
    return known[key]


@cached_by_identity
def _numbers_of(type_: Attribute) -> dict[str, Attribute]:
    return {}


def _number_attribute(number: float, type_: Attribute) -> Attribute:
    element = element_type(type_)
    if isinstance(element, builtin.IntegerType):
        count = 1 << element.width.data
        least = 0 if element.signedness.data == builtin.Signedness.UNSIGNED else -count // 2
        number = (int(number) - least) % count + least
    if isinstance(type_, builtin.IntegerType | builtin.IndexType):
        return builtin.IntegerAttr(int(number), type_)
    return from_array(np.array(number).astype(dtype_of(type_)), type_)


@lru_cache(256)
def i64_attribute(number: int) -> Attribute:
    return builtin.IntegerAttr(number, builtin.i64)


def string_attribute(text: str) -> builtin.StringAttr:
    return new_attribute(builtin.StringAttr, data=text)


def symbol_reference(name: str) -> builtin.SymbolRefAttr:
    return new_attribute(
        builtin.SymbolRefAttr, root_reference=string_attribute(name), nested_references=_EMPTY
    )


def i64_array(numbers: Sequence[int]) -> Attribute:
    return builtin.DenseArrayBase.from_list(builtin.i64, list(numbers))


def segment_sizes(sizes: Sequence[int]) -> Attribute:
    return builtin.DenseArrayBase.from_list(builtin.i32, list(sizes))
