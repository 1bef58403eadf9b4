"""The ops that make up a reduction, which a compiler may only vectorise with `reassoc`."""

from collections.abc import Iterator, Mapping, Sequence

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.analysis.accesses import stored_value
from nanpass.analysis.slicing import SliceNode
from nanpass.interpreter.rows import facts_of
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.functions import is_function
from nanpass.ir.ops import op_name


def accumulations(graph: Mapping[SliceNode, Sequence[SliceNode]]) -> set[Operation]:
    """In a slice: the reduction ops, and each chain from an accumulator to that accumulator's next value."""
    found = set()
    for node, feeders in graph.items():
        if isinstance(node, Operation) and facts_of(node).reduces:
            found.add(node)
        elif isinstance(node, Operation) and facts_of(node).loads:
            for chain in _chains(node.results[0]):
                if any(_stores_back(use.operation, node) for use in chain[-1].results[0].uses):
                    found.update(chain)
        elif isinstance(node, BlockArgument) and _may_accumulate(node):
            for chain in _chains(node):
                result = chain[-1].results[0]
                # Where the slice does not tell arguments apart, the argument's feeder is the region's op.
                returned = any(use.operation.next_op is None for use in result.uses)
                if result in feeders or (node.block.parent_op() in feeders and returned):
                    found.update(chain)
    return found


def _may_accumulate(argument: BlockArgument) -> bool:
    op = argument.block.parent_op()
    if op is None or (is_function(op) and argument.block is op.regions[0].first_block):
        return False
    iterators = decoded(op, "iterator_types", None)
    return iterators is None or "reduction" in map(enum_case, iterators)


def _chains(start: SSAValue) -> Iterator[list[Operation]]:
    """Runs of ops of one name, such as `(start + a) + b`, whose inner results have no other use."""
    for use in start.uses:
        chain = [use.operation]
        if len(use.operation.results) == 1:
            while (user := chain[-1].results[0].get_user_of_unique_use()) is not None:
                if op_name(user) != op_name(chain[0]) or len(user.results) != 1 or user is chain[0]:
                    break
                chain.append(user)
            yield chain


def _stores_back(store: Operation, load: Operation) -> bool:
    return stored_value(store) is not None and tuple(store.operands)[1:] == tuple(load.operands)
