"""Affine expressions, on integers and on arrays of indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from nanpass.errors import ProgramError


def evaluate(expr: AffineExpr, dims: Sequence[Any], symbols: Sequence[Any]) -> Any:
    if isinstance(expr, AffineDimExpr):
        return dims[expr.position]
    if isinstance(expr, AffineConstantExpr):
        return expr.value
    if isinstance(expr, AffineSymExpr):
        return symbols[expr.position]
    assert isinstance(expr, AffineBinaryOpExpr)
    lhs, rhs = evaluate(expr.lhs, dims, symbols), evaluate(expr.rhs, dims, symbols)
    if expr.kind is AffineBinaryOpKind.Add:
        return lhs + rhs
    if expr.kind is AffineBinaryOpKind.Mul:
        return lhs * rhs
    if not np.all(rhs):
        raise ProgramError("integer division by zero")
    if expr.kind is AffineBinaryOpKind.Mod:
        return lhs % rhs
    return lhs // rhs if expr.kind is AffineBinaryOpKind.FloorDiv else -(-lhs // rhs)


def evaluate_map(affine_map: AffineMap, operands: Sequence[Any]) -> list[Any]:
    """The operands are the map's dimensions and then its symbols."""
    symbols = operands[affine_map.num_dims :]
    return [evaluate(expr, operands, symbols) for expr in affine_map.results]
