"""One step back from an element whose shadow would have done no harm.

Its error is the sum of what its op rounded away and of what each operand's error adds. The walk follows the
largest of these. A slight error counts only in the op that put the value onto or past the edge, so there the
walk goes on only while an op hands one operand's error on.
"""

import ml_dtypes
import numpy as np

from nanpass.causes import exact_values
from nanpass.causes.decisions import Blame, CauseKind, Continue, Decision, Symptom
from nanpass.causes.elements import Element, Number
from nanpass.causes.local_losses import lost_addend, unrounded
from nanpass.causes.shadows import exactly
from nanpass.causes.terms import Terms, is_sum
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, is_float, is_integer

# A step that makes the relative error so many times larger has amplified it.
_AMPLIFIES = 8
_NEARLY_ALL = 0.9
_NOISE_IN_ULPS = 64


def step_back(element: Element, terms: Terms | None) -> Decision:
    if terms is None and not element.operands:
        return _in_unknown_kernel(element)
    exact = unrounded(element, terms)
    if is_integer(element.node.dtype) and abs(exact - element.computed) >= 0.5 + abs(exact) * 1e-9:
        is_cast_from_float = any(is_float(each.dtype) for each in element.node.operands)
        return None if is_cast_from_float else Blame(CauseKind.WRAPAROUND, element, Symptom.INACCURATE)
    if not np.isfinite([element.computed, element.shadow, exact]).all():
        return None
    operand, inherited = _most_to_blame(element, terms)
    own, whole = abs(element.computed - exact), abs(element.computed - element.shadow)
    if terms is not None and cancels(element, terms) and element.error > element.slight_error:
        return _cancelled(element, terms, operand, inherited)
    absorbed = lost_addend(element, terms)
    if terms and absorbed and abs(terms.rest) >= whole / 4:
        return absorbed
    rounding = Blame(CauseKind.ROUNDING, element, Symptom.INACCURATE)
    if operand is None or own > inherited:
        return rounding if own else None
    if element.error <= element.slight_error and element.node.dtype != BOOL:
        gap = abs(abs(operand.computed) - abs(element.computed))
        is_alike, is_sole = (
            gap <= element.slight_error * abs(element.computed) / 8,
            inherited >= _NEARLY_ALL * whole,
        )
        hands_on = (is_sole and (is_alike or not own)) or not (gap or own)
        return Continue(operand, Symptom.INACCURATE) if hands_on else rounding
    # An error that has crept up over many steps has no one cause.
    is_drift = operand.error <= operand.slight_error and element.error < _AMPLIFIES * operand.error
    return None if is_drift else Continue(operand, Symptom.INACCURATE)


def _in_unknown_kernel(element: Element) -> Decision:
    """Of an op whose steps are not known, the walk can only tell whether it made the error itself."""
    node, cache = element.node, element.machine.cache
    if not node.has_shadow or not is_float(node.dtype):
        return None
    result = exactly(node, [cache.computed(each) for each in node.operands])
    is_own = (
        result is not None
        and abs(result[element.at] - element.shadow) <= abs(element.computed - element.shadow) / 2
    )
    if element.computed == 0:
        is_tiny = abs(element.shadow) < float(ml_dtypes.finfo(node.dtype).smallest_normal)
        return Blame(CauseKind.UNDERFLOW, element, Symptom.INACCURATE) if is_own and is_tiny else None
    # An eigenvalue of 0 comes out as noise of the size of the others' last bits.
    noise = _NOISE_IN_ULPS * node.epsilon * np.abs(widen(cache.computed(node))).max()
    is_slight = element.error <= element.slight_error
    is_rounding = is_own if is_slight else abs(element.computed - element.shadow) <= noise
    return Blame(CauseKind.ROUNDING, element, Symptom.INACCURATE) if is_rounding else None


def cancels(element: Element, terms: Terms) -> bool:
    """Whether the element is a sum that is much smaller than its terms."""
    if not is_sum(element) or not is_float(element.node.dtype):
        return False
    return bool(np.abs(terms.computed).max() >= _AMPLIFIES * min(abs(element.computed), abs(element.shadow)))


def _most_to_blame(element: Element, terms: Terms | None) -> tuple[Element | None, Number]:
    """The operand whose error changes the element most, and by how much."""
    if terms is not None and not element.operands:
        errors = np.nan_to_num(np.abs(terms.computed - terms.shadow))
        if not is_sum(element):
            errors = _share_of_fold(element, terms, errors)
        term = int(np.argmax(errors))
        operand = max(terms.factors(term), key=lambda factor: factor.error)
        return (operand if errors[term] else None), Number(errors[term])
    changes = [_change(element, position) for position in range(len(element.operands))]
    if not any(changes):
        return None, Number(0)
    return element.operands[int(np.argmax(changes))], max(changes)


def _share_of_fold(element: Element, terms: Terms, errors: np.ndarray) -> np.ndarray:
    """In a maximum only what each run chose counts. In a product, each relative error does."""
    assert element.node.primitive is not None
    if element.node.primitive.picks:
        return np.asarray(errors * ((terms.computed == element.computed) | (terms.shadow == element.shadow)))
    return np.nan_to_num(errors / np.abs(terms.shadow) * abs(element.shadow))


def _change(element: Element, position: int) -> Number:
    """What the operand's error does when it is the only one, or when it is the only one mended."""
    operand = element.operands[position]
    if operand.computed == operand.shadow:
        return Number(0)
    alone = element.exactly([each.computed if each is operand else each.shadow for each in element.operands])
    mended = element.exactly_with(position, operand.shadow)
    return Number(np.nan_to_num([abs(alone - element.shadow), abs(mended - element.unrounded)]).max())


def _cancelled(element: Element, terms: Terms, worst: Element | None, inherited: Number) -> Decision:
    """The sum has laid its terms' errors bare. It is the cause, unless one term was spoilt before."""
    if element.computed == 0 and abs(element.shadow) <= element.shadow_noise * np.abs(terms.computed).max():
        return exact_values.step_back(element, terms, Symptom.ZERO)
    if (total := exact_values.absorbing_side(element)) is not None:
        return Continue(total, Symptom.ABSORBED)
    # An error that both sides share drops out of their difference.
    if worst and worst.error > worst.slight_error and abs(element.computed - element.shadow) >= inherited / 4:
        return Continue(worst, Symptom.INACCURATE)
    for side, other in (element.operands, element.operands[::-1]) if len(element.operands) == 2 else ():
        if side is worst and other.given is not None and (other.is_literal or element.computed == 0):
            return Continue(side, Symptom.INACCURATE)  # as in `1 - p`
    return Blame(CauseKind.CANCELLATION, element, Symptom.INACCURATE)
