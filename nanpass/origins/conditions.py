"""The comparisons that decided one element of a condition."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nanpass.origins.backward import reduced_axes
from nanpass.origins.history import Applied, Element, Trail, operands_at
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import BOOL
from nanpass.semantics.roles import Role

_MOST_STEPS = 32


class DecidingComparison(NamedTuple):
    step: Applied
    left: Element
    right: Element
    others: tuple["DecidingComparison", ...] = ()
    """The comparisons that an `and` or an `or` joins it with."""


def deciding(trail: Trail, condition: Element) -> list[DecidingComparison]:
    """Empty if any of them is not known: half a reason may mislead."""
    found: list[DecidingComparison] = []
    pending: list[tuple[Element, tuple[DecidingComparison, ...]]] = [(condition, ())]
    for _ in range(_MOST_STEPS):
        if not pending:
            return found
        element, others = pending.pop(0)
        element, step = trail.source(element)
        if step is None:
            break
        if _compares_numbers(step):
            left, right = operands_at(step, element)
            if (case := _numbered_case(trail, left)) is None:
                found.append(DecidingComparison(step, left, right, others))
            elif case.value:
                pending.append((case, ()))
            else:
                break
        elif reasons := _reasons(step, element):
            others = (
                tuple(_comparisons(trail, step, element)) if step.primitive.role is Role.LOGIC else others
            )
            pending += ((reason, others) for reason in reasons)
        else:
            break
    return []


def _compares_numbers(step: Applied) -> bool:
    return step.primitive.role is Role.COMPARE and len(step.operands) == 2 and step.operands[0].dtype != BOOL


def _numbered_case(trail: Trail, number: Element) -> Element | None:
    """The first true condition, if the number is its position: `jnp.select` and `piecewise` compare that."""
    number, step = trail.source(number)
    if step is None or step.primitive.role is not Role.REDUCE or not step.primitive.picks:
        return None
    cases = step.operands[0]
    if cases.dtype != BOOL or cases.ndim != number.array.ndim + 1:
        return None
    (axis,), position = reduced_axes(step.primitive, cases.ndim), int(number.value)
    is_position = 0 <= position < cases.shape[axis]
    return Element(cases, (*number.at[:axis], position, *number.at[axis:])) if is_position else None


def _reasons(step: Applied, element: Element) -> list[Element]:
    """The truth values that made this one what it is."""
    primitive = step.primitive
    if not step.operands or any(operand.dtype != BOOL for operand in step.operands):
        return []
    if primitive.role is Role.REDUCE and primitive.reach and primitive.function:
        if primitive.function.role is not Role.LOGIC:
            return []
        # Of an `all` or an `any`, one element that is as the result is. Numbers start at 1.
        array = step.operands[0]
        numbers = np.arange(1, array.size + 1).reshape(array.shape) * (array == element.value)
        number = int(Element.under(np.asarray(primitive.reach(0, numbers, step.operands)), element.at).value)
        return [Element.numbered(array, number - 1)] if number else []
    if not primitive.role.is_elementwise:
        return []
    operands = operands_at(step, element)
    if primitive.role is not Role.LOGIC:
        # A `not`, or a comparison with a fixed truth value.
        return operands[:1] if all(compact(other).size == 1 for other in step.operands[1:]) else []
    alike = [operand for operand in operands if operand.value == element.value]
    is_enough_alone = primitive.kernel(element.value, ~element.value) == element.value
    return alike[:1] if is_enough_alone else alike


def _comparisons(trail: Trail, logic: Applied, element: Element) -> Iterator[DecidingComparison]:
    for operand in operands_at(logic, element):
        operand, step = trail.source(operand)
        if step is not None and _compares_numbers(step):
            left, right = operands_at(step, operand)
            yield DecidingComparison(step, left, right)
