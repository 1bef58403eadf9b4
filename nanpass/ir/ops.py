"""Ops by name: one that came through real MLIR is generic in xDSL, and one built by a user is not."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from xdsl.dialects.builtin import ArrayAttr, StringAttr, SymbolRefAttr, UnregisteredOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import HasParent, IsTerminator

from nanpass.ir.attributes import decoded
from nanpass.ir.shortcuts import ops_of

SELF_CONTAINED_DIALECTS = ("arith", "math", "complex", "tensor", "vector", "bufferization")


def op_name(op: Operation) -> str:
    # Not `isinstance`, which is slow on xDSL's abstract classes; every pass asks this of every op.
    if op.name != UnregisteredOp.name:
        return op.name
    return op.attributes["op_name__"].data  # type: ignore[attr-defined,no-any-return]


@cache
def generic_attributes(name: str) -> Mapping[str, Attribute]:
    """Those that make an op of `generic_class(name)` know its name."""
    return {"op_name__": StringAttr(name)}


@cache
def generic_class(name: str) -> type[Operation]:
    return UnregisteredOp.with_name(name)


def name_value(value: SSAValue, name: str) -> None:
    """xDSL drops a number from the end of a name, also at each clone. Of `_1` it would leave nothing."""
    value.name_hint = name if value.is_valid_name(name) and name.strip("_0123456789") else None


def is_self_contained(op: Operation) -> bool:
    """Whether xDSL's class verifies and prints the op by its own types and attributes alone."""
    return not op.regions and _is_self_contained(type(op))


@cache
def _is_self_contained(op_class: type[Operation]) -> bool:
    if op_class.name.partition(".")[0] not in SELF_CONTAINED_DIALECTS:
        return False
    return not (op_class.has_trait(HasParent) or op_class.has_trait(IsTerminator))


def operand_groups(op: Operation) -> list[Sequence[SSAValue]]:
    """The operands, split by `operandSegmentSizes`."""
    groups: list[Sequence[SSAValue]] = []
    operands, start = tuple(op.operands), 0
    for size in decoded(op, "operandSegmentSizes"):
        groups.append(operands[start : start + size])
        start += size
    return groups


def children(op: Operation) -> Iterator[Operation]:
    for region in op.regions:
        for block in region.blocks:
            yield from block.ops


def symbol_references(op: Operation) -> Iterator[SymbolRefAttr]:
    """The symbols that the op's attributes name, alone or in a list."""
    for attr in (*op.properties.values(), *op.attributes.values()):
        for item in attr.data if type(attr) is ArrayAttr else (attr,):
            if type(item) is SymbolRefAttr:
                yield item


class Symbols:
    """Resolves symbol references, reading each module's table once."""

    def __init__(self) -> None:
        self._tables: dict[Operation, dict[str, Operation]] = {}

    def table(self, module: Operation) -> dict[str, Operation]:
        if module not in self._tables:
            named = ((decoded(op, "sym_name", None), op) for op in children(module))
            self._tables[module] = {name: op for name, op in named if name is not None}
        return self._tables[module]

    def lookup(self, user: Operation, reference: SymbolRefAttr | str) -> Operation | None:
        """Looks in the nearest module around `user`, as MLIR does."""
        if isinstance(reference, str):
            path = [reference]
        else:
            path = [reference.root_reference.data, *(name.data for name in reference.nested_references)]
        scope = user.parent_op()
        while scope is not None and op_name(scope) != "builtin.module":
            scope = scope.parent_op()
        for name in path:
            scope = None if scope is None else self.table(scope).get(name)
        return scope


def walk(root: Operation) -> Iterator[Operation]:
    """The op and all ops in it, in order. Unlike xDSL's walk, it does not slow down with depth."""
    yield root
    pending = [children(root)]
    while pending:
        for op in pending[-1]:
            yield op
            if op.regions:
                pending.append(children(op))
                break
        else:
            pending.pop()


def all_ops(root: Operation, *, inner_first: bool = False) -> list[Operation]:
    """As `walk`, but at once, which is quicker. With `inner_first`, an op comes after the ops in it."""
    found: list[Operation] = []

    def collect(op: Operation) -> None:
        found.extend(() if inner_first else (op,))
        for region in op.regions:
            for block in region.blocks:
                for inner in ops_of(block):
                    if inner.regions:
                        collect(inner)
                    else:
                        found.append(inner)
        found.extend((op,) if inner_first else ())

    collect(root)
    return found


def enclosing(op: Operation, wanted: Callable[[Operation], bool]) -> Operation | None:
    """The nearest op around `op` that is wanted."""
    parent = op.parent_op()
    while parent is not None and not wanted(parent):
        parent = parent.parent_op()
    return parent


def entry_block(op: Operation) -> Block | None:
    return op.regions[0].first_block if op.regions else None


def terminators(op: Operation) -> Iterator[Operation]:
    """The ops that leave the regions of `op`: yields and returns, but not branches."""
    for region in op.regions:
        for block in region.blocks:
            if block.last_op is not None and not block.last_op.successors:
                yield block.last_op


def loop_nest_body(op: Operation) -> Block | None:
    """The body of a linalg op, if it has one argument for each operand."""
    block = entry_block(op)
    is_nest = op_name(op).startswith("linalg.") and block is not None and len(block.args) == len(op.operands)
    return block if is_nest else None
