"""Whether a value depends on the entry's arguments, or could be worked out before the program runs."""

from collections.abc import Iterator

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.analysis.flow import Flow
from nanpass.interpreter.rows import role_of
from nanpass.ir.extract import values_read
from nanpass.ir.functions import is_function
from nanpass.ir.ops import entry_block
from nanpass.semantics.roles import Role

# A value, and the innermost calls that led to it. Where they run out, any caller will do.
_InCalls = tuple[SSAValue, tuple[Operation, ...]]


class ArgumentDependence:
    def __init__(self, entry: Operation, flow: Flow) -> None:
        self._arguments, self._flow = entry_block(entry), flow
        self._known: dict[_InCalls, bool] = {}

    def holds(self, value: SSAValue, calls: tuple[Operation, ...] = ()) -> bool:
        """Calls are told apart, since JAX writes one `_where` for all the places that use it."""
        start = (value, calls)
        if start not in self._known:
            self._known[start] = self._search(start)
        return self._known[start]

    def _search(self, start: _InCalls) -> bool:
        seen, pending = {start}, [start]
        while pending:
            value, calls = pending.pop()
            owner = value.owner
            # Memory is not followed, and so may hold anything.
            if owner is self._arguments or (isinstance(owner, Operation) and role_of(owner) is Role.MEMORY):
                return True
            earlier = set(self._inputs(value, calls)) - seen
            seen |= earlier
            pending += earlier
        return False

    def _inputs(self, value: SSAValue, calls: tuple[Operation, ...]) -> Iterator[_InCalls]:
        op = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        assert op is not None
        sources = self._flow.sources(value)
        if isinstance(value, BlockArgument) and is_function(op) and value.owner is entry_block(op):
            given = calls[-1].operands[value.index : value.index + 1] if calls else sources
            yield from ((source, calls[:-1]) for source in given)
        elif self._flow.references.callee(op) is not None:
            yield from ((source, () if op in calls else (*calls, op)) for source in sources)
        elif role_of(op) is Role.CONTROL and self._flow.follows(op):
            yield from ((source, calls) for source in (*sources, *self._flow.steering(op)))
        elif isinstance(value, BlockArgument):
            yield from ((source, calls) for source in sources)
        elif role_of(op) is not Role.SHAPE:
            yield from ((source, calls) for source in values_read(op))
