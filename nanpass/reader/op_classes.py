"""Gives generic ops xDSL's own classes, which are all that its passes can see.

A class is faithful to an op if xDSL's verifier takes the op as it stands, and its printer loses nothing of
it. Whether it does can depend on other ops: an `scf.for` must end in xDSL's `scf.yield`, which must stand in
one of xDSL's loops. So every op gets its class first, and those that fail lose it again until none does.

The change is made in place, and leaves notes from which nanpass prints the op as it did before.
"""

from collections.abc import Hashable
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, StringAttr, UnregisteredOp
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser
from xdsl.traits import HasParent, IsTerminator, NoTerminator

from nanpass.ir.exact import Verbatim
from nanpass.ir.locations import is_default, noted, was_generic
from nanpass.ir.ops import generic_class, op_name, symbol_references, terminators, walk
from nanpass.ir.shortcuts import form_of
from nanpass.reader import custom_forms
from nanpass.reader.misprints import is_misprinted, property_names


def use_xdsl_classes(module: Operation) -> None:
    """Changes only the ops that nanpass has read or made in generic form."""
    doubtful = []
    verdicts: dict[Hashable, bool] = {}  # an export repeats few forms many times
    for op in walk(module):
        if op.name != UnregisteredOp.name:
            if was_generic(op) and _depends_on_others(op):  # a pass may have changed those since
                doubtful.append(op)
        elif type(op) is generic_class(op_name(op)) and (op_class := _xdsl_class(op_name(op))):
            _give_class(op, op_class)
            if _depends_on_others(op):
                doubtful.append(op)
                continue
            if (form := form_of(op)) not in verdicts:
                verdicts[form] = _is_faithful(op)
            if not verdicts[form]:
                _make_generic(op)
    suspects = doubtful
    while failed := {op for op in suspects if not _is_faithful(op)}:
        for op in failed:
            _make_generic(op)
        suspects = [op for op in doubtful if op.name != UnregisteredOp.name and _may_depend_on(op, failed)]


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
    op.__class__, op.location = op_class, noted(op.location, generic_op=op_class.name)
    del op.attributes["op_name__"]
    written = {key: _xdsl_attribute(attr) for key, attr in op.properties.items()}
    op.properties = written | {key: attr for key, attr in _defaults(op_class).items() if key not in written}


@cache
def _defaults(op_class: type[Operation]) -> dict[str, Attribute]:
    """The properties that the class needs, and fills in where an op has none."""
    return {key: noted(attr, is_default=True) for key, attr in op_class.create().properties.items()}


def _make_generic(op: Operation) -> None:
    op.attributes["op_name__"] = StringAttr(op.name)
    op.properties = {key: attr for key, attr in op.properties.items() if not is_default(attr)}
    op.__class__ = generic_class(op.name)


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
    if not property_names(type(op)).isdisjoint(op.attributes):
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
    return bool(op.regions) or op.next_op is None or op.has_trait(HasParent) or any(symbol_references(op))


def _may_depend_on(op: Operation, others: set[Operation]) -> bool:
    near = (op.parent_op(), *terminators(op))
    return not others.isdisjoint(near) or any(symbol_references(op))
