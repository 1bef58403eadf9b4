"""Whether a value may be used at an op."""

from functools import cache

from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.irdl.dominance import DominanceInfo

from nanpass.ir.ops import enclosing, walk


class Dominance:
    """Answers for the ops that the module holds now, in constant time within a block."""

    def __init__(self, module: Operation) -> None:
        self._positions = {op: position for position, op in enumerate(walk(module))}
        self._of_blocks = cache(DominanceInfo)

    def position(self, op: Operation) -> int:
        return self._positions[op]

    def precedes(self, value: SSAValue, op: Operation) -> bool:
        """Whether the value has been computed whenever the op is about to run."""
        block = value.op.parent if isinstance(value, OpResult) else value.owner
        assert isinstance(block, Block) and block.parent is not None
        holder = op if op.parent_region() is block.parent else None
        holder = holder or enclosing(op, lambda outer: outer.parent_region() is block.parent)
        if holder is None or holder.parent is None:
            return False
        if holder.parent is not block:
            return self._of_blocks(block.parent).dominates(block, holder.parent)
        return not isinstance(value, OpResult) or self._positions[value.op] < self._positions[holder]
