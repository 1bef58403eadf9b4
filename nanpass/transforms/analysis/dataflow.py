"""What feeds a value: through regions, branches, calls and memory. It errs towards too much."""

from collections.abc import Iterable, Iterator
from enum import Enum

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from nanpass.ir.ops import children, op_name
from nanpass.transforms.analysis.accesses import is_allocation, is_buffer, linalg_outputs, operands_read
from nanpass.transforms.analysis.structure import (
    References,
    entry_block,
    is_function,
    terminators,
    walk,
)

_LOOPS = ("scf.for", "affine.for")
_BRANCHES = ("scf.if", "scf.index_switch", "scf.execute_region", "affine.if")
_INDIRECT_CALLS = ("func.call_indirect", "llvm.call")


class Shared(Enum):
    MEMORY = "every buffer that may have another name"
    CALLS = "every call that does not name its function"


# An op stands for all that it reads.
Node = SSAValue | Operation | Shared


class Dataflow:
    def __init__(self, module: Operation) -> None:
        self._ops = list(walk(module))
        self._references = References(self._ops)
        self._private: dict[SSAValue, bool] = {}

    def slice(self, roots: Iterable[Operation]) -> dict[Node, list[Node]]:
        """The roots and all that feeds them, each with what feeds it directly."""
        graph: dict[Node, list[Node]] = {}
        pending: list[Node] = list(roots)
        while pending:
            node = pending.pop()
            if node not in graph:
                graph[node] = list(self._feeders(node))
                pending += graph[node]
        return graph

    def _feeders(self, node: Node) -> Iterator[Node]:
        if node is Shared.MEMORY:
            yield from (op for op in self._ops if not all(map(self._is_private, _buffers_written(op))))
        elif node is Shared.CALLS:
            yield from (op for op in self._ops if self._is_indirect_call(op))
            yield from (op for op in self._references.users if self._address_is_taken(op))
        elif isinstance(node, Operation):
            yield from node.operands
            yield from children(node) if op_name(node) == "scf.forall.in_parallel" else terminators(node)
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

    def _result_feeders(self, result: OpResult) -> Iterator[Node]:
        op, name = result.op, op_name(result.op)
        from_end = result.index - len(op.results)
        if (callee := self._references.callee(op)) is not None:
            yield from _yielded(callee, from_end)
        elif name in _LOOPS:
            yield from (*op.operands[: -len(op.results)], op.operands[from_end], *_yielded(op, from_end))
        elif name in _BRANCHES:
            yield from (*op.operands, *_yielded(op, from_end))
        elif name == "scf.while":
            condition = next(terminators(op))
            yield from (condition.operands[0], condition.operands[from_end])
        elif _is_linalg_nest(op) and len(op.results) == len(linalg_outputs(op)):
            yield from _yielded(op, from_end)
            if op.operands[from_end] in operands_read(op):
                yield op.operands[from_end]
        else:
            yield op

    def _argument_feeders(self, argument: BlockArgument) -> Iterator[Node]:
        block = argument.block
        op, from_end = block.parent_op(), argument.index - len(block.args)
        if op is None or block.parent is None:
            return
        name = op_name(op)
        if block is not block.parent.first_block:
            yield from _branch_feeders(block, from_end)
        elif is_function(op):
            for user in self._references.users.get(op, ()):
                if self._references.callee(user) is op and argument.index < len(user.operands):
                    yield user.operands[argument.index]
                else:
                    yield from (user, Shared.CALLS)
        elif name in _LOOPS and argument.index:
            yield from (op.operands[from_end], *_yielded(op, from_end))
        elif name in _LOOPS:
            yield from op.operands[: len(op.operands) - len(op.results)]
        elif name == "scf.while":
            condition, repeat = terminators(op)
            sources = (op, repeat) if block is entry_block(op) else (condition,)
            yield from (source.operands[from_end] for source in sources)
        elif _is_linalg_nest(op):
            yield op.operands[from_end]
            if -from_end <= len(linalg_outputs(op)):
                yield from _yielded(op, from_end)
        else:
            yield op

    def _is_private(self, buffer: SSAValue) -> bool:
        """Whether the buffer is an allocation that is never viewed or passed on."""
        if buffer not in self._private:
            users = (use.operation for use in buffer.uses)
            self._private[buffer] = is_allocation(buffer) and not any(map(_passes_buffer_on, users))
        return self._private[buffer]

    def _is_indirect_call(self, op: Operation) -> bool:
        return op_name(op) in _INDIRECT_CALLS and op not in self._references.targets

    def _address_is_taken(self, symbol: Operation) -> bool:
        users = self._references.users[symbol]
        return is_function(symbol) and any(self._references.callee(user) is None for user in users)


def _passes_buffer_on(op: Operation) -> bool:
    name = op_name(op)
    if name.startswith("linalg.") or name in ("memref.copy", "memref.dealloc", "memref.dim"):
        return False
    stores_buffer = sum(map(is_buffer, op.operands)) > 1
    return not name.endswith((".load", ".store", "transfer_read", "transfer_write")) or stores_buffer


def _buffers_written(op: Operation) -> list[SSAValue]:
    name = op_name(op)
    if name.startswith("linalg."):
        return list(filter(is_buffer, linalg_outputs(op)))
    if name == "memref.copy":
        return [op.operands[1]]
    if name in (*_LOOPS, "scf.while") or name.endswith((".return", ".yield")):
        return []
    return list(filter(is_buffer, op.operands))


def _is_linalg_nest(op: Operation) -> bool:
    block = entry_block(op)
    return op_name(op).startswith("linalg.") and block is not None and len(block.args) == len(op.operands)


def _yielded(op: Operation, from_end: int) -> Iterator[SSAValue]:
    return (last.operands[from_end] for last in terminators(op) if len(last.operands) >= -from_end)


def _branch_feeders(block: Block, from_end: int) -> Iterator[Node]:
    for use in block.uses:
        branch = use.operation
        if op_name(branch) in ("cf.br", "llvm.br"):
            yield branch.operands[from_end]
        else:
            yield from branch.operands
