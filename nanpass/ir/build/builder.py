"""Makes ops by name, at an insertion point and with one location."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from xdsl.builder import Builder
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from nanpass.ir.locations import was_generic
from nanpass.ir.ops import generic_attributes, generic_class
from nanpass.ir.shortcuts import insert_new_op, new_op

# Called with a builder and the block's arguments; gives what the block hands to its terminator.
RegionBody = Callable[..., Sequence[SSAValue]]

_Op = TypeVar("_Op", bound=Operation)


class OpBuilder(Builder):
    """Its ops are generic, so that none of xDSL's own verifiers and printers can get them wrong.

    With `xdsl_arith`, `arith` ops have xDSL's classes, which its passes know and which are right for scalars.
    """

    def __init__(
        self, point: InsertPoint, location: LocationAttr | None = None, *, xdsl_arith: bool = False
    ) -> None:
        super().__init__(point)
        self.location, self._xdsl_arith = location, xdsl_arith

    @staticmethod
    def before(op: Operation) -> "OpBuilder":
        return OpBuilder(InsertPoint.before(op), op.location)

    @staticmethod
    def after(op: Operation, *, xdsl_arith: bool = False) -> "OpBuilder":
        return OpBuilder(InsertPoint.after(op), op.location, xdsl_arith=xdsl_arith and not was_generic(op))

    @staticmethod
    def at_end(block: Block, location: LocationAttr | None = None) -> "OpBuilder":
        return OpBuilder(InsertPoint.at_end(block), location)

    def add(self, op: _Op) -> _Op:
        """Inserts an op that its own class has made, and gives it this builder's location."""
        if self.location is not None:
            op.location = self.location
        insert_new_op(op, self.insertion_point.block, self.insertion_point.insert_before)
        return op

    def op(
        self,
        name: str,
        /,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        attributes: Mapping[str, Attribute] | None = None,
        **properties: Attribute,
    ) -> Operation:
        op_class = _arith_classes().get(name) if self._xdsl_arith else None
        if op_class is None and not regions:  # the usual case: lowering makes five for each check
            named = {**attributes, **generic_attributes(name)} if attributes else generic_attributes(name)
            return self.add(new_op(generic_class(name), operands, result_types, properties, named))
        return self.add(
            (op_class or generic_class(name)).create(
                operands=operands,
                result_types=result_types,
                properties=properties,
                attributes=attributes or {},
                regions=regions,
            )
        )

    def value(
        self, name: str, operands: Sequence[SSAValue], type_: Attribute, /, **properties: Attribute
    ) -> SSAValue:
        """The one result of a new op."""
        return self.op(name, operands, [type_], (), None, **properties).results[0]

    def new_region(self, argument_types: Sequence[Attribute], terminator: str, body: RegionBody) -> Region:
        """A region of one block."""
        block = Block(arg_types=argument_types)
        inner = OpBuilder.at_end(block, self.location)
        inner.op(terminator, body(inner, *block.args))
        return Region(block)


@cache
def _arith_classes() -> dict[str, type[Operation]]:
    from xdsl.dialects.arith import Arith

    return {op_class.name: op_class for op_class in Arith.operations}
