"""Which values are expected to hold an intended inf, such as the -inf of an attention mask.

This is a guess, and either mistake is safe: one left out causes a needless replay, and one too many gets
costlier checks.
"""

from collections.abc import Iterable, Sequence

from xdsl.ir import Operation, SSAValue

from nanpass.analysis.bad_constants import BadConstants
from nanpass.analysis.flow import Flow
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import is_function
from nanpass.ir.ops import op_name
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import is_float
from nanpass.scalars.scan import Bad
from nanpass.semantics.roles import Role
from nanpass.transforms.compiled.proper_uses import reduces_one_element


def values_with_intended_inf(
    flow: Flow, constants: BadConstants, arguments: Iterable[SSAValue], *, pessimistic: bool
) -> set[SSAValue]:
    """Starts from infinite constants and `arguments`. Unless `pessimistic`, a sum or an `exp` ends it."""
    found: set[SSAValue] = set()
    pending = list(arguments)
    for op in flow.ops:
        if role_of(op) is Role.CONSTANT and Bad.INF in constants.kinds(op):
            pending += op.results
    while pending:
        value = pending.pop()
        dtype = optional_dtype(value.type)
        if value not in found and dtype is not None and is_float(dtype):
            found.add(value)
            for use in value.uses:
                op, copies = use.operation, flow.targets(use.operation, use.index)
                # The start value of a reduction, such as a maximum's -inf, seldom survives it.
                pending += (x for x in copies if x.owner is not op or role_of(op) is Role.CONTROL)
                pending += _results_reached(op, use.index, found, pessimistic)
    return found


def _results_reached(
    op: Operation, position: int, found: set[SSAValue], pessimistic: bool
) -> Sequence[SSAValue]:
    """The results that an inf in one operand of `op` reaches, besides those that it is copied to."""
    role, parent = role_of(op), op.parent_op()
    if role is Role.CONTROL:
        # A scalar body gives its results through its terminator.
        if parent is None or op.next_op is not None or is_function(parent):
            return ()
        owner = role_of(parent)
        gives = owner is Role.STRUCTURED or (pessimistic and owner is not Role.CONTROL)
        return parent.results[position : position + 1] if gives else ()
    if pessimistic or (position == 0 and reduces_one_element(op)):
        reaches = True
    elif role is Role.PICK:
        reaches = found.issuperset(op.operands)
    elif role is Role.ARITHMETIC:
        reaches = position == 0 and len(op.operands) > 1  # masked scores over a temperature
    else:
        reaches = role.usually_keeps_inf and not (op.regions and op_name(op).startswith("linalg."))
    return op.results if reaches else ()
