"""`nanpass-guard-casts`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from nanpass.analysis.checkable import may_be_bad
from nanpass.dialects.casts import CastOp
from nanpass.dialects.checks import holds_floats
from nanpass.dialects.constants import ConstantOp
from nanpass.dialects.elementwise import ReplaceNanOp
from nanpass.errors import UnsupportedError
from nanpass.ir.build.arith import ArithBuilder, LlvmBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.elementwise import ElementwiseBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.build.tosa import TosaBuilder
from nanpass.ir.locations import locate
from nanpass.ir.ops import op_name, walk
from nanpass.ir.types import element_type
from nanpass.transforms.guards.bounds import float_range, integer_range
from nanpass.transforms.guards.existing import is_clamped, nan_guards
from nanpass.transforms.guards.named_linalg import generalise, has_implicit_body, refuse_hidden_conversion
from nanpass.transforms.keep_nans import keep_nans
from nanpass.transforms.misread import refuse_misread_constants

_TO_SIGNED, _TO_UNSIGNED = ("arith.fptosi", "llvm.fptosi"), ("arith.fptoui", "llvm.fptoui")
# A guard is written in the dialect of its cast.
_BUILDERS: dict[str, type[ElementwiseBuilder]] = {
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), ArithBuilder),
    **dict.fromkeys(("llvm.fptosi", "llvm.fptoui"), LlvmBuilder),
    "stablehlo.convert": StablehloBuilder,
    "tosa.cast": TosaBuilder,
}


@dataclass(frozen=True)
class GuardCastsPass(ModulePass):
    """Turns each float→int conversion into `isnan(x) ? 0 : (int)x`."""

    name = "nanpass-guard-casts"

    mode: Literal["nan", "saturate"] = "nan"
    """`saturate` also gives the nearest integer for an inf or a value out of range."""

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        refuse_misread_constants(op)
        ops = list(walk(op))
        for inner in ops:
            refuse_hidden_conversion(inner)
        tests: list[Operation] = []
        for cast in filter(_converts_float_to_integer, ops):
            try:
                guard = _guard_own_cast if isinstance(cast, CastOp) else _guard
                tests += guard(cast, self.mode == "saturate")
            except UnsupportedError as error:
                raise locate(error, cast) from None
        if tests:
            keep_nans(op, tests)


def _converts_float_to_integer(op: Operation) -> bool:
    name = op_name(op)
    if name not in _BUILDERS and name != CastOp.name:
        return False
    target = element_type(op.results[0].type)
    # `fptosi` and `fptoui` convert even to i1. The other ops test for truth, which is defined for a NaN.
    is_truth_test = target == builtin.i1 and name not in (*_TO_SIGNED, *_TO_UNSIGNED)
    return holds_floats(op.operands[0].type) and isinstance(target, builtin.IntegerType) and not is_truth_test


def _guard(cast: Operation, saturate: bool) -> list[Operation]:
    """Adds what the cast lacks, and gives its tests."""
    tests, result, value = nan_guards(cast), cast.results[0], cast.operands[0]
    limits = _missing_limits(cast) if saturate else []
    if tests and not limits:
        return tests
    uses, following = list(result.uses), cast.next_op
    is_xdsl_scalar = not isinstance(cast, builtin.UnregisteredOp) and not isinstance(
        value.type, builtin.ShapedType
    )
    ops = _BUILDERS[op_name(cast)](OpBuilder.after(cast, xdsl_arith=is_xdsl_scalar))
    if isinstance(element := element_type(value.type), builtin.ComplexType):
        value = ops.cast(ops.COMPLEX_PARTS[0], value, element.element_type)  # the cast drops the other part
    guarded: SSAValue = result
    for predicate, bound, limit in limits:
        outside = ops.compare(predicate, value, ops.constant(bound, value.type, value))
        guarded = ops.select(outside, ops.constant(limit, result.type, value), guarded)
    if not tests:
        # Last, so that what the clamps make of a NaN is never used.
        guarded = ops.zero_where_nan(value, guarded)
    for use in uses:
        use.operation.operands[use.index] = guarded
    added = list(_ops_between(cast, following))
    if (parent := cast.parent_op()) is not None and has_implicit_body(parent):
        generalise(parent)
    return tests + [op for op in added if value in op.operands]


def _missing_limits(cast: Operation) -> list[tuple[str, float, int]]:
    """For each end of the integers' range: the floats beyond it, as a predicate and a bound, and that end."""
    source, target = element_type(cast.operands[0].type), element_type(cast.results[0].type)
    assert isinstance(target, builtin.IntegerType)
    integers = integer_range(target, unsigned=op_name(cast) in _TO_UNSIGNED)
    low, high = float_range(
        integers, source.element_type if isinstance(source, builtin.ComplexType) else source
    )
    if is_clamped(cast, integers, has_negatives=low is not None):
        return []
    return [("ogt", high, integers.high), *([] if low is None else [("olt", low, integers.low)])]


def _ops_between(first: Operation, last: Operation | None) -> Iterator[Operation]:
    op = first.next_op
    while op is not None and op is not last:
        yield op
        op = op.next_op


def _guard_own_cast(cast: Operation, saturate: bool) -> list[Operation]:
    assert isinstance(cast, CastOp)
    if saturate or cast.saturate is not None:
        cast.saturate = builtin.UnitAttr()
        return [cast]
    if (tests := nan_guards(cast)) or not may_be_bad(cast.input):
        return tests
    # E8M0 has no zero, but a half truncates to it.
    element = element_type(cast.input.type)
    builder = OpBuilder.before(cast)
    zero = builder.add(ConstantOp.of(0.5 if element == builtin.f8E8M0FNU else 0.0, element))
    replace = builder.add(ReplaceNanOp(cast.input, zero.result))
    cast.operands[0] = replace.result
    return [replace]
