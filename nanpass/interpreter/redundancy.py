"""Which checks can never fail, so that running or compiling them is wasted."""

from xdsl.dialects.builtin import MemRefType, UnrankedMemRefType
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.dialects.checks import CheckOp, Site, holds_floats
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.tables import role_of
from nanpass.ir.ops import op_name

# Each bad element of the result is one of an operand's.
PASSING_ROLES = frozenset({Role.MOVE, Role.EXACT, Role.PICK, Role.SELECT, Role.PART, Role.MEMORY})


def never_fails(check: CheckOp) -> bool:
    """Whether the check asks what is new after an op that only hands on what it reads."""
    value, *reads = check.operands
    if not reads or check.site is not Site.OP or not isinstance(value, OpResult):
        return False
    if isinstance(value.type, MemRefType | UnrankedMemRefType):
        return False  # it is checked after an op that writes it, not after the one that made it
    op, known = value.op, set(reads)
    if not op.regions:
        return _hands_on(op, known)
    block = op.regions[0].first_block
    if not op_name(op).startswith("linalg.") or block is None or len(block.args) != len(op.operands):
        return False
    known.update([argument for argument, operand in zip(block.args, op.operands) if operand in known])
    for inner in block.ops:
        if inner.next_op is None:
            return _reads_only(inner, known)
        if _hands_on(inner, known):
            known.update(inner.results)
    return False


def _hands_on(op: Operation, known: set[SSAValue]) -> bool:
    return not op.regions and role_of(op_name(op)) in PASSING_ROLES and _reads_only(op, known)


def _reads_only(op: Operation, known: set[SSAValue]) -> bool:
    return all(operand in known for operand in op.operands if holds_floats(operand.type))
