"""The ops of a program that compute, under each path of calls, and which of them feeds which."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.rows import role_of
from nanpass.ir.extract import reachable, values_read
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import walk
from nanpass.ir.types import optional_dtype
from nanpass.origins.sites import Site
from nanpass.scalars.elements import DType, is_float
from nanpass.transforms.widening.call_tree import CallTree
from nanpass.transforms.widening.carriers import Carriers
from nanpass.transforms.widening.eligibility import Widths, computes, has_known_scalar_body, unit_of

Ops = set[Operation]
_Neighbours = Callable[[Operation], Ops]
# Each op's number within its function. A copy of the function has the same numbers.
Numbers = dict[Operation, int]


def fresh_tree(module: ModuleOp, entry: str | None) -> CallTree:
    """Of a copy of the module. Its `ops` come in the same order each time."""
    copy = module.clone()
    return CallTree(copy, [find_entry(copy, entry)])


def numbered(module: Operation) -> Numbers:
    return {op: at for function in filter(is_function, walk(module)) for at, op in enumerate(walk(function))}


class OpGraph:
    """Ops that only hand values on, such as reshapes, calls and loops, are its edges."""

    def __init__(self, module: ModuleOp, entry: str | None) -> None:
        self.tree = fresh_tree(module, entry)
        self._entry, self._references = find_entry(self.tree.module, entry), References(self.tree.ops)
        self._widths = Widths(builtin.f64)
        self._carriers = Carriers(self.tree, self._widths)
        self._ops_in = cache(lambda function: list(walk(function)))
        self.consumers, self.producers = cache(self._consumers), cache(self._producers)
        self.nodes = {op: None for op in self._reachable() if self._is_node(op)}
        """In the program's order."""

    def _reachable(self) -> list[Operation]:
        functions = {self._entry} | reachable(walk(self._entry), self._references.functions)
        inside = {op for function in functions for op in walk(function)}
        return [op for op in self.tree.ops if op in inside]

    def _is_node(self, op: Operation) -> bool:
        is_own = computes(op) and unit_of(op) is op and op not in self.tree.callees
        return is_own and not self._carriers.carries(op) and any(map(self._widths.touches, walk(op)))

    def site(self, op: Operation) -> Site:
        return Site(op, self.tree.calls_around(op))

    def find(self, op: Operation, calls: Sequence[Operation], numbers: Numbers) -> Operation | None:
        """The graph's op for one of the original module, or of a copy that was numbered and then widened."""
        function = self._entry
        for call in calls:
            if call not in numbers:
                return None
            found = self._ops_in(function)[numbers[call]]
            if not (callees := self._references.functions(found)):
                return unit_of(found)
            function = callees[0]
        return unit_of(self._ops_in(function)[numbers[op]])

    def _consumers(self, op: Operation) -> Ops:
        values = [
            *op.results,
            *(value for channel in self._carriers.after(op.results) for value in channel.values),
        ]
        return {unit_of(use.operation) for value in values for use in value.uses} & self.nodes.keys()

    def _producers(self, op: Operation) -> Ops:
        values = [value for value in values_read(op) if self._widths.is_narrow(value)]
        values += [
            user.operands[at] for channel in self._carriers.before(values) for user, at in channel.slots
        ]
        return {unit_of(maker) for maker in _makers(values)} & self.nodes.keys() - {op}

    def within(
        self, start: Iterable[Operation], steps: float, neighbours: _Neighbours, widths: Widths
    ) -> Ops:
        """`start`, and what is at most so many steps away. A step is an op that rounds to a narrow type."""
        found = set(start)
        frontier = list(found)
        while frontier and steps > 0:
            steps, pending, frontier = steps - 1, frontier, []
            while pending:
                for op in neighbours(pending.pop()) - found:
                    found.add(op)
                    (frontier if _rounds(op, widths) else pending).append(op)
        return found

    def before(self, ops: Iterable[Operation]) -> Ops:
        """The ops, and all that they depend on."""
        return self.within(ops, math.inf, self.producers, self._widths)

    def after(self, ops: Iterable[Operation]) -> Ops:
        return self.within(ops, math.inf, self.consumers, self._widths)

    def narrow(self, ops: Iterable[Operation], wide: Attribute) -> Ops:
        """Those that widening would change."""
        return {op for op in ops if op in self.nodes and any(map(Widths(wide).touches, walk(op)))}


def float_results(op: Operation) -> list[DType]:
    dtypes = map(optional_dtype, op.result_types)
    return [dtype for dtype in dtypes if dtype is not None and (is_float(dtype) or dtype.kind == "c")]


def _rounds(op: Operation, widths: Widths) -> bool:
    """Arithmetic does, and so does quantising. A copy, or a cast between the usual types, hardly counts."""
    parts = (
        part
        for part in walk(op)
        if computes(part) and not has_known_scalar_body(part) and widths.touches(part)
    )
    return any(
        not role_of(part).keeps_value or any(dtype.itemsize == 1 for dtype in float_results(part))
        for part in parts
    )


def _makers(values: Iterable[SSAValue]) -> Iterator[Operation]:
    return (value.owner for value in values if isinstance(value.owner, Operation))
