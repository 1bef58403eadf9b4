"""`nanpass-guard-casts`."""

from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from nanpass.dialects.casts import CastOp
from nanpass.dialects.checks import holds_floats
from nanpass.dialects.constants import ConstantOp
from nanpass.dialects.elementwise import ReplaceNanOp
from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import locate
from nanpass.ir.ops import op_name
from nanpass.ir.types import element_type
from nanpass.transforms.analysis.checkable import may_be_bad
from nanpass.transforms.analysis.structure import walk
from nanpass.transforms.guards.bounds import float_range, integer_range
from nanpass.transforms.guards.existing import is_clamped, nan_guards
from nanpass.transforms.guards.named_linalg import generalise, has_implicit_body, refuse_hidden_conversion
from nanpass.transforms.guards.spellings import SPELLINGS
from nanpass.transforms.keep_nans import keep_nans
from nanpass.transforms.misread import refuse_misread_constants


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
    if name not in SPELLINGS and name != CastOp.name:
        return False
    target = element_type(op.results[0].type)
    # `fptosi` and `fptoui` convert even to i1. The other ops test for truth, which is defined for a NaN.
    is_truth_test = target == builtin.i1 and "fpto" not in name
    return holds_floats(op.operands[0].type) and isinstance(target, builtin.IntegerType) and not is_truth_test


def _guard(cast: Operation, saturate: bool) -> list[Operation]:
    """Adds what the cast lacks, and gives its tests."""
    tests, result = nan_guards(cast), cast.results[0]
    uses = list(result.uses)
    guarded: SSAValue = result
    spelling = SPELLINGS[op_name(cast)](cast)
    if saturate:
        target = element_type(result.type)
        assert isinstance(target, builtin.IntegerType)
        integers = integer_range(target, unsigned=op_name(cast).endswith("fptoui"))
        low, high = float_range(integers, element_type(spelling.value.type))
        if not is_clamped(cast, integers, has_negatives=low is not None):
            for predicate, bound, limit in (("ogt", high, integers.high), ("olt", low, integers.low)):
                if bound is not None:
                    outside = spelling.compare(predicate, spelling.constant(bound, spelling.value.type))
                    guarded = spelling.select(outside, spelling.constant(limit, result.type), guarded)
    if not tests:
        # Last, so that what the clamps make of a NaN is never used.
        guarded = spelling.zero_where_nan(guarded)
    if guarded is result:
        return tests

    assert cast.parent is not None
    cast.parent.insert_ops_after(spelling.ops, cast)
    for use in uses:
        use.operation.operands[use.index] = guarded
    if (parent := cast.parent_op()) is not None and has_implicit_body(parent):
        generalise(parent)
    return tests + [op for op in spelling.ops if spelling.value in op.operands]


def _guard_own_cast(cast: Operation, saturate: bool) -> list[Operation]:
    assert isinstance(cast, CastOp) and cast.parent is not None
    if saturate or cast.saturate is not None:
        cast.saturate = builtin.UnitAttr()
        return [cast]
    if (tests := nan_guards(cast)) or not may_be_bad(cast.input):
        return tests
    # E8M0 has no zero, but a half truncates to it.
    element = element_type(cast.input.type)
    zero = ConstantOp.of(0.5 if element == builtin.f8E8M0FNU else 0.0, element)
    replace = ReplaceNanOp(cast.input, zero.result)
    zero.location = replace.location = cast.location
    cast.parent.insert_ops_before([zero, replace], cast)
    cast.operands[0] = replace.result
    return [replace]
