"""Ops by name: one that came through real MLIR is generic in xDSL, and one built by a user is not."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import cast

from xdsl.dialects.builtin import ArrayAttr, LocationAttr, StringAttr, SymbolRefAttr, UnregisteredOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nanpass.ir.attributes import decoded


def op_name(op: Operation) -> str:
    # Not `isinstance`, which is slow on xDSL's abstract classes; every pass asks this of every op.
    if op.name != UnregisteredOp.name:
        return op.name
    return cast(StringAttr, op.attributes["op_name__"]).data


@cache
def generic_class(name: str) -> type[Operation]:
    return UnregisteredOp.with_name(name)


def create(
    name: str,
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    properties: Mapping[str, Attribute] | None = None,
    *,
    attributes: Mapping[str, Attribute] | None = None,
    regions: Sequence[Region] = (),
    successors: Sequence[Block] = (),
    location: LocationAttr | None = None,
) -> Operation:
    """A generic op, which none of xDSL's own verifiers and printers can get wrong."""
    return generic_class(name).create(
        operands=operands,
        result_types=result_types,
        properties=properties or {},
        attributes=attributes or {},
        regions=regions,
        successors=successors,
        location=location,
    )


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
