"""One step back from a 0 that is complex, or comes from a complex number, as in the spectrum of silence.

Complex arithmetic has no shadow, so only a 0 that an operand had already is followed.
"""

import numpy as np

from nanpass.causes.cells import Cell
from nanpass.causes.decisions import Decision, Onward, Trouble
from nanpass.origins.backward import reduced_axes
from nanpass.scalars.elements import BOOL
from nanpass.semantics.roles import Role


def step_back(cell: Cell) -> Decision:
    """Also from an origin such as z / |z|, where it is the divisor that matters."""
    node = cell.node
    if node.role is Role.OPAQUE:
        return _transformed(cell)
    if node.dtype == BOOL or not (operands := cell.elementwise_operands()):
        return None
    if node.role is Role.SELECT:
        operands = [operands[1 if operands[0].real else 2]]
    if not all(np.isfinite(each.real) for each in operands):
        return None
    zeros = [each for each in operands if each.real == 0 and not each.is_literal]
    return Onward(zeros[0 if cell.real == 0 else -1], Trouble.ZERO) if zeros else None


def _transformed(cell: Cell) -> Decision:
    """A Fourier transform and its like give 0 where all that enters is 0."""
    node, primitive = cell.node, cell.node.primitive
    if primitive is None or primitive.reach is None or len(node.operands) != 1 or cell.real != 0:
        return None
    (operand,) = node.operands
    if len(operand.shape) != len(node.shape) or not operand.size:
        return None
    axes = reduced_axes(primitive, len(operand.shape))
    entering = tuple(slice(None) if axis in axes else at for axis, at in enumerate(cell.at))
    if np.any(cell.machine.cache.real(operand)[entering] != 0):
        return None
    # A window is 0 at its ends, so only in the middle is the 0 sure to be the signal's.
    middle = tuple(operand.shape[axis] // 2 if axis in axes else at for axis, at in enumerate(cell.at))
    return Onward(cell.of(operand, middle), Trouble.ZERO)
