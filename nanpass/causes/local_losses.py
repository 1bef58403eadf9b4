"""Losses that show in one element and its operands, even where the shadow has lost the same."""

import ml_dtypes
import numpy as np

from nanpass.causes.cells import Cell, Number
from nanpass.causes.decisions import Blame, CauseKind, Trouble
from nanpass.causes.terms import Terms, is_sum
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import is_float
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, POWER, RECIPROCAL, SQUARE
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import EXP, LOGISTIC


def sigmoid_operand(cell: Cell) -> Cell | None:
    """The x, if the element is a sigmoid of it. JAX and torch-mlir write that out as 1 / (1 + exp(-x))."""
    if cell.computes(LOGISTIC):
        return cell.operands[0]
    if not cell.computes(DIVIDE, RECIPROCAL) or not all(map(_is_one, cell.operands[:-1])):
        return None
    total = cell.operands[-1].uncast
    others = [each.uncast for each in total.operands if not _is_one(each)]
    if not total.computes(ADD) or len(others) != 1 or not others[0].computes(EXP):
        return None
    exponent = others[0].operands[0].uncast
    return exponent.operands[0] if exponent.computes(NEGATE) else None


def _is_one(cell: Cell) -> bool:
    return cell.real == 1 and cell.is_literal


def is_square(cell: Cell) -> bool:
    if cell.computes(MULTIPLY):
        first, second = (each.source for each in cell.operands)
        return (first.node, first.at) == (second.node, second.at)
    return cell.computes(SQUARE) or (cell.computes(POWER) and bool(cell.operands[1].real == 2))


def follows_overflow(cell: Cell) -> bool:
    """Whether it is 0 only because an operand has overflowed, as `x / inf` is."""
    overflowed = (np.isinf(each.real) and np.isfinite(each.true) for each in cell.operands)
    return bool(cell.real == 0 != cell.true and sigmoid_operand(cell) is None and any(overflowed))


def saturated(cell: Cell) -> Blame | None:
    """The function has given a value that it only ever comes near."""
    function = cell.node.function if cell.operands else None
    if cell.real in LOGISTIC.asymptotes and (operand := sigmoid_operand(cell)) is not None:
        function = LOGISTIC
    elif function is not None and cell.real in function.asymptotes:
        operand = cell.operands[0]
    else:
        return None
    if not np.isfinite(operand.real) or operand.error > 0.5:
        return None
    return Blame(CauseKind.ROUNDING if cell.real else CauseKind.UNDERFLOW, cell, Trouble.UNTRUE)


def underflowed(cell: Cell, terms: Terms | None) -> Blame | None:
    """The real operands give a number other than 0, and too small for the type."""
    if cell.real != 0 or not is_float(cell.node.dtype):
        return None
    values = [each.real for each in cell.operands] if terms is None else terms.real
    multiplies = cell.computes(MULTIPLY, DIVIDE, SQUARE, POWER) or (
        cell.node.role is Role.REDUCE and cell.node.function is MULTIPLY
    )
    if multiplies:
        is_lost = bool(len(values) and np.all(values) and np.isfinite(values).all())
    else:
        exact = unrounded(cell, terms)
        is_lost = bool(0 < abs(exact) < float(ml_dtypes.finfo(cell.node.dtype).smallest_normal))
    return Blame(CauseKind.UNDERFLOW, cell, Trouble.UNTRUE) if is_lost or follows_overflow(cell) else None


def unrounded(cell: Cell, terms: Terms | None) -> Number:
    """What the real operands give without rounding; NaN if that is not known."""
    if terms is not None and is_sum(cell):
        return Number(terms.real.sum(dtype=Number))
    if terms is not None and (function := cell.node.function) is not None and function.ufunc is not None:
        return Number(function.ufunc.reduce(terms.real.astype(Number)))
    return cell.unrounded if cell.operands else Number(np.nan)


def lost_addend(cell: Cell, terms: Terms | None) -> Blame | None:
    """A sum is just its largest term, although the others are not 0."""
    if terms is None or not is_sum(cell) or not is_float(cell.node.dtype) or cell.real == 0:
        return None
    largest = int(np.argmax(np.abs(terms.real)))
    if terms.real[largest] != cell.real or terms.rest == 0:
        return None
    if round_to(np.asarray(float(cell.real + terms.rest)), cell.node.dtype) != cell.stored:
        return None
    second = int(np.argmax(np.abs(terms.true) * (np.arange(len(terms.true)) != largest)))
    return Blame(CauseKind.ROUNDING, cell, Trouble.UNTRUE, lost=terms.factors(second)[0])
