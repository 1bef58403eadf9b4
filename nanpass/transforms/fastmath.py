"""Reads and drops fast-math flags, and the function attributes that say the same to LLVM."""

import re

from xdsl.dialects import builtin
from xdsl.dialects.utils.fast_math import FastMathAttrBase
from xdsl.ir import Attribute, Operation

from nanpass.ir.attributes import decode, fastmath_flags
from nanpass.ir.build.attributes import foreign_attribute
from nanpass.ir.exact import Verbatim

FINITE_MATH = frozenset({"nnan", "ninf"})

# In the order in which MLIR prints them.
_FLAGS = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
_FLAG_ATTRIBUTES = ("fastmath", "fastmathFlags")
# Each may also stand in `passthrough`, with hyphens, or on a `func.func` behind `llvm.`.
_FUNCTION_ATTRIBUTES = {"no_nans_fp_math": "nnan", "no_infs_fp_math": "ninf", "unsafe_fp_math": "reassoc"}
_SPIRV_ATTRIBUTE = "fp_fast_math_mode"
_SPIRV_FLAGS = {"NotNaN": "nnan", "NotInf": "ninf", "AllowReassocINTEL": "reassoc"}
# `Fast` implies these, and any other algebra too, so it goes as soon as one flag does.
_SPIRV_FAST = ("NotNaN", "NotInf", "NSZ", "AllowRecip")


def flags_of(op: Operation) -> frozenset[str]:
    flags = _own_flags(op)
    if (mode := op.attributes.get(_SPIRV_ATTRIBUTE)) is not None:
        flags |= {_SPIRV_FLAGS[word] for word in _spirv_words(mode) if word in _SPIRV_FLAGS}
    if op.regions:
        for key, attr in (*op.properties.items(), *op.attributes.items()):
            settings = decode(attr) if _is_passthrough(key, attr) else [(key, attr)]
            flags |= {flag for setting in settings if (flag := _flag_set_by(setting))}
    return flags


def drop_flags(op: Operation, unwanted: frozenset[str]) -> None:
    kept = sorted(_own_flags(op) - unwanted, key=_FLAGS.index)
    for table in (op.properties, op.attributes):
        for key, attr in list(table.items()):
            if key in _FLAG_ATTRIBUTES:
                table[key] = _with_flags(attr, kept)
            elif key == _SPIRV_ATTRIBUTE:
                words = (word for word in _spirv_words(attr) if _SPIRV_FLAGS.get(word) not in unwanted)
                table[key] = foreign_attribute(f"#spirv.fastmath_mode<{'|'.join(words) or 'None'}>")
            elif _is_passthrough(key, attr):
                assert isinstance(attr, builtin.ArrayAttr)
                table[key] = builtin.ArrayAttr(
                    entry for entry in attr.data if _flag_set_by(decode(entry)) not in unwanted
                )
            elif _flag_set_by((key, attr)) in unwanted:
                del table[key]


def _own_flags(op: Operation) -> frozenset[str]:
    # `fastmath_flags` prints the attribute, which is slow for xDSL's own.
    attr = op.properties.get("fastmath")
    return frozenset(attr.data) if isinstance(attr, FastMathAttrBase) else fastmath_flags(op)


def _spirv_words(mode: Attribute) -> list[str]:
    """With `Fast` spelled out."""
    words = re.findall(r"\w+", str(mode).rpartition("<")[2])
    return list(dict.fromkeys(each for word in words for each in (_SPIRV_FAST if word == "Fast" else [word])))


def _is_passthrough(key: str, attr: Attribute) -> bool:
    return key.removeprefix("llvm.") == "passthrough" and isinstance(attr, builtin.ArrayAttr)


def _flag_set_by(setting: object) -> str | None:
    """The flag that a function's (key, value) pair turns on."""
    match setting:
        case (str(key), value) if flag := _FUNCTION_ATTRIBUTES.get(
            key.removeprefix("llvm.").replace("-", "_")
        ):
            return (
                flag if (decode(value) if isinstance(value, Attribute) else value) in (True, "true") else None
            )
    return None


def _with_flags(attr: Attribute, flags: list[str]) -> Attribute:
    if isinstance(attr, FastMathAttrBase):
        return type(attr)([flag for flag in attr.data if flag in flags])
    assert isinstance(attr, builtin.UnregisteredAttr)
    name = attr.attr_name.data
    return Verbatim.of(name, f"#{name}<{','.join(flags) or 'none'}>")
