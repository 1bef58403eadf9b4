"""Bounds on the norm of a tensor's rows, as after a softmax or a layer norm.

A row of n elements, each of at most r, may be as long as r * √n. Knowing that it is no longer than r makes
the range of the next matrix product that much tighter.
"""

import math
from collections.abc import Sequence

import numpy as np

from nanpass.proofs.rules import division_error
from nanpass.proofs.terms import Shape, Term, rows
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATE, SUBTRACT
from nanpass.semantics.roles import Role

_DEEPEST = 6


def norm_along(term: Term, axes: Sequence[int]) -> tuple[float, float] | None:
    """An order, 1 or 2, and a bound on that norm of the finite elements along the axes."""
    return _norm(term, term.shape, axes, _DEEPEST) if axes else None


def _norm(term: Term, shape: Shape, axes: Sequence[int], depth: int) -> tuple[float, float] | None:
    node, format_ = term.node, term.node.format
    if not depth or not node.is_elementwise or not format_.is_float:
        return None
    if (ball := node.ball) is not None:
        groups, members = (rows(term.taken(it.ids), shape, axes) for it in (ball.total, ball.members))
        if (groups != groups[:, :1]).any() or not np.diff(np.sort(members)).all():
            return None
        return ball.order, _rounded(term, shape, axes, ball.order, ball.radius)
    if not (
        node.converts or node.role is Role.SELECT or node.applies(NEGATE, MULTIPLY, DIVIDE, ADD, SUBTRACT)
    ):
        return None
    operands = term.operands[node.role is Role.SELECT :]
    for at, inner in enumerate(operands[:1] if node.applies(DIVIDE) else operands):
        if (found := _norm(inner, shape, axes, depth - 1)) is None:
            continue
        order, radius = found
        for other in (*operands[:at], *operands[at + 1 :]):
            if not other.range.is_clean or not inner.range.is_clean:
                return None
            if node.applies(MULTIPLY):
                radius *= float(other.range.magnitude.max())
            elif node.applies(DIVIDE):
                radius *= float((1 + division_error(format_)) / other.range.smallest.min())
            else:
                sizes = rows(other.range.magnitude, shape, axes)
                radius += float(np.linalg.norm(sizes, order, 1).max())
        return (order, _rounded(term, shape, axes, order, radius)) if radius < math.inf else None
    return None


def _rounded(term: Term, shape: Shape, axes: Sequence[int], order: float, radius: float) -> float:
    format_, count = term.node.format, math.prod(shape[axis] for axis in axes)
    return float(radius * (1 + format_.eps) + format_.step * count ** (1 / order))
