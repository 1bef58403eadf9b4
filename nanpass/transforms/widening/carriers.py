"""The routes on which a value goes from one op to another without being computed with.

A reshape, a select, a call or a loop hands elements on exactly, in whichever type it is given. The operands
and values that must then have one type form a `Route`. In

    %y = stablehlo.reshape %x
    %z = func.call @f(%y)

one route holds the reshape's operand and `%y`, and another the call's operand and the argument of `@f`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from nanpass.analysis.flow import Flow, Slot
from nanpass.interpreter.tables import role_of
from nanpass.ir.functions import is_function
from nanpass.semantics.roles import Role
from nanpass.transforms.widening.call_tree import CallTree
from nanpass.transforms.widening.eligibility import Widths, obstacle


@dataclass(eq=False)
class Route:
    slots: list[Slot] = field(default_factory=list)
    """Where elements enter."""
    values: list[SSAValue] = field(default_factory=list)
    """Where they come out."""


class Carriers:
    def __init__(self, tree: CallTree, widths: Widths) -> None:
        self._routes: dict[Slot | SSAValue, Route] = {}
        self._ops: set[Operation] = set()
        flow, copies = Flow(tree.module), set(tree.callees.values())
        for op in tree.ops:
            narrow = [at for at, operand in enumerate(op.operands) if widths.is_narrow(operand)]
            if not narrow:
                continue
            if op in tree.callees or _is_followed(op, flow, copies):
                for position in narrow:
                    self._join([(op, position)], flow.targets(op, position))
            elif role_of(op) in (Role.MOVE, Role.SELECT) and op.results and obstacle(op) is None:
                if tuple(op.operand_types) == tuple(op.result_types):  # a barrier hands on each by itself
                    for position in narrow:
                        self._join([(op, position)], [op.results[position]])
                else:
                    self._join([(op, at) for at in narrow], list(filter(widths.is_narrow, op.results)))

    def _join(self, slots: Sequence[Slot], values: Sequence[SSAValue]) -> None:
        if not values:
            return
        self._ops.update(op for op, _ in slots)
        route = Route(list(slots), [value for value in values if value not in self._routes])
        for known in dict.fromkeys(self._routes[value] for value in values if value in self._routes):
            route.slots += known.slots
            route.values += known.values
        self._routes.update(dict.fromkeys([*route.slots, *route.values], route))

    def carries(self, op: Operation) -> bool:
        return op in self._ops

    def after(self, values: Iterable[SSAValue]) -> Iterator[Route]:
        """The routes that these values' elements can go on to."""
        pending, seen = list(values), set()
        while pending:
            for use in pending.pop().uses:
                route = self._routes.get((use.operation, use.index))
                if route is not None and route not in seen:
                    seen.add(route)
                    pending += route.values
                    yield route

    def before(self, values: Iterable[SSAValue]) -> Iterator[Route]:
        """The routes that these values' elements can have come by."""
        pending, seen = list(values), set()
        while pending:
            route = self._routes.get(pending.pop())
            if route is not None and route not in seen:
                seen.add(route)
                pending += (op.operands[position] for op, position in route.slots)
                yield route


def _is_followed(op: Operation, flow: Flow, copies: set[Operation]) -> bool:
    """A loop, a branch or one of their terminators; or the return of a function that is a copy."""
    is_terminator = op.next_op is None and not op.successors
    owner = op.parent_op() if is_terminator else op
    if owner is None or is_function(owner):
        return owner in copies
    return role_of(owner) is Role.CONTROL and flow.follows(owner) and not flow.references.functions(owner)
