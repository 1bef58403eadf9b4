"""Words for the NaNs that have to do with a select."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.primitives import Words
from nanpass.ir.attributes import decoded
from nanpass.origins.conditions import DecidingComparison, deciding
from nanpass.origins.history import Element, Trail, operands_at
from nanpass.origins.kinds import EventKind
from nanpass.origins.marks import Event, Origin
from nanpass.origins.samples import Sample
from nanpass.report.numbers import number
from nanpass.scalars.conversion import widen
from nanpass.semantics.roles import Role

_MOST_COMPARISONS = 3


def picked_nan(origin: Origin, element: Sample) -> Words:
    """What happened where a select picks a NaN constant, as its condition tells it; and a hint."""
    trail = origin.conditions
    comparisons = deciding(trail, Element.under(origin.operands[0], element.at)) if trail else []
    if trail is None or not 0 < len(comparisons) <= _MOST_COMPARISONS:
        hint = "libraries mark an index out of range, a failed factorisation or a bad argument this way"
        return "a select picks a NaN constant", hint
    for comparison in comparisons:
        if words := _failed_routine(trail, comparison) or _out_of_range(trail, comparison):
            return words
    facts = " and ".join(map(_fact, comparisons))
    return f"a select picks NaN because {facts}", "libraries mark an argument outside their domain this way"


def _failed_routine(trail: Trail, comparison: DecidingComparison) -> Words | None:
    """The condition tests the status that a LAPACK routine gave."""
    from nanpass.interpreter.tables.stablehlo.lapack_statuses import meaning_of_status  # it loads the table

    status, step = trail.source(comparison.left)
    target = step and decoded(step.op, "call_target_name", None)
    return meaning_of_status(target) if target and status.value > 0 else None


def _out_of_range(trail: Trail, comparison: DecidingComparison) -> Words | None:
    """The condition holds one integer between two bounds."""
    index, both = comparison.left.value, comparison.others
    if index.dtype.kind not in "iu" or len(both) != 2 or any(each.left.value != index for each in both):
        return None
    if any(each.step.primitive.predicate in ("eq", "ne") for each in both):
        return None
    (least, lower), (greatest, upper) = sorted(
        ((int(each.right.value), each) for each in both), key=_bounds_order
    )
    least, greatest = least + _turns(lower, 1), greatest - _turns(upper, -1)
    if least <= int(index) <= greatest or least > greatest:
        return None
    hint = "check the indices against the size of the table; JAX fills in NaN for one that is out of range"
    if (given := _before_wrapping(trail, comparison.left, greatest + 1)) is not None:
        return f"index {given} is outside {-greatest - 1}..{greatest}", hint
    return f"index {int(index)} is outside {least}..{greatest}", hint


def _bounds_order(bound: tuple[int, DecidingComparison]) -> tuple[int, bool]:
    """Of two equal bounds, the upper is the one that the index must be less than: `le`, `slt`."""
    return bound[0], "l" in (bound[1].step.primitive.predicate or "").lower()


def _turns(comparison: DecidingComparison, inward: int) -> bool:
    """Whether the bound itself lies outside: the comparison says otherwise of it than of its neighbour."""
    bound, kernel = comparison.right.value, comparison.step.primitive.kernel
    return bool(kernel(bound, bound) != kernel(np.asarray(int(bound) + inward).astype(bound.dtype), bound))


def _before_wrapping(trail: Trail, index: Element, size: int) -> int | None:
    """A negative index counts from the end, so the size has been added to it."""
    index, step = trail.source(index)
    if step is not None and step.primitive.role is Role.CAST:
        index, step = trail.source(operands_at(step, index)[0])
    if step is None or step.primitive.role is not Role.SELECT:
        return None
    given = min(int(operand.value) for operand in operands_at(step, index)[1:])
    return given if given < 0 and given + size == int(index.value) else None


def _fact(comparison: DecidingComparison) -> str:
    left, right = comparison.left.value, comparison.right.value
    if left == right:
        return f"a tested value is {number(left)}"
    sign = "≠"
    if left.dtype.kind != "c":
        sign = "<" if widen(left) < widen(right) else ">" if widen(left) > widen(right) else sign
    return f"{number(left)} {sign} {number(right)}"


def unused_branch_hint(chain: Sequence[Event]) -> str | None:
    """For an element that spoilt the gradient of a branch that a `where` did not take."""
    if all(event.kind is not EventKind.UNSELECTED for event in chain):
        return None
    return "a `where` does not shield the gradient of its unused branch; make that branch's input safe too"
