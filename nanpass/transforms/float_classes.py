"""Reads and drops `llvm.nofpclass`: a promise that an argument or a result is no NaN, or no inf."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult

from nanpass.analysis.slicing import Node
from nanpass.ir.attributes import attribute
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import entry_block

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


def places_for_promises(node: Node, references: References) -> Iterator[Promise]:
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
