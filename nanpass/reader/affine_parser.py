"""Affine expressions as they are written. xDSL multiplies sums out, and refuses `d0 * s0`."""

from collections.abc import Callable

from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineConstantExpr, AffineExpr
from xdsl.parser.affine_parser import AffineParser
from xdsl.utils.mlir_lexer import MLIRToken

_KINDS = {kind.get_token(): kind for kind in AffineBinaryOpKind}


class LiteralAffineParser(AffineParser):
    def _parse_primary(self, parse_optional_bare_id: Callable[[], AffineExpr | None]) -> AffineExpr:
        if self.parse_optional_punctuation("-"):
            return _negated(self._parse_primary(parse_optional_bare_id))
        return super()._parse_primary(parse_optional_bare_id)

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        if binop.text == "-":
            return lhs + _negated(rhs)
        if binop.text == "*" and isinstance(lhs, AffineConstantExpr):
            lhs, rhs = rhs, lhs
        if binop.text == "+" or (
            isinstance(rhs, AffineConstantExpr) and not isinstance(lhs, AffineBinaryOpExpr)
        ):
            return super()._create_binop_expr(lhs, rhs, binop)
        return AffineBinaryOpExpr(_KINDS[binop.text], lhs, rhs)


def _negated(expression: AffineExpr) -> AffineExpr:
    if isinstance(expression, AffineBinaryOpExpr):
        return AffineBinaryOpExpr(AffineBinaryOpKind.Mul, expression, AffineExpr.constant(-1))
    return -expression
