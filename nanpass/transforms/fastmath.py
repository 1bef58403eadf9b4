"""Reads and drops a program's promises that it has no NaN or inf.

Those are fast-math flags, the function attributes that say the same to LLVM, and `llvm.nofpclass`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr
from xdsl.dialects.utils.fast_math import FastMathAttrBase
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult

from nanpass.analysis.slicing import SliceNode
from nanpass.ir.attributes import attribute, decode, fastmath_flags
from nanpass.ir.build.attributes import foreign_attribute
from nanpass.ir.exact import Verbatim
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import entry_block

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


_NAME = "llvm.nofpclass"
# The bits of LLVM's `FPClassTest` for the two NaNs and the two infs.
_BAD_CLASSES = 0x1 | 0x2 | 0x4 | 0x200
_LISTS = ("arg_attrs", "res_attrs")


class Promise(NamedTuple):
    """An entry in the `arg_attrs` or `res_attrs` of a function or a call."""

    op: Operation
    key: str
    position: int


def promises_of(op: Operation) -> Iterator[Promise]:
    """Those that rule out a NaN or an inf."""
    for key in _LISTS:
        if isinstance(entries := attribute(op, key), ArrayAttr):
            for position, entry in enumerate(entries):
                classes = entry.data.get(_NAME) if isinstance(entry, DictionaryAttr) else None
                if isinstance(classes, IntegerAttr) and classes.value.data & _BAD_CLASSES:
                    yield Promise(op, key, position)


def places_for_promises(node: SliceNode, references: References) -> Iterator[Promise]:
    """Where a promise about a node of a slice could stand: on the function, and on its calls."""
    if isinstance(node, BlockArgument):
        function = node.block.parent_op()
        if function is not None and is_function(function) and node.block is entry_block(function):
            for op in (function, *references.users.get(function, ())):
                yield Promise(op, "arg_attrs", node.index)
    elif isinstance(node, OpResult):
        for op in (node.op, *references.targets.get(node.op, ())):
            yield Promise(op, "res_attrs", node.index)
    elif isinstance(node, Operation):
        # A call that the slice does not follow reads all its operands.
        for op in (node, *references.targets.get(node, ())):
            yield from (Promise(op, "arg_attrs", position) for position in range(len(node.operands)))


def drop_promise(promise: Promise) -> None:
    """What it says of zeros and subnormals stays."""
    table = promise.op.properties if promise.key in promise.op.properties else promise.op.attributes
    old = table[promise.key]
    assert isinstance(old, ArrayAttr)
    entries = list(old.data)
    entry: dict[str, Attribute] = dict(entries[promise.position].data)
    classes = entry.pop(_NAME)
    assert isinstance(classes, IntegerAttr)
    if others := classes.value.data & ~_BAD_CLASSES:
        entry[_NAME] = IntegerAttr(others, classes.type)
    entries[promise.position] = DictionaryAttr(entry)
    table[promise.key] = ArrayAttr(entries)
