"""The private functions and globals that lowered checks share."""

from collections.abc import Hashable, Sequence
from itertools import count

from xdsl.dialects.builtin import FunctionType, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue

from nanpass.ir.build.builder import OpBuilder, RegionBody
from nanpass.ir.ops import Symbols

# On a call of a generated function. It tells the interpreter that the callee is not the user's.
RUNTIME = "nanpass_runtime"


class Runtime:
    """The symbols that lowering adds to one module. Each is defined once, under a name that was free."""

    def __init__(self, module: Operation) -> None:
        self.builder = OpBuilder.at_end(module.regions[0].block)
        self.symbols = dict(Symbols().table(module))
        self._numbers = count()
        self._functions: dict[Hashable, tuple[SymbolRefAttr, Sequence[Attribute]]] = {}

    def fresh_name(self, stem: str) -> str:
        name = f"nanpass_{stem}"
        while name in self.symbols:
            name = f"nanpass_{stem}_{next(self._numbers)}"
        return name

    def define(self, kind: str, name: str, regions: Sequence[Region] = (), **properties: Attribute) -> None:
        self.symbols[name] = self.builder.op(
            kind,
            (),
            (),
            regions,
            None,
            sym_name=StringAttr(name),
            sym_visibility=StringAttr("private"),
            **properties,
        )

    def call(
        self, builder: OpBuilder, stem: str, arguments: Sequence[SSAValue], body: RegionBody
    ) -> Operation:
        """Calls the function for this stem and these argument types, which `body` defines."""
        types = tuple(argument.type for argument in arguments)
        found = self._functions.get((stem, types))
        if found is None:
            region = self.builder.new_region(types, "func.return", body)
            assert region.block.last_op is not None
            result_types = region.block.last_op.operand_types
            name = self.fresh_name(stem)
            self.define(
                "func.func", name, [region], function_type=FunctionType.from_lists(types, result_types)
            )
            found = self._functions[stem, types] = SymbolRefAttr(name), result_types
        call = builder.op("func.call", arguments, found[1], callee=found[0])
        call.attributes[RUNTIME] = StringAttr(stem)
        return call
