"""One step back from a 0 that is complex, or comes from a complex number, as in the spectrum of silence.

Complex arithmetic has no shadow, so only a 0 that an operand had already is followed.
"""

import numpy as np

from nanpass.causes.decisions import Continue, Decision, Symptom
from nanpass.causes.elements import Element
from nanpass.origins.backward import reduced_axes
from nanpass.scalars.elements import BOOL
from nanpass.semantics.roles import Role


def step_back(element: Element) -> Decision:
    """Also from an origin such as z / |z|, where it is the divisor that matters."""
    node = element.node
    if node.role is Role.OPAQUE:
        return _transformed(element)
    if node.dtype == BOOL or not (operands := element.elementwise_operands()):
        return None
    if node.role is Role.SELECT:
        operands = [operands[1 if operands[0].computed else 2]]
    if not all(np.isfinite(each.computed) for each in operands):
        return None
    zeros = [each for each in operands if each.computed == 0 and not each.is_literal]
    return Continue(zeros[0 if element.computed == 0 else -1], Symptom.ZERO) if zeros else None


def _transformed(element: Element) -> Decision:
    """A Fourier transform and its like give 0 where all that enters is 0."""
    node, primitive = element.node, element.node.primitive
    if primitive is None or primitive.reach is None or len(node.operands) != 1 or element.computed != 0:
        return None
    (operand,) = node.operands
    if len(operand.shape) != len(node.shape) or not operand.size:
        return None
    axes = reduced_axes(primitive, len(operand.shape))
    entering = tuple(slice(None) if axis in axes else at for axis, at in enumerate(element.at))
    if np.any(element.machine.cache.computed(operand)[entering] != 0):
        return None
    # A window is 0 at its ends, so only in the middle is the 0 sure to be the signal's.
    middle = tuple(operand.shape[axis] // 2 if axis in axes else at for axis, at in enumerate(element.at))
    return Continue(element.of(operand, middle), Symptom.ZERO)
