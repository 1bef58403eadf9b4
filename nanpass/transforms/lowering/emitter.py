"""Writes generic ops, and the private functions that lowered checks share."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import count

from xdsl.dialects import builtin
from xdsl.dialects.builtin import FunctionType, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nanpass.ir.exact import Verbatim
from nanpass.ir.ops import Symbols, create

# On a call of a generated function. It tells the interpreter that the callee is not the user's.
RUNTIME = "nanpass_runtime"


@cache
def foreign_attribute(text: str) -> Attribute:
    """An attribute of a dialect that xDSL need not know."""
    return Verbatim.of(".".join(re.findall(r"\w+", text)[:2]), text)


class Emitter:
    """Adds ops to a block, before one of its ops or at its end."""

    def __init__(
        self, block: Block, before: Operation | None = None, location: builtin.LocationAttr | None = None
    ) -> None:
        self.block, self.anchor, self.location = block, before, location

    @staticmethod
    def before(op: Operation) -> "Emitter":
        assert op.parent is not None
        return Emitter(op.parent, op, op.location)

    @staticmethod
    def after(op: Operation) -> "Emitter":
        assert op.parent is not None
        return Emitter(op.parent, op.next_op, op.location)

    def insert(self, op: Operation) -> Operation:
        if self.anchor is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.anchor)
        return op

    def op(
        self,
        name: str,
        /,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **properties: Attribute,
    ) -> Operation:
        return self.insert(
            create(name, operands, result_types, properties, regions=regions, location=self.location)
        )

    def value(
        self, name: str, operands: Sequence[SSAValue], type_: Attribute, /, **properties: Attribute
    ) -> SSAValue:
        return self.op(name, operands, [type_], (), **properties).results[0]

    def region(self, argument_types: Sequence[Attribute], terminator: str, body: "Body") -> Region:
        """A region of one block, which hands what `body` gives to `terminator`."""
        inner = Emitter(Block(arg_types=argument_types), location=self.location)
        inner.op(terminator, body(inner, *inner.block.args))
        return Region(inner.block)


# Called with an emitter and the block's arguments; gives the block's results.
Body = Callable[..., Sequence[SSAValue]]


class Runtime:
    """The symbols that lowering adds to one module. Each is defined once, under a name that was free."""

    def __init__(self, module: Operation) -> None:
        self.emitter = Emitter(module.regions[0].block)
        self.symbols = dict(Symbols().table(module))
        self._numbers = count()
        self._functions: dict[Hashable, tuple[SymbolRefAttr, Sequence[Attribute]]] = {}

    def fresh_name(self, stem: str) -> str:
        name = f"nanpass_{stem}"
        while name in self.symbols:
            name = f"nanpass_{stem}_{next(self._numbers)}"
        return name

    def define(self, kind: str, name: str, regions: Sequence[Region] = (), **properties: Attribute) -> None:
        self.symbols[name] = self.emitter.op(
            kind,
            (),
            (),
            regions,
            sym_name=StringAttr(name),
            sym_visibility=StringAttr("private"),
            **properties,
        )

    def call(self, emitter: Emitter, stem: str, arguments: Sequence[SSAValue], body: Body) -> Operation:
        """Calls the function for this stem and these argument types, which `body` defines."""
        types = tuple(argument.type for argument in arguments)
        found = self._functions.get((stem, types))
        if found is None:
            region = self.emitter.region(types, "func.return", body)
            assert region.block.last_op is not None
            result_types = region.block.last_op.operand_types
            name = self.fresh_name(stem)
            self.define(
                "func.func", name, [region], function_type=FunctionType.from_lists(types, result_types)
            )
            found = self._functions[stem, types] = SymbolRefAttr(name), result_types
        call = emitter.op("func.call", arguments, found[1], callee=found[0])
        call.attributes[RUNTIME] = StringAttr(stem)
        return call
