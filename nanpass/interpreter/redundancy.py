"""Which checks can never fail, so that running or compiling them is wasted."""

from xdsl.dialects.builtin import MemRefType, UnrankedMemRefType
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.dialects.checks import CheckOp, Placement, holds_floats
from nanpass.interpreter.tables import role_of
from nanpass.ir.ops import loop_nest_body


def never_fails(check: CheckOp) -> bool:
    """Whether the check asks what is new after an op that only hands on what it reads."""
    value, *reads = check.operands
    if not reads or check.placement is not Placement.OP or not isinstance(value, OpResult):
        return False
    if isinstance(value.type, MemRefType | UnrankedMemRefType):
        return False  # it is checked after an op that writes it, not after the one that made it
    op, known = value.op, set(reads)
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
