"""Functions, and which ops name which symbols."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, FunctionType
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import attribute, decoded, enum_case
from nanpass.ir.locations import locate
from nanpass.ir.ops import Symbols, entry_block, op_name, symbol_references, terminators

_CALLS = ("func.call", "util.call", "llvm.call", "tt.call", "stablehlo.composite")


def is_function(op: Operation) -> bool:
    return bool(op.regions) and attribute(op, "function_type") is not None


def is_public(function: Operation) -> bool:
    linkage = attribute(function, "linkage")
    if linkage is not None and enum_case(linkage) in ("private", "internal"):
        return False
    return bool(decoded(function, "sym_visibility", "public") == "public")


def is_defined_function(op: Operation) -> bool:
    return op_name(op) in ("func.func", "util.func", "tt.func") and entry_block(op) is not None


def signature(function: Operation) -> FunctionType:
    function_type = attribute(function, "function_type")
    if not isinstance(function_type, FunctionType):
        raise locate(UnsupportedError("the function has no type"), function)
    return function_type


class References:
    """Which ops name which symbols: calls and their functions, loads and their globals."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.targets: dict[Operation, list[Operation]] = {}
        self.users: dict[Operation, list[Operation]] = defaultdict(list)
        symbols = Symbols()
        for op in ops:
            for reference in symbol_references(op):
                if (target := symbols.lookup(op, reference)) is not None:
                    self.targets.setdefault(op, []).append(target)
                    self.users[target].append(op)

    def functions(self, op: Operation) -> list[Operation]:
        """The functions with a body that the op names."""
        return [target for target in self.targets.get(op, ()) if is_function(target) and entry_block(target)]

    def callee(self, op: Operation) -> Operation | None:
        """The function with a body that a plain call runs, operand for argument."""
        return next(iter(self.functions(op)), None) if op_name(op) in _CALLS else None


def argument_type(argument: BlockArgument) -> Attribute:
    """IREE's `!hal.buffer_view` has no shape of its own, so it stands for the tensor that is imported."""
    if isinstance(argument.type, builtin.UnregisteredAttr):
        for use in argument.uses:
            if op_name(use.operation) == "hal.tensor.import" and use.index == 0:
                return attribute(use.operation, "target_encoding") or use.operation.results[0].type
    return argument.type


def returned_values(function: Operation) -> tuple[SSAValue, ...]:
    """Of a function with one block."""
    return tuple(next(terminators(function)).operands)


def set_results(function: Operation, results: Sequence[SSAValue], attributes: Any) -> None:
    """`attributes` are those of at least as many results, or None."""
    next(terminators(function)).operands = results
    inputs = function.regions[0].block.arg_types
    function.properties["function_type"] = FunctionType.from_lists(inputs, [value.type for value in results])
    if attributes is not None:
        function.properties["res_attrs"] = ArrayAttr(attributes.data[: len(results)])
