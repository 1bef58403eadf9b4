"""Whether an integer is only data, so that any number of its type will do."""

from collections.abc import Sequence
from enum import Enum, auto

from xdsl.dialects.builtin import IndexType, ShapedType
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.accesses import is_memref, linalg_outputs
from nanpass.analysis.flow import Flow
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.rows import facts_of, function_of, role_of
from nanpass.ir.functions import is_function
from nanpass.ir.ops import loop_nest_body
from nanpass.ir.types import element_type, shape_of
from nanpass.semantics.arithmetic import DIVIDE, REMAINDER
from nanpass.semantics.bits import XOR
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


class Use(Enum):
    DATA = auto()
    CONVERTED = auto()
    """It becomes a float, which may have a domain to keep to."""
    DIVISOR = auto()
    """It goes into a divisor, and perhaps into a float too."""
    STEERING = auto()
    """It may become an index, a size, a bound or the amount of a shift."""


def use_of(argument: SSAValue, flow: Flow) -> Use:
    found, pending, seen = Use.DATA, [argument], {argument}
    while pending:
        if isinstance(element_type((value := pending.pop()).type), IndexType):
            return Use.STEERING
        if holds_floats(value.type):
            found = Use.CONVERTED if found is Use.DATA else found
            continue
        later = _viewed(value)
        for use in value.uses:
            if use.index == 1 and _divides(use.operation):
                found, later = Use.DIVISOR, [*later, *use.operation.results]
            elif (reached := _reached(use.operation, use.index, flow)) is not None:
                later += reached
            else:
                return Use.STEERING
        pending += (it for it in dict.fromkeys(later) if it not in seen)
        seen.update(later)
    return found


def _divides(op: Operation) -> bool:
    return function_of(op) in (DIVIDE, REMAINDER)


def _viewed(value: SSAValue) -> list[SSAValue]:
    """What is stored through a view is in its source too."""
    sources = value.op.operands[:1] if isinstance(value, OpResult) and is_memref(value) else ()
    return list(filter(is_memref, sources))


def _reached(op: Operation, position: int, flow: Flow) -> Sequence[SSAValue] | None:
    """What the operand's elements go into. None if they may steer the op."""
    role, facts, operand, owner = role_of(op), facts_of(op), op.operands[position], op.parent_op()
    if role is Role.CONTROL and op.next_op is None and not op.successors and owner is not None:
        if is_function(owner) or role_of(owner).mixes_elements:
            return [*flow.targets(op, position), *owner.results]
        written = filter(is_memref, linalg_outputs(owner) if loop_nest_body(owner) else ())
        return [*flow.targets(op, position), *written] or None
    if flow.follows(op):
        is_condition = facts.control is Control.BRANCHES and position == 0
        return flow.targets(op, position) or (op.results if is_condition else None)
    if role is Role.EFFECT or (role is Role.SHAPE and position == 0 and _gives_a_size(op)):
        return ()
    if role is Role.MEMORY:
        is_data = is_memref(operand) or (position == 0 and (facts.stores or facts.transfers))
        return [*op.results, *filter(is_memref, op.operands)] if is_data else None
    if role.is_elementwise:
        has_domain = position > 0 and role is Role.ARITHMETIC and function_of(op) is not XOR
        return None if has_domain else op.results
    if role.mixes_elements and role is not Role.OPAQUE:
        return op.results
    return op.results if role is Role.MOVE and position == 0 else None  # the others may be positions


def _gives_a_size(op: Operation) -> bool:
    return isinstance(op.operands[0].type, ShapedType) and not shape_of(op.results[0].type)
