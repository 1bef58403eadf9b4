"""One step back from a large or a tiny value: to the operand that accounts for most of its size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nanpass.causes.cells import Cell, Number
from nanpass.causes.decisions import Blame, CauseKind, Decision, Onward, Trouble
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


def step_back(cell: Cell, terms: Terms | None, trouble: Trouble, *, is_origin: bool = False) -> Decision:
    here = Blame(CauseKind.EXACT, cell, trouble)
    assert cell.node.primitive is not None
    if cell.node.role is Role.SELECT or cell.node.primitive.picks:
        return chosen(cell, terms, trouble)
    if terms is not None:
        operand = _largest_term(cell, terms, trouble)
    elif cell.operands:
        operand = _weightiest(cell, trouble)
    else:
        return here if trouble is Trouble.LARGE and _has_ordinary_operands(cell) else None
    if operand is None or (operand.is_literal and not (is_origin and len(cell.operands) == 1)):
        return here
    if cell.node.role is Role.CONTRACT:  # one weight may be small, and yet all together too large
        return Onward(operand, trouble)
    if _is_ordinary(operand.real) and not (is_origin and cell.operands):
        return here
    return Onward(operand, Trouble.SMALL if abs(operand.real) < 1 else Trouble.LARGE)


def _is_ordinary(value: Number) -> bool:
    return bool(_LEAST_ORDINARY <= abs(value) <= _MOST_ORDINARY)


def _has_ordinary_operands(cell: Cell) -> bool:
    arrays = (cell.machine.cache.real(each) for each in cell.node.operands if is_float(each.dtype))
    return all(np.abs(widen(compact(array))).max(initial=0) <= _MOST_ORDINARY for array in arrays)


def _weightiest(cell: Cell, trouble: Trouble) -> Cell | None:
    """In x^a × y^b, x accounts for a·log|x| of the result's log. A nudge finds the a of any function."""
    if cell.node.role is Role.CAST:
        return cell.operands[0]
    shares = {}
    for position, operand in enumerate(cell.operands):
        value = operand.real
        if operand.is_literal and _is_ordinary(value):  # such as an exponent
            continue
        power = np.log(abs(cell.exactly_with(position, value * (1 + _NUDGE)) / cell.unrounded)) / _NUDGE
        power = power if np.isfinite(power) and power else float(position == 0)
        shares[operand] = np.nan_to_num(power * np.log(abs(value)) * (1 if trouble is Trouble.LARGE else -1))
    return max(shares, key=shares.__getitem__, default=None)


def _largest_term(cell: Cell, terms: Terms, trouble: Trouble) -> Cell | None:
    sizes = np.nan_to_num(np.abs(terms.real))
    term = int(np.argmax(sizes) if is_sum(cell) or trouble is Trouble.LARGE else np.argmin(sizes))
    factors = terms.factors(term)
    if trouble is Trouble.SMALL:
        smallest = min(factors, key=lambda factor: abs(factor.real))
        is_difference = sizes[term] > _MOST_ORDINARY * abs(cell.real) and is_sum(cell)
        return smallest if abs(smallest.real) < _LEAST_ORDINARY and not is_difference else None
    if len(factors) == 1:
        return factors[0] if abs(factors[0].real) > 1 else None
    excess = [abs(float(factor.real)) / _MOST_ORDINARY for factor in factors]
    given = [at for at, factor in enumerate(factors) if factor.given is not None]
    if len(given) == 1:  # weights multiply what they are given by their norm, however small each one is
        excess[given[0]] = terms.norms(term)[given[0]] / _ORDINARY_GAIN
    return factors[excess.index(max(excess))] if max(excess) > 1 else None


def grows_in_loop(visits: Sequence[Cell]) -> bool:
    """Whether an op's results, latest first, grow fast enough for its loop to account for their size."""
    visits = visits[-2 * _LEAST_ITERATIONS :]
    last, first = visits[0], visits[-1]
    steps = iteration(last) - iteration(first)
    if len(visits) <= _LEAST_ITERATIONS or steps <= 0 or abs(first.real) >= abs(visits[1].real):
        return False
    return bool((abs(last.real) - abs(first.real)) / steps * iteration(last) >= abs(last.real) / 2)


def iteration(cell: Cell) -> int:
    """Of the innermost loop."""
    return cell.node.iterations[-1]


def steepest(cells: Sequence[Cell]) -> int | None:
    """Of the elements on a way back, each from the next, the one that most exceeds the next."""
    rises = [
        float(abs(cell.real / before.real)) if before.real else 0.0 for cell, before in zip(cells, cells[1:])
    ]
    return rises.index(max(rises)) if rises else None


def with_greatest_leap(blame: Blame, cells: Sequence[Cell]) -> Blame:
    """Where a value first passed the ordinary matters less than where it then leapt. `cells` lead there."""
    at = None if blame.earlier or blame.cell.given else steepest(cells)
    if at is None or not abs(cells[at].real / cells[at + 1].real) > 2 * abs(blame.cell.real) > 2:
        return blame
    return replace(blame, cell=cells[at])
