"""Finds an epsilon that was rounded away before there was a program.

JAX turns `x + 1e-8` in f16 into `x + 0`, and `1 - 1e-7` into 1. No shadow can bring that back, but the
source can, where it spells the number. Where it does not, nobody adds a literal 0 on purpose or takes powers
of 1. A clamp at 0 may be a ReLU or a precaution, so that needs more to go on.
"""

import ml_dtypes
import numpy as np

from nanpass.causes.decisions import Blame, CauseKind, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.local_losses import is_square, sigmoid_operand
from nanpass.causes.terms import terms_of
from nanpass.ir import metadata
from nanpass.ir.locations import source_places
from nanpass.origins.sites import host_of
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, DType, is_float
from nanpass.semantics.arithmetic import ABS, ADD, DIVIDE, MULTIPLY, POWER
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import EXP, SQRT, TANH

# Few epsilons are smaller than the first, and the second is a common distance from 1.
_SMALLEST_EPSILON, _USUAL_MARGIN = 1e-12, 1e-7
_DEEPEST = 6


def lost_epsilon(element: Element, user: Element | None) -> Blame | None:
    """`user` is the last element on the way here that was computed."""
    if not is_float(element.node.dtype) or abs(element.computed) not in (0, 1):
        return None
    if not (element.computes(ADD, POWER) or element.node.role is Role.PICK):
        return None
    literal = next(
        (each for each in element.operands if each.is_literal and each.computed == element.computed), None
    )
    others = [each for each in element.operands if not each.is_literal]
    if literal is None or literal.given is None or len(others) != 1 or not is_float(literal.given.node.dtype):
        return None
    if (
        element.computes(ADD)
        and element.computed
        or element.computes(POWER)
        and (element.computed != 1 or literal is not element.operands[0])
    ):
        return None
    if literal.given.computed != literal.computed:  # the program rounds it itself
        return Blame(CauseKind.CONSTANT, element, Symptom.INACCURATE, lost=literal.given)
    spelled = element.site.stated(metadata.LITERALS)
    if meant := [
        it for it in spelled or () if round_to(np.asarray(it), element.node.dtype) == element.stored
    ]:
        is_rounded = meant[0] != element.computed
        return Blame(CauseKind.CONSTANT, element, Symptom.INACCURATE, meant=meant[0]) if is_rounded else None
    is_lost = rounds_away(literal.given.node.dtype, is_zero=element.computed == 0)
    if element.computes(ADD):
        # Python's `sum` starts from 0.
        is_lost &= not (literal is element.operands[0] and user is not None and user.computes(ADD))
    elif element.node.role is Role.PICK:
        cannot_pass = _is_bounded(others[0]) if element.computed else _is_never_negative(others[0])
        is_variable = spelled is not None  # the source is known, and has a name for the bound
        is_lost = (is_lost and cannot_pass and is_variable) or _mirrors_an_epsilon(element, others[0])
    return (
        Blame(CauseKind.CONSTANT, element, Symptom.INACCURATE)
        if is_lost and _is_written_here(literal, element)
        else None
    )


def rounds_away(dtype: DType, *, is_zero: bool) -> bool:
    info = ml_dtypes.finfo(dtype)
    return (
        float(info.smallest_subnormal) > _SMALLEST_EPSILON if is_zero else float(info.eps) > 2 * _USUAL_MARGIN
    )


def _mirrors_an_epsilon(clamp: Element, value: Element) -> bool:
    """In `clip(p, 1e-15, 1 - 1e-15)` the lower bound shows what the upper one has lost, even in f32."""
    inner = value.source.operands if value.source.node.role is Role.PICK else []
    bounds = [each.given for each in (*clamp.operands, *inner) if each.is_literal and each.given]
    return bool(clamp.computed == 1 and any(0 < each.computed < clamp.node.epsilon for each in bounds))


def _is_never_negative(element: Element, depth: int = _DEEPEST) -> bool:
    """Whether it is a norm, a count or a probability. What a ReLU is given is none of them."""
    element = element.uncast
    if (
        element.node.dtype == BOOL
        or element.computes(ABS, EXP, SQRT)
        or is_square(element)
        or sigmoid_operand(element)
    ):
        return True
    if element.computes(POWER):
        return bool(element.operands[1].computed % 1)  # a root
    if element.node.role is Role.REDUCE and (terms := terms_of(element)) is not None:
        return depth > 0 and _is_never_negative(terms.factors(0)[0], depth - 1)
    if depth and element.computes(ADD, MULTIPLY, DIVIDE):
        return all(
            x.computed >= 0 if x.is_literal else _is_never_negative(x, depth - 1) for x in element.operands
        )
    return False


def _is_bounded(element: Element) -> bool:
    """Whether it is a sigmoid, a softmax or a tanh, perhaps clamped on its other side."""
    element = element.uncast
    if element.node.role is Role.PICK:
        return any(_is_bounded(each) for each in element.operands if not each.is_literal)
    is_softmax = element.computes(DIVIDE) and element.operands[0].uncast.computes(EXP)
    return is_softmax or element.computes(TANH) or sigmoid_operand(element) is not None


def _is_written_here(literal: Element, user: Element) -> bool:
    """A bias of zeros has a shape. An accumulator's zeros were made on another line, or before its loop."""
    place, given = user.node.place, literal.given
    assert place is not None and given is not None and given.node.place is not None
    op = place.step.op
    if any(operand.owner is given.node.place.step.op for operand in op.operands):
        return True
    if given.node.size > 1 or host_of(op) is not op or given.node.iterations != user.node.iterations:
        return False
    moves = (each.node.place.step.op for each in literal.moves[:-1] if each.node.place is not None)
    places = (next(source_places(each.location), None) for each in (op, *moves))
    return len({(each.file, each.line) for each in places if each is not None}) <= 1
