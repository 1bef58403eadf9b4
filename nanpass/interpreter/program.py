"""A module made ready to run from one entry."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Attribute, Operation

from nanpass.errors import NanpassError, UnsupportedError
from nanpass.interpreter.body import MALFORMED, Body, prepare_region
from nanpass.interpreter.rows import find_row
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_defined_function
from nanpass.ir.locations import locate
from nanpass.ir.ops import Symbols, children, op_name, symbol_references
from nanpass.ir.types import optional_dtype
from nanpass.limits import Limits


class Program:
    """Prepares each function that `entry` can reach, so what cannot run is refused before anything does."""

    def __init__(self, entry: Operation, limits: Limits | None = None) -> None:
        self.entry = entry
        self.limits = limits or Limits()
        self.symbols = Symbols()
        self.functions: dict[Operation, Body] = {}
        self._small_types: set[int] = set()
        pending = [entry]
        while pending:
            function = pending.pop()
            if function not in self.functions:
                pending += self._survey(function)
                self.functions[function] = prepare_region(function.regions[0])

    def _survey(self, function: Operation) -> list[Operation]:
        """Holds the function to the limits, and gives the functions that it names."""
        callees: list[Operation] = []
        pending = [(op, 1) for op in children(function)]
        while pending:
            op, depth = pending.pop()
            try:
                if depth > self.limits.max_region_depth:
                    raise self.limits.exceeded("max_region_depth", "regions nest too deeply")
                for result in op.results:
                    self._check_size(result.type)
                if (allocations := find_row(op_name(op)).allocations) is not None:
                    for allocation in allocations(op):
                        self.limits.check_size(*allocation)
                callees += self._callees(op)
            except (NanpassError, *MALFORMED) as error:
                raise locate(error, op) from None
            if op.regions:
                pending += [(inner, depth + 1) for inner in children(op)]
        return callees

    def _check_size(self, type_: Attribute) -> None:
        if id(type_) not in self._small_types:
            if isinstance(type_, ShapedType) and (dtype := optional_dtype(type_)) is not None:
                self.limits.check_size([size for size in type_.get_shape() if size >= 0], dtype.itemsize)
            self._small_types.add(id(type_))

    def _callees(self, op: Operation) -> Iterator[Operation]:
        if decoded(op, "nanpass_runtime", None) == "fail":  # it prints and aborts; its row stands in for that
            return
        for reference in symbol_references(op):
            target = self.symbols.lookup(op, reference)
            if target is not None and is_defined_function(target):
                yield target
                continue
            stand_in = find_row(op_name(op)).stand_in
            if stand_in is not None and stand_in(reference.root_reference.data) is None:
                raise UnsupportedError(f"the function {reference} has no body in this module")
