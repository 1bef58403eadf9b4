"""A module made ready to run from one entry."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ArrayAttr, FunctionType, ShapedType, SymbolRefAttr
from xdsl.ir import Operation

from nanpass.errors import LimitError, UnsupportedError
from nanpass.interpreter.body import Body, locate, prepare_region
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.ops import Symbols, children, op_name
from nanpass.ir.types import optional_dtype
from nanpass.limits import Limits


def signature(function: Operation) -> FunctionType:
    function_type = attribute(function, "function_type")
    if not isinstance(function_type, FunctionType):
        raise locate(UnsupportedError("the function has no type"), function)
    return function_type


def is_defined_function(op: Operation) -> bool:
    return op_name(op) == "func.func" and bool(op.regions) and op.regions[0].first_block is not None


class Program:
    """Prepares each function that `entry` can reach, so what cannot run is refused before anything does."""

    def __init__(self, entry: Operation, limits: Limits | None = None) -> None:
        self.entry = entry
        self.limits = limits or Limits()
        self.symbols = Symbols()
        self.functions: dict[Operation, Body] = {}
        pending = [entry]
        while pending:
            function = pending.pop()
            if function not in self.functions:
                self._check_limits(function)
                self.functions[function] = prepare_region(function.regions[0])
                pending.extend(callee for op in function.walk() for callee in self._callees(op))

    def _callees(self, op: Operation) -> Iterator[Operation]:
        if (
            decoded(op, "nanpass_runtime", None) == "fail"
        ):  # it prints and aborts, which its row stands in for
            return
        for attr in (*op.properties.values(), *op.attributes.values()):
            for item in attr.data if isinstance(attr, ArrayAttr) else (attr,):
                if isinstance(item, SymbolRefAttr):
                    target = self.symbols.lookup(op, item)
                    if target is not None and is_defined_function(target):
                        yield target
                    elif op_name(op) == "func.call":
                        raise locate(UnsupportedError(f"the function {item} has no body in this module"), op)

    def _check_limits(self, function: Operation) -> None:
        pending = [(op, 1) for op in children(function)]
        while pending:
            op, depth = pending.pop()
            try:
                if depth > self.limits.max_region_depth:
                    raise self.limits.exceeded("max_region_depth", "regions nest too deeply")
                for type_ in op.result_types:
                    if isinstance(type_, ShapedType) and (dtype := optional_dtype(type_)) is not None:
                        self.limits.check_size(
                            [size for size in type_.get_shape() if size >= 0], dtype.itemsize
                        )
            except LimitError as error:
                raise locate(error, op) from None
            pending.extend((inner, depth + 1) for inner in children(op))
