"""The first step back: which operand of an origin is at fault, and what is wrong with it."""

import numpy as np

from nanpass.causes import complex_zeros, growth
from nanpass.causes.decisions import Blame, CauseKind, Continue, Decision, Symptom
from nanpass.causes.elements import Element, Number
from nanpass.causes.local_losses import lost_addend
from nanpass.causes.shadows import as_type
from nanpass.causes.terms import terms_of
from nanpass.interpreter.subnormals import flush
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import FLOATS, is_float
from nanpass.semantics.function import Reason
from nanpass.semantics.roles import Role

# One of these lies in every function's domain.
_HARMLESS = (0.5, 2.0)
_HAIR = 1e-9


def first_step(origin: Element) -> Decision:
    node, operands = origin.node, origin.operands
    if node.role is Role.SELECT and operands:
        return Continue(operands[0], Symptom.CONDITION)
    if node.is_complex:
        return complex_zeros.step_back(origin)
    if node.role is Role.OPAQUE:
        return lost_jitter(origin)
    terms = terms_of(origin)
    if terms is not None and not operands:
        operands = terms.factors(int(np.argmax(~np.isfinite(terms.computed))))
    if not operands or any(np.isnan(each.computed) for each in operands):
        return None
    if infinite := [each for each in operands if np.isinf(each.computed)]:
        return Continue(min(infinite, key=lambda each: each.is_literal), Symptom.INFINITE)
    if node.role is Role.CAST:
        return _cast(origin, operands[0])
    flushed = [each for each in origin.operands if _is_flushed(each)]
    if flushed and np.isfinite(origin.unrounded):
        return Blame(CauseKind.UNDERFLOW, flushed[-1].source, Symptom.INACCURATE)
    reason = Reason.OVERFLOW
    if node.function is not None and origin.operands:
        reason = node.function.why_bad([each.stored for each in operands], node.dtype)
    if reason is Reason.OVERFLOW:
        return growth.step_back(origin, terms, Symptom.LARGE, is_origin=True)
    return _outside_domain(origin)


def _is_flushed(operand: Element) -> bool:
    """No op gives a subnormal where they are flushed, but an argument or a constant may hold one."""
    is_given = operand.source is operand.given and operand.machine.flush_subnormals
    return is_given and bool(flush(operand.stored) != operand.stored)


def _cast(origin: Element, operand: Element) -> Decision:
    assert origin.node.primitive is not None
    holds = origin.node.primitive.holds
    if holds is not None and holds(np.asarray(float(operand.shadow))):
        return Continue(operand, Symptom.INACCURATE)
    is_unsigned = origin.node.dtype.kind == "u" or origin.node.dtype == FLOATS["f8E8M0FNU"]
    if operand.computed <= 0 and (is_unsigned or origin.node.primitive.unsigned):
        return Continue(operand, Symptom.NEGATIVE if operand.computed else Symptom.ZERO)
    return Continue(operand, Symptom.LARGE)


def _outside_domain(origin: Element) -> Decision:
    def is_mended_by(position: int, *values: Number | float) -> bool:
        return any(np.isfinite(origin.exactly_with(position, value)) for value in values)

    at_fault = [at for at in range(len(origin.operands)) if is_mended_by(at, *_HARMLESS)]
    if not at_fault or np.isfinite(origin.unrounded):
        return None
    position = min(at_fault, key=lambda at: origin.operands[at].is_literal)
    operand = origin.operands[position]
    # A cosine can pass 1 in f64 too, so the shadow also counts as it would be rounded.
    dtype = operand.node.dtype if is_float(operand.node.dtype) else FLOATS["f64"]
    if is_mended_by(position, operand.shadow, float(round_to(np.asarray(float(operand.shadow)), dtype))):
        return Continue(operand, Symptom.INACCURATE)
    if (
        is_mended_by(position, operand.computed - _HAIR, operand.computed + _HAIR)
        and operand.computed % 1 == 0
    ):
        return Continue(operand, Symptom.EDGE if operand.computed else Symptom.ZERO)
    is_about_sign = is_mended_by(position, -operand.computed) and not is_mended_by(position, -0.5)
    return Continue(operand, Symptom.NEGATIVE if operand.computed < 0 and is_about_sign else Symptom.OUTSIDE)


def lost_jitter(routine: Element) -> Decision:
    """Given the result or status of a routine that failed on a matrix: an addend lost on its diagonal."""
    node, primitive = routine.node, routine.node.primitive
    if primitive is None or node.role is not Role.OPAQUE or not primitive.reach or len(node.operands) != 1:
        return None
    (matrices,) = node.operands
    if not matrices.has_shadow or len(matrices.shape) < 2 or matrices.shape[-1] != matrices.shape[-2]:
        return None
    shadow = as_type(routine.machine.cache.shadow(matrices), FLOATS["f64"])
    result = routine.machine.compute(primitive, [shadow])[node.result][routine.at]
    if not (np.isfinite(result) if is_float(node.dtype) else result == 0 != routine.computed):
        return None
    batch = routine.at[: len(matrices.shape) - 2]
    diagonal = (routine.of(matrices, (*batch, at, at)) for at in range(matrices.shape[-1]))
    element = max(diagonal, key=lambda each: each.error)
    # JAX takes the mean of the matrix and its transpose first.
    while element.error and (loss := lost_addend(element.source, terms_of(element.source))) is None:
        inexact = [each for each in element.source.operands if each.error]
        if not inexact or element.source.computed != element.source.unrounded:
            return None
        element = inexact[0]
    return loss if element.error else None
