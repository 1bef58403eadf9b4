"""Finds an epsilon that was rounded away before there was a program.

JAX turns `x + 1e-8` in f16 into `x + 0`, and `1 - 1e-7` into 1. No shadow can bring that back, but nobody
adds a literal 0 on purpose, nor clamps at a bound that no element passes.
"""

import ml_dtypes
import numpy as np

from nanpass.causes.cells import Cell
from nanpass.causes.outcomes import Culprit, Kind, Trouble
from nanpass.causes.shadows import as_type
from nanpass.ir.locations import source_places
from nanpass.origins.sites import host_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import FLOATS, DType, is_float
from nanpass.semantics.arithmetic import ADD
from nanpass.semantics.roles import Role

# Few epsilons are smaller.
_USUAL_EPSILON, _LARGEST_EPSILON = 1e-12, 1e-7


def lost_epsilon(cell: Cell, user: Cell | None) -> Culprit | None:
    """`user` is the last element on the way here that was computed."""
    if not is_float(cell.node.dtype) or abs(cell.real) not in (0, 1):
        return None
    if not (cell.computes(ADD) or cell.node.role is Role.PICK):
        return None
    literals = [each for each in cell.operands if each.is_literal]
    others = [each for each in cell.operands if each not in literals]
    bound = next((each for each in literals if each.real == cell.real), None)
    if bound is None or len(others) != 1 or bound.given is None or not is_float(bound.given.node.dtype):
        return None
    if bound.given.real != bound.real:  # the program rounds it itself
        return Culprit(Kind.CONSTANT, cell, Trouble.UNTRUE, lost=bound.given)
    if not _is_written_here(bound, cell):
        return None
    dtype = bound.given.node.dtype
    if cell.computes(ADD):
        # Python's `sum` starts from 0.
        starts_a_sum = bound is cell.operands[0] and user is not None and user.computes(ADD)
        is_lost = cell.real == 0 and _rounds_away(dtype, 0) and not starts_a_sum
    else:
        is_lost = _rounds_away(dtype, float(cell.real)) or _mirrors_an_epsilon(cell, others[0])
        is_lost = is_lost and _is_idle(cell, others[0], bound)
    return Culprit(Kind.CONSTANT, cell, Trouble.UNTRUE) if is_lost else None


def _rounds_away(dtype: DType, bound: float) -> bool:
    info = ml_dtypes.finfo(dtype)
    return (
        float(info.eps) > 2 * _LARGEST_EPSILON if bound else float(info.smallest_subnormal) > _USUAL_EPSILON
    )


def _mirrors_an_epsilon(clamp: Cell, value: Cell) -> bool:
    """In `clip(p, 1e-15, 1 - 1e-15)` the lower bound shows what the upper one has lost, even in f32."""
    inner = value.source.operands if value.source.node.role is Role.PICK else []
    bounds = [each for each in (*clamp.operands, *inner) if each.is_literal]
    return clamp.real == 1 and any(0 < each.real < clamp.node.epsilon for each in bounds)


def _is_idle(clamp: Cell, value: Cell, bound: Cell) -> bool:
    """Whether the bound changes no element. A ReLU is there to change some."""
    cache, f64 = clamp.machine.cache, FLOATS["f64"]
    before, after = (as_type(compact(cache.real(each.node)), f64) for each in (value, clamp))
    return not np.any((after == bound.real) & (before != after))


def _is_written_here(literal: Cell, user: Cell) -> bool:
    """An accumulator starts from zeros that were made on another line, or before its loop."""
    place, given = user.node.place, literal.given
    assert place is not None and given is not None and given.node.place is not None
    op, constant = place.step.op, given.node.place
    if any(operand.owner is constant.step.op for operand in op.operands):
        return True
    if host_of(op) is not op or constant.iterations != place.iterations:
        return False
    moves = (each.node.place.step.op for each in literal.moves[:-1] if each.node.place is not None)
    lines = {
        (first.file, first.line) for each in (op, *moves) for first in [*source_places(each.location)][:1]
    }
    return len(lines) <= 1
