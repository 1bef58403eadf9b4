"""One step back from a large or a tiny value: to the operand that accounts for most of its size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nanpass.causes.decisions import Blame, CauseKind, Continue, Decision, Symptom
from nanpass.causes.elements import Element, Number
from nanpass.causes.exact_values import chosen
from nanpass.causes.terms import Terms, is_sum
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import is_float
from nanpass.semantics.roles import Role

# Normalised values lie between these, and a layer's weights do not multiply them by more than the last.
_LEAST_ORDINARY, _MOST_ORDINARY, _ORDINARY_GAIN = 1e-2, 8, 4
_NUDGE = 1e-6
_LEAST_ITERATIONS = 3


def step_back(
    element: Element, terms: Terms | None, symptom: Symptom, *, is_origin: bool = False
) -> Decision:
    here = Blame(CauseKind.EXACT, element, symptom)
    assert element.node.primitive is not None
    if element.node.role is Role.SELECT or element.node.primitive.picks:
        return chosen(element, terms, symptom)
    if terms is not None:
        operand = _largest_term(element, terms, symptom)
    elif element.operands:
        operand = _weightiest(element, symptom)
    else:
        return here if symptom is Symptom.LARGE and _has_ordinary_operands(element) else None
    if operand is None or (operand.is_literal and not (is_origin and len(element.operands) == 1)):
        return here
    if element.node.role is Role.CONTRACT:  # one weight may be small, and yet all together too large
        return Continue(operand, symptom)
    if _is_ordinary(operand.computed) and not (is_origin and element.operands):
        return here
    return Continue(operand, Symptom.SMALL if abs(operand.computed) < 1 else Symptom.LARGE)


def _is_ordinary(value: Number) -> bool:
    return bool(_LEAST_ORDINARY <= abs(value) <= _MOST_ORDINARY)


def _has_ordinary_operands(element: Element) -> bool:
    arrays = (element.machine.cache.computed(each) for each in element.node.operands if is_float(each.dtype))
    return all(np.abs(widen(compact(array))).max(initial=0) <= _MOST_ORDINARY for array in arrays)


def _weightiest(element: Element, symptom: Symptom) -> Element | None:
    """In x^a × y^b, x accounts for a·log|x| of the result's log. A nudge finds the a of any function."""
    if element.node.role is Role.CAST:
        return element.operands[0]
    shares = {}
    for position, operand in enumerate(element.operands):
        value = operand.computed
        if operand.is_literal and _is_ordinary(value):  # such as an exponent
            continue
        power = np.log(abs(element.exactly_with(position, value * (1 + _NUDGE)) / element.unrounded)) / _NUDGE
        power = power if np.isfinite(power) and power else float(position == 0)
        shares[operand] = np.nan_to_num(power * np.log(abs(value)) * (1 if symptom is Symptom.LARGE else -1))
    return max(shares, key=shares.__getitem__, default=None)


def _largest_term(element: Element, terms: Terms, symptom: Symptom) -> Element | None:
    sizes = np.nan_to_num(np.abs(terms.computed))
    term = int(np.argmax(sizes) if is_sum(element) or symptom is Symptom.LARGE else np.argmin(sizes))
    factors = terms.factors(term)
    if symptom is Symptom.SMALL:
        smallest = min(factors, key=lambda factor: abs(factor.computed))
        is_difference = sizes[term] > _MOST_ORDINARY * abs(element.computed) and is_sum(element)
        return smallest if abs(smallest.computed) < _LEAST_ORDINARY and not is_difference else None
    if len(factors) == 1:
        return factors[0] if abs(factors[0].computed) > 1 else None
    excess = [abs(float(factor.computed)) / _MOST_ORDINARY for factor in factors]
    given = [at for at, factor in enumerate(factors) if factor.given is not None]
    if len(given) == 1:  # weights multiply what they are given by their norm, however small each one is
        excess[given[0]] = terms.norms(term)[given[0]] / _ORDINARY_GAIN
    return factors[excess.index(max(excess))] if max(excess) > 1 else None


def grows_in_loop(visits: Sequence[Element]) -> bool:
    """Whether an op's results, latest first, grow fast enough for its loop to account for their size."""
    visits = visits[-2 * _LEAST_ITERATIONS :]
    last, first = visits[0], visits[-1]
    steps = iteration(last) - iteration(first)
    if len(visits) <= _LEAST_ITERATIONS or steps <= 0 or abs(first.computed) >= abs(visits[1].computed):
        return False
    return bool(
        (abs(last.computed) - abs(first.computed)) / steps * iteration(last) >= abs(last.computed) / 2
    )


def iteration(element: Element) -> int:
    """Of the innermost loop."""
    return element.node.iterations[-1]


def steepest(elements: Sequence[Element]) -> int | None:
    """Of the elements on a way back, each from the next, the one that most exceeds the next."""
    rises = [
        float(abs(element.computed / before.computed)) if before.computed else 0.0
        for element, before in zip(elements, elements[1:])
    ]
    return rises.index(max(rises)) if rises else None


def with_greatest_leap(blame: Blame, elements: Sequence[Element]) -> Blame:
    """Where a value leaps matters more than where it first grew large. `elements` lead there."""
    at = None if blame.rounds or blame.element.given else steepest(elements)
    if (
        at is None
        or not abs(elements[at].computed / elements[at + 1].computed) > 2 * abs(blame.element.computed) > 2
    ):
        return blame
    return replace(blame, element=elements[at])
