"""Float comparisons, selects and constants in one form, whichever dialect spells them."""

from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.bad_constants import constant_array
from nanpass.interpreter.rows import facts_of, function_of
from nanpass.ir.attributes import attribute
from nanpass.semantics.classification import IS_FINITE, IS_NAN


class FloatComparison(NamedTuple):
    predicate: str
    lhs: SSAValue
    rhs: SSAValue


def producer(value: SSAValue) -> Operation | None:
    return value.op if isinstance(value, OpResult) else None


def is_select(op: Operation) -> bool:
    """Its operands are the condition, the value if true and the value if false."""
    return facts_of(op).selects


def comparison(op: Operation) -> FloatComparison | None:
    if function_of(op) is IS_NAN:
        return FloatComparison("uno", op.operands[0], op.operands[0])
    predicate_of = facts_of(op).predicate
    predicate = predicate_of(op) if predicate_of else None
    return None if predicate is None else FloatComparison(predicate, *op.operands)


def outcome_on_nan(condition: SSAValue, value: SSAValue) -> bool | None:
    """What the condition gives where `value` is NaN, if it is a test of that value."""
    op = producer(condition)
    if op is None:
        return None
    if function_of(op) is IS_FINITE:
        return False if op.operands[0] is value else None
    found = comparison(op)
    if found is None or value not in (found.lhs, found.rhs):
        return None
    return found.predicate[0] in "ut"


def constant_number(value: SSAValue) -> float | None:
    """The one float that every element of the value is known to be."""
    op = producer(value)
    while op and (facts_of(op).splats or (facts_of(op).clamps and op.operands[0] is op.operands[2])):
        op = producer(op.operands[0])
    if op is None or (key := facts_of(op).constant) is None:
        return None
    array = constant_array(attribute(op, key))
    if array is None or not array.size or array.dtype.kind == "c":
        return None
    first = array.flat[0]
    return float(first) if array.size == 1 or (array == first).all() else None
