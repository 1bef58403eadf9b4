"""One step back from an element whose true value would have done no harm.

Its error is the sum of what its op rounded away and of what each operand's error adds. The walk follows the
largest of these. A slight error counts only in the op that put the value onto or past the edge, so there the
walk goes on only while an op hands one operand's error on.
"""

import ml_dtypes
import numpy as np

from nanpass.causes import exact_values
from nanpass.causes.cells import Cell, Number
from nanpass.causes.decisions import Blame, CauseKind, Decision, Onward, Trouble
from nanpass.causes.local_losses import lost_addend, unrounded
from nanpass.causes.shadows import exactly
from nanpass.causes.terms import Terms, is_sum
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, is_float, is_integer

# A step that makes the relative error so many times larger has amplified it.
_AMPLIFIES = 8
_NEARLY_ALL = 0.9
_NOISE_IN_ULPS = 64


def step_back(cell: Cell, terms: Terms | None) -> Decision:
    if terms is None and not cell.operands:
        return _in_unknown_kernel(cell)
    exact = unrounded(cell, terms)
    if is_integer(cell.node.dtype) and abs(exact - cell.real) >= 0.5 + abs(exact) * 1e-9:
        is_cast_from_float = any(is_float(each.dtype) for each in cell.node.operands)
        return None if is_cast_from_float else Blame(CauseKind.WRAPAROUND, cell, Trouble.UNTRUE)
    if not np.isfinite([cell.real, cell.true, exact]).all():
        return None
    operand, inherited = _most_to_blame(cell, terms)
    own, whole = abs(cell.real - exact), abs(cell.real - cell.true)
    if terms is not None and cancels(cell, terms) and cell.error > cell.slight_error:
        return _cancelled(cell, terms, operand, inherited)
    absorbed = lost_addend(cell, terms)
    if terms and absorbed and abs(terms.rest) >= whole / 4:
        return absorbed
    rounding = Blame(CauseKind.ROUNDING, cell, Trouble.UNTRUE)
    if operand is None or own > inherited:
        return rounding if own else None
    if cell.error <= cell.slight_error and cell.node.dtype != BOOL:
        gap = abs(abs(operand.real) - abs(cell.real))
        is_alike, is_sole = gap <= cell.slight_error * abs(cell.real) / 8, inherited >= _NEARLY_ALL * whole
        hands_on = (is_sole and (is_alike or not own)) or not (gap or own)
        return Onward(operand, Trouble.UNTRUE) if hands_on else rounding
    # An error that has crept up over many steps has no one cause.
    is_drift = operand.error <= operand.slight_error and cell.error < _AMPLIFIES * operand.error
    return None if is_drift else Onward(operand, Trouble.UNTRUE)


def _in_unknown_kernel(cell: Cell) -> Decision:
    """Of an op whose steps are not known, the walk can only tell whether it made the error itself."""
    node, cache = cell.node, cell.machine.cache
    if not node.has_shadow or not is_float(node.dtype):
        return None
    result = exactly(node, [cache.real(each) for each in node.operands])
    is_own = result is not None and abs(result[cell.at] - cell.true) <= abs(cell.real - cell.true) / 2
    if cell.real == 0:
        is_tiny = abs(cell.true) < float(ml_dtypes.finfo(node.dtype).smallest_normal)
        return Blame(CauseKind.UNDERFLOW, cell, Trouble.UNTRUE) if is_own and is_tiny else None
    # An eigenvalue of 0 comes out as noise of the size of the others' last bits.
    noise = _NOISE_IN_ULPS * node.epsilon * np.abs(widen(cache.real(node))).max()
    is_slight = cell.error <= cell.slight_error
    is_rounding = is_own if is_slight else abs(cell.real - cell.true) <= noise
    return Blame(CauseKind.ROUNDING, cell, Trouble.UNTRUE) if is_rounding else None


def cancels(cell: Cell, terms: Terms) -> bool:
    """Whether the element is a sum that is much smaller than its terms."""
    if not is_sum(cell) or not is_float(cell.node.dtype):
        return False
    return bool(np.abs(terms.real).max() >= _AMPLIFIES * min(abs(cell.real), abs(cell.true)))


def _most_to_blame(cell: Cell, terms: Terms | None) -> tuple[Cell | None, Number]:
    """The operand whose error changes the element most, and by how much."""
    if terms is not None and not cell.operands:
        errors = np.nan_to_num(np.abs(terms.real - terms.true))
        if not is_sum(cell):
            errors = _share_of_fold(cell, terms, errors)
        term = int(np.argmax(errors))
        operand = max(terms.factors(term), key=lambda factor: factor.error)
        return (operand if errors[term] else None), Number(errors[term])
    changes = [_change(cell, position) for position in range(len(cell.operands))]
    if not any(changes):
        return None, Number(0)
    return cell.operands[int(np.argmax(changes))], max(changes)


def _share_of_fold(cell: Cell, terms: Terms, errors: np.ndarray) -> np.ndarray:
    """In a maximum only the real and the true choice count. In a product, each relative error does."""
    assert cell.node.primitive is not None
    if cell.node.primitive.picks:
        return np.asarray(errors * ((terms.real == cell.real) | (terms.true == cell.true)))
    return np.nan_to_num(errors / np.abs(terms.true) * abs(cell.true))


def _change(cell: Cell, position: int) -> Number:
    """What the operand's error does when it is the only one, or when it is the only one mended."""
    operand = cell.operands[position]
    if operand.real == operand.true:
        return Number(0)
    alone = cell.exactly([each.real if each is operand else each.true for each in cell.operands])
    mended = cell.exactly_with(position, operand.true)
    return Number(np.nan_to_num([abs(alone - cell.true), abs(mended - cell.unrounded)]).max())


def _cancelled(cell: Cell, terms: Terms, worst: Cell | None, inherited: Number) -> Decision:
    """The sum has laid its terms' errors bare. It is the cause, unless one term was spoilt before."""
    if cell.real == 0 and abs(cell.true) <= cell.shadow_noise * np.abs(terms.real).max():
        return exact_values.step_back(cell, terms, Trouble.ZERO)
    if (total := exact_values.absorbing_side(cell)) is not None:
        return Onward(total, Trouble.ABSORBED)
    # An error that both sides share drops out of their difference.
    if worst and worst.error > worst.slight_error and abs(cell.real - cell.true) >= inherited / 4:
        return Onward(worst, Trouble.UNTRUE)
    for side, other in (cell.operands, cell.operands[::-1]) if len(cell.operands) == 2 else ():
        if side is worst and other.given is not None and (other.is_literal or cell.real == 0):
            return Onward(side, Trouble.UNTRUE)  # as in `1 - p`
    return Blame(CauseKind.CANCELLATION, cell, Trouble.UNTRUE)
