"""Gives generic ops xDSL's own classes, which are all that its passes can see.

A class is faithful to an op if xDSL's verifier takes the op as it stands, and its printer loses nothing of
it. Whether it does can depend on other ops: an `scf.for` must end in xDSL's `scf.yield`, which must stand in
one of xDSL's loops. So every op gets its class first, and those that fail lose it again until none does.

The change is made in place, and leaves notes from which nanpass prints the op as it did before.
"""

from functools import cache
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, UnregisteredOp
from xdsl.ir import Attribute, Operation
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.traits import IsTerminator, NoTerminator

from nanpass.ir.exact import Verbatim
from nanpass.ir.locations import noted
from nanpass.ir.ops import generic_class, op_name, symbol_references, walk
from nanpass.reader import custom_forms
from nanpass.reader.misprints import is_misprinted


class _Generic(NamedTuple):
    """What an op was before it got its class."""

    op_class: type[Operation]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]


def use_xdsl_classes(module: Operation) -> None:
    """Changes only the generic ops that nanpass has read or made."""
    changed: dict[Operation, _Generic] = {}
    for op in walk(module):
        is_ours = op.name == UnregisteredOp.name and type(op) is generic_class(op_name(op))
        if is_ours and (op_class := _xdsl_class(op_name(op))) is not None:
            changed[op] = _Generic(type(op), op.properties, op.attributes)
            _give_class(op, op_class)
    doubtful = list(changed)
    while failed := [op for op in doubtful if not _is_faithful(op)]:
        for op in failed:
            op.__class__, op.properties, op.attributes = changed.pop(op)
        doubtful = [op for op in doubtful if op in changed and _depends_on_others(op)]
    for op in changed:
        op.location = noted(op.location, generic_op=op.name)


def generic_ops(module: Operation) -> set[str]:
    """The names of the ops that xDSL's passes cannot see."""
    return {op_name(op) for op in walk(module) if op.name == UnregisteredOp.name}


@cache
def _context() -> Context:
    return custom_forms.new_context()


@cache
def _xdsl_class(name: str) -> type[Operation] | None:
    return custom_forms.op_class(_context(), name) if "." in name else None


def _give_class(op: Operation, op_class: type[Operation]) -> None:
    op.__class__ = op_class
    op.attributes = {key: attr for key, attr in op.attributes.items() if key != "op_name__"}
    op.properties = written = {key: _xdsl_attribute(attr) for key, attr in op.properties.items()}
    count = len(written)
    op.__post_init__()  # adds the properties that have a default
    for key in list(written)[count:]:
        written[key] = noted(written[key], is_default=True)


def _xdsl_attribute(attr: Attribute) -> Attribute:
    if type(attr) is Verbatim:
        return _parsed(attr.value.data) or attr
    if type(attr) is ArrayAttr and any(type(item) is Verbatim for item in attr.data):
        return ArrayAttr(map(_xdsl_attribute, attr.data))
    return attr


@cache
def _parsed(text: str) -> Attribute | None:
    """xDSL's class for `#arith.fastmath<nnan>` and the like, if it spells the attribute alike."""
    if not text.startswith(tuple(f"#{dialect}." for dialect in custom_forms.ATTRIBUTE_DIALECTS)):
        return None
    try:
        attr = Parser(_context(), text).parse_attribute()
    except Exception:  # xDSL's attribute classes raise anything on odd input
        return None
    return noted(attr, spelling=text) if str(attr).replace(" ", "") == text.replace(" ", "") else None


def _is_faithful(op: Operation) -> bool:
    # Older generic form has properties among the attributes, where the class would not look for them.
    if isinstance(op, IRDLOperation) and not op.attributes.keys().isdisjoint(
        op.get_irdl_definition().properties
    ):
        return False
    parent = op.parent_op()
    ends_region = op.next_op is None and parent is not None and not parent.has_trait(NoTerminator)
    if ends_region and not op.has_trait(IsTerminator):
        return False
    try:
        op.verify_()  # `verify` would print the whole module into its error
    except (MemoryError, RecursionError):
        raise
    except Exception:  # xDSL's verifiers raise anything on odd input
        return False
    return not is_misprinted(op)


def _depends_on_others(op: Operation) -> bool:
    return bool(op.regions) or op.next_op is None or any(symbol_references(op))
