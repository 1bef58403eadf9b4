"""Which checks can never fail, so that running or compiling them is wasted."""

from xdsl.ir import OpResult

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
    op = value.op
    if op.regions or role_of(op_name(op)) not in PASSING_ROLES:
        return False
    known = set(reads)
    return all(operand in known for operand in op.operands if holds_floats(operand.type))
