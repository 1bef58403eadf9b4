"""The NaN tests and constants of the dialect in StableHLO, so that XLA still compiles a program with them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.dialects.constants import ConstantOp
from nanpass.dialects.elementwise import IsNanOp, ReplaceNanOp
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder


def lower_to_stablehlo(ops: Sequence[Operation]) -> None:
    """Erases those of `ops` that it can lower. StableHLO has no scalars, so a scalar must be a constant."""
    scalars: list[Operation] = []
    for op in ops:
        if op.results and isinstance(op.results[0].type, TensorType) and (new := _lower(op)) is not None:
            scalars += [value.owner for value in op.operands if isinstance(value.owner, ConstantOp)]
            op.results[0].replace_all_uses_with(new)
            Rewriter.erase_op(op)
    for constant in scalars:
        if constant.parent is not None and not constant.results[0].uses:
            Rewriter.erase_op(constant)


def _lower(op: Operation) -> SSAValue | None:
    stablehlo = StablehloBuilder(OpBuilder.before(op))
    if isinstance(op, ConstantOp):
        return stablehlo.builder.value("stablehlo.constant", [], op.result.type, value=op.value)
    if isinstance(op, IsNanOp):
        return stablehlo.is_nan(op.input)
    if not isinstance(op, ReplaceNanOp):
        return None
    other = op.replacement
    if other.type != op.input.type:
        if not isinstance(other.owner, ConstantOp):
            return None
        other = stablehlo.splat(other.owner.array.item(), op.input)
    return stablehlo.select(stablehlo.is_nan(op.input), other, op.input)
