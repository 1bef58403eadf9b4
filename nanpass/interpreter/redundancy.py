"""Which checks can never fail, so that running or compiling them is wasted."""

from collections.abc import Iterable

from xdsl.dialects.builtin import MemRefType, UnrankedMemRefType
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.dialects.checks import CheckOp, Placement, holds_floats
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.ops import entry_block, loop_nest_body
from nanpass.ir.shortcuts import operands_of


def masked_op(op: Operation) -> Operation:
    """The op that a `vector.mask` holds, and whose results it gives. Any other op stands for itself."""
    block = entry_block(op) if facts_of(op).masks_its_op else None
    return (
        op if block is None or block.first_op is None or block.first_op is block.last_op else block.first_op
    )


def never_fails(check: CheckOp) -> bool:
    """Whether the check asks what is new after an op that only hands on what it reads."""
    value, *reads = operands_of(check)
    if not reads or not isinstance(value, OpResult) or not only_hands_on(value.op, reads):
        return False
    # A memref is checked after an op that writes it, not after the one that made it.
    return check.placement is Placement.OP and not isinstance(value.type, MemRefType | UnrankedMemRefType)


def only_hands_on(op: Operation, reads: Iterable[SSAValue]) -> bool:
    """Whether each bad element of the op's results is one that these values hold."""
    op, known = masked_op(op), set(reads)
    if not op.regions:
        return _hands_on(op, known)
    if (block := loop_nest_body(op)) is None:
        return False
    known.update([argument for argument, operand in zip(block.args, op.operands) if operand in known])
    for inner in block.ops:
        if inner.next_op is None:
            return _reads_only(inner, known)
        if _hands_on(inner, known):
            known.update(inner.results)
    return False


def _hands_on(op: Operation, known: set[SSAValue]) -> bool:
    return not op.regions and role_of(op).only_passes_bad and _reads_only(op, known)


def _reads_only(op: Operation, known: set[SSAValue]) -> bool:
    return all(operand in known for operand in op.operands if holds_floats(operand.type))
