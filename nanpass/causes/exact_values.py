"""One step back from a true 0, negative, inf or other number: to the operand that was the same already."""

import numpy as np

from nanpass.causes.decisions import Blame, CauseKind, Continue, Decision, Symptom, is_inaccurate
from nanpass.causes.elements import Element
from nanpass.causes.local_losses import lost_addend
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.scalars.elements import BOOL, FLOATS, can_be_bad
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import EXP, EXP2

_NOISE_IN_ULPS, _MOST_NOISE = 64, 1e-2
_NOISY = 0.1


def step_back(element: Element, terms: Terms | None, symptom: Symptom) -> Decision:
    here = Blame(CauseKind.EXACT, element, symptom)
    assert element.node.primitive is not None
    if element.node.role is Role.SELECT or element.node.primitive.picks:
        return chosen(element, terms, symptom)
    if element.node.dtype == BOOL:
        return _truth(element, terms, here)
    if terms is not None and is_sum(element):
        return _sum(element, terms, here)
    if terms is not None:  # a product
        factors = np.flatnonzero(_has(terms.computed, symptom, element))
        return _continue_at(terms.factors(factors[0])[0], here) if len(factors) else here
    if not element.operands:
        return None if any(can_be_bad(each.dtype) for each in element.node.operands) else here
    alike = [at for at, each in enumerate(element.operands) if _passes_on(element, at, symptom)]
    alike.sort(key=lambda at: (*_rank(element.operands[at], symptom), -at if symptom is Symptom.EDGE else at))
    if alike:
        return _continue_at(element.operands[alike[0]], here)
    if symptom is Symptom.ZERO and element.computes(EXP, EXP2) and np.isinf(element.operands[0].computed):
        return Continue(element.operands[0], Symptom.INFINITE)  # a mask
    is_log_of_one = symptom is Symptom.ZERO and [each.computed for each in element.operands] == [1]
    return Continue(element.operands[0], Symptom.EDGE, here) if is_log_of_one else here


def chosen(element: Element, terms: Terms | None, symptom: Symptom) -> Decision:
    """Of a select, a maximum and their like."""
    here = Blame(CauseKind.EXACT, element, symptom)
    if element.node.role is Role.SELECT and element.operands:
        condition, *branches = element.operands
        taken = branches[0 if condition.computed else 1]
        return Continue(condition, Symptom.CONDITION, here) if taken.is_literal else Continue(taken, symptom)
    if terms is not None:
        equal = np.flatnonzero(terms.computed == element.computed)
        return _continue_at(terms.factors(equal[0])[0], here) if len(equal) else None
    picked = sorted(
        (x for x in element.operands if x.computed == element.computed), key=lambda x: _rank(x, symptom)
    )
    return _continue_at(picked[0], here) if picked else here if element.operands else None


def _continue_at(operand: Element, here: Blame) -> Decision:
    """The value first appears where a literal brings it in, or where an operand has it only by its error."""
    is_first = any(_rank(operand, here.symptom)) and here.element.node.role is not Role.CAST
    return here if is_first else Continue(operand, here.symptom)


def _rank(operand: Element, symptom: Symptom) -> tuple[bool, bool]:
    """Lowest for the operand that is best to follow."""
    return symptom in (Symptom.ZERO, Symptom.NEGATIVE) and is_inaccurate(operand, symptom), operand.is_literal


def _has(values: np.ndarray, symptom: Symptom, result: Element) -> np.ndarray:
    if symptom is Symptom.INFINITE:
        return np.asarray(np.isinf(values))
    return np.asarray(values < 0 if symptom is Symptom.NEGATIVE else np.abs(values) == abs(result.computed))


def _passes_on(element: Element, position: int, symptom: Symptom) -> bool:
    """Whether the operand has the result's symptom, and the result would not have it otherwise."""
    value = element.operands[position].computed
    if not _has(np.asarray(value), symptom, element):
        return False
    return symptom is not Symptom.NEGATIVE or not element.exactly_with(position, -value) < 0


def _truth(element: Element, terms: Terms | None, here: Blame) -> Decision:
    """Logic leads on to a mask or a comparison, and a comparison with a literal to an argument."""
    if terms is not None:
        equal = np.flatnonzero(terms.computed == element.computed)
        return Continue(terms.factors(equal[0])[0], here.symptom) if len(equal) else here
    variables = [each for each in element.operands if not each.is_literal]
    if all(each.node.dtype == BOOL for each in variables):
        alike = [each for each in variables if each.computed == element.computed] or variables
        return Continue(alike[0], Symptom.CONDITION, here) if alike else here
    return Continue(variables[0], Symptom.COMPARED, here) if len(variables) == 1 else here


def _sum(element: Element, terms: Terms, here: Blame) -> Decision:
    computed, symptom = terms.computed, here.symptom
    if symptom is Symptom.INFINITE:
        factors = terms.factors(int(np.argmax(np.isinf(computed))))
        return next((_continue_at(each, here) for each in factors if np.isinf(each.computed)), None)
    if symptom is Symptom.ZERO and not computed.any():
        return _zero_terms(terms, here)
    if symptom is Symptom.EDGE and (absorbed := lost_addend(element, terms)) is not None:
        return absorbed
    if (total := absorbing_side(element)) is not None:
        return Continue(total, Symptom.ABSORBED)
    if _is_noise(element, terms):
        is_seen = element.computed != 0 and element.error > _NOISY
        return Blame(CauseKind.CANCELLATION, element, Symptom.INACCURATE) if is_seen else None
    if symptom is Symptom.NEGATIVE and element.node.role is not Role.CONTRACT:
        least = int(np.argmin(computed))
        term = min(terms.factors(least), key=lambda factor: float(factor.computed))
        is_to_blame = not np.any(np.delete(computed, least) > -computed[least]) and term.computed < 0
        return _continue_at(term, here) if is_to_blame else here
    if symptom is Symptom.OUTSIDE:
        alike = [each for each in element.operands if abs(each.computed) == abs(element.computed)]
        return _continue_at(alike[0], here) if alike else here
    # `1 - p` is only a step if p was rounded to 1, by so little that its shadow is 1 too.
    variables = [each for each in element.operands if each.given is None]
    if len(variables) == 1 and (
        symptom is Symptom.ZERO or abs(variables[0].computed) == abs(element.computed)
    ):
        return Continue(variables[0], Symptom.EDGE, here)
    return here


def absorbing_side(difference: Element) -> Element | None:
    """The `x + h` of `(x + h) - x`, if it has lost all of the h."""
    sides = difference.operands if difference.computed == 0 else []
    for side, other in zip(sides, reversed(sides)):
        total, x = side.uncast, other.uncast
        has_x = any((each.uncast.node, each.uncast.at) == (x.node, x.at) for each in total.operands)
        if has_x and lost_addend(total, terms_of(total)):
            return side
    return None


def _zero_terms(terms: Terms, here: Blame) -> Decision:
    """In a sum of products, one operand must account for them all."""
    for term in range(min(len(terms.computed), 2)):
        for factor, norm in zip(terms.factors(term), terms.norms(term)):
            if not norm and not any(_rank(factor, Symptom.ZERO)):
                return Continue(factor, Symptom.ZERO)
    return here


def _is_noise(element: Element, terms: Terms) -> bool:
    """Whether a sum is no larger than the last bits of its terms, which are or may be inexact."""
    if element.computed == 0:  # the shadow of an f64 has few bits more
        return (
            element.node.dtype == FLOATS["f64"]
            and sum(x.error > 0 or x.node.is_doubtful for x in element.operands) == 2
        )
    is_inexact = element.error > _NOISY or any(each.is_doubtful for each in element.node.operands)
    noise = min(_NOISE_IN_ULPS * element.node.epsilon, _MOST_NOISE) * np.abs(terms.computed).max()
    return is_inexact and bool(abs(element.computed) <= noise)
