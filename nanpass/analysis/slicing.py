"""Backward slices: all that feeds a value, through regions, branches, calls and memory.

It errs towards too much.
"""

from collections.abc import Iterable, Iterator
from enum import Enum

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from nanpass.analysis.accesses import destinations, is_allocation, is_buffer
from nanpass.analysis.conventions import is_linalg, is_load_or_store, is_return
from nanpass.analysis.flow import Flow
from nanpass.interpreter.rows import facts_of
from nanpass.ir.functions import is_function
from nanpass.ir.ops import children, terminators
from nanpass.semantics.facts import Control


class Shared(Enum):
    MEMORY = "every buffer that may have another name"
    CALLS = "every call that does not name its function"


# An op stands for all that it reads.
SliceNode = SSAValue | Operation | Shared


class Slicer:
    def __init__(self, module: Operation) -> None:
        self._flow = Flow(module)
        self._ops, self._references = self._flow.ops, self._flow.references
        self._private: dict[SSAValue, bool] = {}

    def slice(self, roots: Iterable[Operation]) -> dict[SliceNode, list[SliceNode]]:
        """The roots and all that feeds them, each with what feeds it directly."""
        graph: dict[SliceNode, list[SliceNode]] = {}
        pending: list[SliceNode] = list(roots)
        while pending:
            node = pending.pop()
            if node not in graph:
                graph[node] = list(self._feeders(node))
                pending += graph[node]
        return graph

    def _feeders(self, node: SliceNode) -> Iterator[SliceNode]:
        if node is Shared.MEMORY:
            yield from (op for op in self._ops if not all(map(self._is_private, _buffers_written(op))))
        elif node is Shared.CALLS:
            yield from (op for op in self._ops if self._is_indirect_call(op))
            yield from (op for op in self._references.users if self._address_is_taken(op))
        elif isinstance(node, Operation):
            yield from node.operands
            yield from children(node) if facts_of(node).writes_outputs else terminators(node)
            yield from self._references.targets.get(node, ())
            if not is_function(node):
                # A global is fed by the ops that name it.
                yield from self._references.users.get(node, ())
            if self._is_indirect_call(node):
                yield Shared.CALLS
        elif isinstance(node, SSAValue):
            if is_buffer(node) and self._is_private(node):
                yield from (use.operation for use in node.uses if node in _buffers_written(use.operation))
            elif is_buffer(node):
                yield Shared.MEMORY
            if isinstance(node, OpResult):
                yield from self._result_feeders(node)
            elif isinstance(node, BlockArgument):
                yield from self._argument_feeders(node)

    def _result_feeders(self, result: OpResult) -> Iterator[SliceNode]:
        op = result.op
        if not self._flow.follows(op):
            yield op
            return
        yield from self._flow.sources(result)
        if facts_of(op).control is not None:
            yield from self._flow.steering(op)

    def _argument_feeders(self, argument: BlockArgument) -> Iterator[SliceNode]:
        block, op = argument.block, argument.block.parent_op()
        if op is None or block.parent is None:
            return
        sources = self._flow.sources(argument)
        if block is not block.parent.first_block:
            yield from sources
            yield from (value for use in block.uses for value in self._flow.steering(use.operation))
        elif is_function(op):
            yield from sources
            for user in self._references.users.get(op, ()):
                if self._references.callee(user) is not op:
                    yield from (user, Shared.CALLS)
        elif self._flow.follows(op):
            yield from sources or self._flow.steering(op)  # a loop's counter has no source
        else:
            yield op

    def _is_private(self, buffer: SSAValue) -> bool:
        """Whether the buffer is an allocation that is never viewed or passed on."""
        if buffer not in self._private:
            users = (use.operation for use in buffer.uses)
            self._private[buffer] = is_allocation(buffer) and not any(map(_passes_buffer_on, users))
        return self._private[buffer]

    def _is_indirect_call(self, op: Operation) -> bool:
        return facts_of(op).may_call_indirectly and op not in self._references.targets

    def _address_is_taken(self, symbol: Operation) -> bool:
        users = self._references.users[symbol]
        return is_function(symbol) and any(self._references.callee(user) is None for user in users)


def _passes_buffer_on(op: Operation) -> bool:
    if is_linalg(op) or facts_of(op).makes_no_alias:
        return False
    return not is_load_or_store(op) or sum(map(is_buffer, op.operands)) > 1  # it may store a pointer


def _buffers_written(op: Operation) -> list[SSAValue]:
    if is_linalg(op) or facts_of(op).overwrites is not None:
        return list(filter(is_buffer, destinations(op)))
    if facts_of(op).control in (Control.COUNTED_LOOP, Control.WHILE) or is_return(op):
        return []
    return list(filter(is_buffer, op.operands))
