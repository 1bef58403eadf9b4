"""Losses that show in one element and its operands, even where the shadow has lost the same."""

import ml_dtypes
import numpy as np

from nanpass.causes.decisions import Blame, CauseKind, Symptom
from nanpass.causes.elements import Element, Number
from nanpass.causes.terms import Terms, is_sum
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import is_float
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, POWER, RECIPROCAL, SQUARE, SUBTRACT
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import EXP, LOGISTIC


def sigmoid_operand(element: Element) -> Element | None:
    """The x, if the element is a sigmoid of it. JAX and torch-mlir write that out as 1 / (1 + exp(-x))."""
    if element.computes(LOGISTIC):
        return element.operands[0]
    if not element.computes(DIVIDE, RECIPROCAL) or not all(map(_is_one, element.operands[:-1])):
        return None
    total = element.operands[-1].uncast
    others = [each.uncast for each in total.operands if not _is_one(each)]
    if not total.computes(ADD) or len(others) != 1 or not others[0].computes(EXP):
        return None
    exponent = others[0].operands[0].uncast
    return exponent.operands[0] if exponent.computes(NEGATE) else None


def _is_one(element: Element) -> bool:
    return element.computed == 1 and element.is_literal


def is_square(element: Element) -> bool:
    if element.computes(MULTIPLY):
        first, second = (each.source for each in element.operands)
        return (first.node, first.at) == (second.node, second.at)
    return element.computes(SQUARE) or (element.computes(POWER) and bool(element.operands[1].computed == 2))


def is_own_difference(element: Element) -> bool:
    """Whether it is `x - x`."""
    return (
        element.computes(SUBTRACT) and len({(it.uncast.node, it.uncast.at) for it in element.operands}) == 1
    )


def follows_overflow(element: Element) -> bool:
    """Whether it is 0 only because an operand has overflowed, as `x / inf` is."""
    overflowed = (np.isinf(each.computed) and np.isfinite(each.shadow) for each in element.operands)
    return bool(
        element.computed == 0 != element.shadow and sigmoid_operand(element) is None and any(overflowed)
    )


def saturated(element: Element) -> Blame | None:
    """The function has given a value that it only ever comes near."""
    function = element.node.function if element.operands else None
    if element.computed in LOGISTIC.asymptotes and (operand := sigmoid_operand(element)) is not None:
        function = LOGISTIC
    elif function is not None and element.computed in function.asymptotes:
        operand = element.operands[0]
    else:
        return None
    if not np.isfinite(operand.computed) or operand.error > 0.5:
        return None
    return Blame(CauseKind.ROUNDING if element.computed else CauseKind.UNDERFLOW, element, Symptom.INACCURATE)


def underflowed(element: Element, terms: Terms | None) -> Blame | None:
    """The computed operands give a number other than 0, and too small for the type."""
    if element.computed != 0 or not is_float(element.node.dtype):
        return None
    values = [each.computed for each in element.operands] if terms is None else terms.computed
    multiplies = element.computes(MULTIPLY, DIVIDE, SQUARE, POWER) or (
        element.node.role is Role.REDUCE and element.node.function is MULTIPLY
    )
    if multiplies:
        is_lost = bool(len(values) and np.all(values) and np.isfinite(values).all())
    else:
        exact = unrounded(element, terms)
        is_lost = bool(0 < abs(exact) < float(ml_dtypes.finfo(element.node.dtype).smallest_normal))
    return (
        Blame(CauseKind.UNDERFLOW, element, Symptom.INACCURATE)
        if is_lost or follows_overflow(element)
        else None
    )


def unrounded(element: Element, terms: Terms | None) -> Number:
    """What the computed operands give without rounding; NaN if that is not known."""
    if terms is not None and is_sum(element):
        return Number(terms.computed.sum(dtype=Number))
    if terms is not None and (function := element.node.function) is not None and function.ufunc is not None:
        return Number(function.ufunc.reduce(terms.computed.astype(Number)))
    return element.unrounded if element.operands else Number(np.nan)


def lost_addend(element: Element, terms: Terms | None) -> Blame | None:
    """A sum is just its largest term, although the others are not 0."""
    if terms is None or not is_sum(element) or not is_float(element.node.dtype) or element.computed == 0:
        return None
    largest = int(np.argmax(np.abs(terms.computed)))
    if terms.computed[largest] != element.computed or terms.rest == 0:
        return None
    if round_to(np.asarray(float(element.computed + terms.rest)), element.node.dtype) != element.stored:
        return None
    second = int(np.argmax(np.abs(terms.shadow) * (np.arange(len(terms.shadow)) != largest)))
    return Blame(CauseKind.ROUNDING, element, Symptom.INACCURATE, lost=terms.factors(second)[0])
