"""What a select has to do with a NaN: why it picked one, or that it failed to shield a gradient."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nanpass.causes.calls import call_words, is_same_call
from nanpass.causes.elements import Element
from nanpass.ir.attributes import decoded
from nanpass.origins.backward import before_broadcast, reduced_axes, unravelled
from nanpass.origins.sites import Site
from nanpass.report.numbers import number
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.semantics.roles import Role

_MOST_STEPS, _MOST_COMPARISONS = 32, 3


def zeroing_select(gradient: Element) -> Site | None:
    """The user's select that made this gradient 0, because the forward pass had not taken its branch."""
    pending, found = [gradient], None
    for _ in range(_MOST_STEPS):
        if not (
            pending := [element for element in pending if element.stored == 0 and element.node.dtype != BOOL]
        ):
            break
        element = pending.pop().source
        if not (operands := element.elementwise_operands()) or not element.site.is_backward:
            continue
        if element.node.role is Role.SELECT:
            operands = [operands[1 if operands[0].stored else 2]]
            if operands[0].is_splat:  # but a scalar may itself be what an earlier select gave
                found, pending = found if is_librarys(element) else element.site, []
        pending += operands
    return found


def is_librarys(select: Element) -> bool:
    """Whether a function makes the choice by a test of its own, as a ReLU or a norm does."""
    site, condition = select.site, select.elementwise_operands()[0].source
    while len(operands := condition.elementwise_operands()) == 1 and operands[0].node.dtype == BOOL:
        condition = operands[0].source
    is_test = bool(condition.node.operands) and is_same_call(condition.site, site)
    return is_test or (bool(site.calls) and site.within is not None and site.is_backward)


class _Comparison(NamedTuple):
    result: Element
    left: Element
    right: Element
    others: tuple["_Comparison", ...] = ()
    """The comparisons that an `and` or an `or` joins it with."""

    @property
    def predicate(self) -> str:
        assert self.result.node.primitive is not None
        return (self.result.node.primitive.predicate or "").lower()


def why_picked(select: Element) -> Diagnosis | None:
    """What happened where a select picks a NaN or an inf constant, as its condition tells it."""
    comparisons = _deciding(select.elementwise_operands()[0])
    if not 0 < len(comparisons) <= _MOST_COMPARISONS:
        return None
    for comparison in comparisons:
        if diagnosis := _failed_routine(comparison) or _out_of_range(comparison):
            return diagnosis
    value = "+inf" if select.computed == np.inf else number(select.stored)
    facts = " and ".join(map(_fact, comparisons))
    if not is_librarys(select):
        return Diagnosis(f"a select picks {value} because {facts}")
    return Diagnosis(f"{call_words(select.site)} gives {value} because {facts}")


def compared(select: Element) -> list[Element]:
    """The values whose tests decided a select."""
    return [comparison.left.source for comparison in _deciding(select.elementwise_operands()[0])]


# The comparisons that decided a condition


def _deciding(condition: Element) -> list[_Comparison]:
    """Empty if any of them is not known: half a reason may mislead."""
    found: list[_Comparison] = []
    pending: list[tuple[Element, tuple[_Comparison, ...]]] = [(condition, ())]
    for _ in range(_MOST_STEPS):
        if not pending:
            return found
        element, others = pending.pop(0)
        if _compares_numbers(element := element.source):
            left, right = element.elementwise_operands()
            if (case := _numbered_case(left.source)) is None:
                found.append(_Comparison(element, left, right, others))
            elif case.stored:
                pending.append((case, ()))
            else:
                break
        elif reasons := _reasons(element):
            others = tuple(_comparisons(element)) if element.node.role is Role.LOGIC else others
            pending += ((reason, others) for reason in reasons)
        else:
            break
    return []


def _compares_numbers(element: Element) -> bool:
    operands = element.node.operands
    return element.node.role is Role.COMPARE and len(operands) == 2 and operands[0].dtype != BOOL


def _numbered_case(number: Element) -> Element | None:
    """The first true condition, if the number is its position: `jnp.select` and `piecewise` compare that."""
    node, primitive = number.node, number.node.primitive
    if primitive is None or node.role is not Role.REDUCE or not primitive.picks or not node.operands:
        return None
    cases = node.operands[0]
    if cases.dtype != BOOL or len(cases.shape) != len(node.shape) + 1:
        return None
    (axis,), position = reduced_axes(primitive, len(cases.shape)), int(number.stored)
    is_position = 0 <= position < cases.shape[axis]
    return number.of(cases, (*number.at[:axis], position, *number.at[axis:])) if is_position else None


def _reasons(element: Element) -> list[Element]:
    """The truth values that made this one what it is."""
    node, primitive = element.node, element.node.primitive
    if primitive is None or not node.operands or any(each.dtype != BOOL for each in node.operands):
        return []
    if node.role is Role.REDUCE and primitive.reach and primitive.function:
        if primitive.function.role is not Role.LOGIC:
            return []
        # Of an `all` or an `any`, one element that is as the result is. Numbers start at 1.
        arrays = list(map(element.machine.cache.computed, node.operands))
        numbers = np.arange(1, arrays[0].size + 1).reshape(arrays[0].shape) * (arrays[0] == element.stored)
        reached = np.asarray(primitive.reach(0, numbers, arrays))
        number = int(reached[before_broadcast(reached.shape, element.at)])
        return [element.of(node.operands[0], unravelled(number - 1, numbers.shape))] if number else []
    operands = element.elementwise_operands()
    if node.role is not Role.LOGIC:
        # A `not`, or a comparison with a fixed truth value.
        return operands[:1] if all(other.is_splat for other in operands[1:]) else []
    alike = [operand for operand in operands if operand.stored == element.stored]
    is_enough_alone = primitive.kernel(element.stored, ~element.stored) == element.stored
    return alike[:1] if is_enough_alone else alike


def _comparisons(logic: Element) -> Iterator[_Comparison]:
    for element in (operand.source for operand in logic.elementwise_operands()):
        if _compares_numbers(element):
            left, right = element.elementwise_operands()
            yield _Comparison(element, left, right)


# Those comparisons in words


def _failed_routine(comparison: _Comparison) -> Diagnosis | None:
    """The condition tests the status that a LAPACK routine gave."""
    from nanpass.interpreter.tables.stablehlo.lapack import meaning_of_status  # it loads the table

    status = comparison.left.source
    if status.node.place is None or status.node.dtype.kind not in "iu" or status.stored <= 0:
        return None
    target = decoded(status.node.place.step.op, "call_target_name", None)
    return meaning_of_status(target) if target else None


def _out_of_range(comparison: _Comparison) -> Diagnosis | None:
    """The condition holds one integer between two bounds."""
    index, both = comparison.left.stored, comparison.others
    if index.dtype.kind not in "iu" or len(both) != 2 or any(each.left.stored != index for each in both):
        return None
    if any(each.predicate in ("eq", "ne") for each in both):
        return None
    # Of two equal bounds, the upper is the one that the index must be less than: `le`, `slt`.
    lower, upper = sorted(both, key=lambda each: (int(each.right.stored), "l" in each.predicate))
    least, greatest = int(lower.right.stored) + _turns(lower, 1), int(upper.right.stored) - _turns(upper, -1)
    if least <= int(index) <= greatest or least > greatest:
        return None
    if (given := _before_wrapping(comparison.left.source, greatest + 1)) is not None:
        return Diagnosis(f"index {given} is outside {-greatest - 1}..{greatest}", Problem.INDEX)
    return Diagnosis(f"index {int(index)} is outside {least}..{greatest}", Problem.INDEX)


def _turns(comparison: _Comparison, inward: int) -> bool:
    """Whether the bound itself lies outside: the comparison says otherwise of it than of its neighbour."""
    assert comparison.result.node.primitive is not None
    bound, kernel = comparison.right.stored, comparison.result.node.primitive.kernel
    return bool(kernel(bound, bound) != kernel(np.asarray(int(bound) + inward).astype(bound.dtype), bound))


def _before_wrapping(index: Element, size: int) -> int | None:
    """A negative index counts from the end, so the size has been added to it."""
    if index.node.role is Role.CAST and index.operands:
        index = index.operands[0].source
    if index.node.role is not Role.SELECT or not index.operands or index.node.dtype.kind not in "iu":
        return None
    given = min(int(operand.stored) for operand in index.operands[1:])
    return given if given < 0 and given + size == int(index.stored) else None


def _fact(comparison: _Comparison) -> str:
    left, right = comparison.left.stored, comparison.right.stored
    if left == right:
        return f"a tested value is {number(left)}"
    sign = "≠"
    if left.dtype.kind != "c":
        sign = "<" if widen(left) < widen(right) else ">" if widen(left) > widen(right) else sign
    return f"{number(left)} {sign} {number(right)}"
