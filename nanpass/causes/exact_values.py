"""One step back from a true 0, negative, inf or other number: to the operand that was the same already."""

import numpy as np

from nanpass.causes.cells import Cell
from nanpass.causes.decisions import Blame, CauseKind, Decision, Onward, Trouble, is_untrue
from nanpass.causes.local_losses import lost_addend
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.scalars.elements import BOOL, FLOATS, can_be_bad
from nanpass.semantics.roles import Role

_NOISE_IN_ULPS, _MOST_NOISE = 64, 1e-2
_NOISY = 0.1


def step_back(cell: Cell, terms: Terms | None, trouble: Trouble) -> Decision:
    here = Blame(CauseKind.EXACT, cell, trouble)
    assert cell.node.primitive is not None
    if cell.node.role is Role.SELECT or cell.node.primitive.picks:
        return chosen(cell, terms, trouble)
    if cell.node.dtype == BOOL:
        return _truth(cell, terms, here)
    if terms is not None and is_sum(cell):
        return _sum(cell, terms, here)
    if terms is not None:  # a product
        factors = np.flatnonzero(_has(terms.real, trouble, cell))
        return _onward(terms.factors(factors[0])[0], here) if len(factors) else here
    if not cell.operands:
        return None if any(can_be_bad(each.dtype) for each in cell.node.operands) else here
    alike = [at for at, each in enumerate(cell.operands) if _passes_on(cell, at, trouble)]
    alike.sort(key=lambda at: (*_rank(cell.operands[at], trouble), -at if trouble is Trouble.EDGE else at))
    if alike:
        return _onward(cell.operands[alike[0]], here)
    is_log_of_one = trouble is Trouble.ZERO and [each.real for each in cell.operands] == [1]
    return Onward(cell.operands[0], Trouble.EDGE, here) if is_log_of_one else here


def chosen(cell: Cell, terms: Terms | None, trouble: Trouble) -> Decision:
    """Of a select, a maximum and their like."""
    here = Blame(CauseKind.EXACT, cell, trouble)
    if cell.node.role is Role.SELECT and cell.operands:
        condition, *branches = cell.operands
        taken = branches[0 if condition.real else 1]
        return Onward(condition, Trouble.CONDITION, here) if taken.is_literal else Onward(taken, trouble)
    if terms is not None:
        equal = np.flatnonzero(terms.real == cell.real)
        return _onward(terms.factors(equal[0])[0], here) if len(equal) else None
    picked = sorted((x for x in cell.operands if x.real == cell.real), key=lambda x: _rank(x, trouble))
    return _onward(picked[0], here) if picked else here if cell.operands else None


def _onward(operand: Cell, here: Blame) -> Decision:
    """The value first appears where a literal brings it in, or where an operand has it only by its error."""
    is_first = any(_rank(operand, here.trouble)) and here.cell.node.role is not Role.CAST
    return here if is_first else Onward(operand, here.trouble)


def _rank(operand: Cell, trouble: Trouble) -> tuple[bool, bool]:
    """Lowest for the operand that is best to follow."""
    return trouble in (Trouble.ZERO, Trouble.NEGATIVE) and is_untrue(operand, trouble), operand.is_literal


def _has(values: np.ndarray, trouble: Trouble, result: Cell) -> np.ndarray:
    if trouble is Trouble.INFINITE:
        return np.asarray(np.isinf(values))
    return np.asarray(values < 0 if trouble is Trouble.NEGATIVE else np.abs(values) == abs(result.real))


def _passes_on(cell: Cell, position: int, trouble: Trouble) -> bool:
    """Whether the operand has the result's trouble, and the result would not have it otherwise."""
    value = cell.operands[position].real
    if not _has(np.asarray(value), trouble, cell):
        return False
    return trouble is not Trouble.NEGATIVE or not cell.exactly_with(position, -value) < 0


def _truth(cell: Cell, terms: Terms | None, here: Blame) -> Decision:
    """Logic leads on to a mask or a comparison, and a comparison with a literal to an argument."""
    if terms is not None:
        equal = np.flatnonzero(terms.real == cell.real)
        return Onward(terms.factors(equal[0])[0], here.trouble) if len(equal) else here
    variables = [each for each in cell.operands if not each.is_literal]
    if all(each.node.dtype == BOOL for each in variables):
        alike = [each for each in variables if each.real == cell.real] or variables
        return Onward(alike[0], Trouble.CONDITION, here) if alike else here
    return Onward(variables[0], Trouble.COMPARED, here) if len(variables) == 1 else here


def _sum(cell: Cell, terms: Terms, here: Blame) -> Decision:
    real, trouble = terms.real, here.trouble
    if trouble is Trouble.INFINITE:
        factors = terms.factors(int(np.argmax(np.isinf(real))))
        return next((_onward(each, here) for each in factors if np.isinf(each.real)), None)
    if trouble is Trouble.ZERO and not real.any():
        return _zero_terms(terms, here)
    if trouble is Trouble.EDGE and (absorbed := lost_addend(cell, terms)) is not None:
        return absorbed
    if (total := absorbing_side(cell)) is not None:
        return Onward(total, Trouble.ABSORBED)
    if _is_noise(cell, terms):
        is_seen = cell.real != 0 and cell.error > _NOISY
        return Blame(CauseKind.CANCELLATION, cell, Trouble.UNTRUE) if is_seen else None
    if trouble is Trouble.NEGATIVE and cell.node.role is not Role.CONTRACT:
        least = int(np.argmin(real))
        term = min(terms.factors(least), key=lambda factor: float(factor.real))
        is_to_blame = not np.any(np.delete(real, least) > -real[least]) and term.real < 0
        return _onward(term, here) if is_to_blame else here
    if trouble is Trouble.OUTSIDE:
        alike = [each for each in cell.operands if abs(each.real) == abs(cell.real)]
        return _onward(alike[0], here) if alike else here
    # `1 - p` is only a step if p was rounded to 1, by so little that its shadow is 1 too.
    computed = [each for each in cell.operands if each.given is None]
    if len(computed) == 1 and (trouble is Trouble.ZERO or abs(computed[0].real) == abs(cell.real)):
        return Onward(computed[0], Trouble.EDGE, here)
    return here


def absorbing_side(difference: Cell) -> Cell | None:
    """The `x + h` of `(x + h) - x`, if it has lost all of the h."""
    sides = difference.operands if difference.real == 0 else []
    for side, other in zip(sides, reversed(sides)):
        total, x = side.uncast, other.uncast
        has_x = any((each.uncast.node, each.uncast.at) == (x.node, x.at) for each in total.operands)
        if has_x and lost_addend(total, terms_of(total)):
            return side
    return None


def _zero_terms(terms: Terms, here: Blame) -> Decision:
    """In a sum of products, one operand must account for them all."""
    for term in range(min(len(terms.real), 2)):
        for factor, norm in zip(terms.factors(term), terms.norms(term)):
            if not norm and not any(_rank(factor, Trouble.ZERO)):
                return Onward(factor, Trouble.ZERO)
    return here


def _is_noise(cell: Cell, terms: Terms) -> bool:
    """Whether a sum is no larger than the last bits of its terms, which are or may be inexact."""
    if cell.real == 0:  # the shadow of an f64 has few bits more
        return (
            cell.node.dtype == FLOATS["f64"]
            and sum(x.error > 0 or x.node.is_doubtful for x in cell.operands) == 2
        )
    is_inexact = cell.error > _NOISY or any(each.is_doubtful for each in cell.node.operands)
    noise = min(_NOISE_IN_ULPS * cell.node.epsilon, _MOST_NOISE) * np.abs(terms.real).max()
    return is_inexact and bool(abs(cell.real) <= noise)
