"""The private functions and globals that lowered checks share."""

from collections.abc import Hashable, Sequence
from itertools import count

from xdsl.dialects.builtin import FunctionType, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue

from nanpass.ir.build.attributes import string_attribute
from nanpass.ir.build.builder import OpBuilder, RegionBody
from nanpass.ir.ops import Symbols
from nanpass.ir.shortcuts import cached_by_identity, value_type

# On a call of a generated function. It tells the interpreter that the callee is not the user's.
RUNTIME = "nanpass_runtime"

_PRIVATE = StringAttr("private")


class Runtime:
    """The symbols that lowering adds to one module. Each is defined once, under a name that was free."""

    def __init__(self, module: Operation, *, portable: bool = False) -> None:
        self.portable = portable
        """Whether scans keep clear of what IREE cannot compile, under its defaults or when it optimises."""
        self.builder = OpBuilder.at_end(module.regions[0].block)
        self.symbols = dict(Symbols().table(module))
        self._numbers = count()
        self._functions: dict[Hashable, tuple[SymbolRefAttr, Sequence[Attribute], StringAttr]] = {}
        numbers: dict[Attribute, int] = {}
        self._type_number = cached_by_identity(lambda type_: numbers.setdefault(type_, len(numbers)))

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
            sym_name=string_attribute(name),
            sym_visibility=_PRIVATE,
            **properties,
        )

    def call(
        self, builder: OpBuilder, stem: str, arguments: Sequence[SSAValue], body: RegionBody
    ) -> Operation:
        """Calls the function for this stem and these argument types, which `body` defines."""
        types = tuple(map(value_type, arguments))
        found = self._functions.get(key := (stem, *map(self._type_number, types)))
        if found is None:
            region = self.builder.new_region(types, "func.return", body)
            assert region.block.last_op is not None
            result_types = region.block.last_op.operand_types
            name = self.fresh_name(stem)
            self.define(
                "func.func", name, [region], function_type=FunctionType.from_lists(types, result_types)
            )
            found = self._functions[key] = SymbolRefAttr(name), result_types, StringAttr(stem)
        callee, result_types, stem_attribute = found
        return builder.op("func.call", arguments, result_types, (), {RUNTIME: stem_attribute}, callee=callee)
