"""Writes guards. Each function adds only what is missing, and gives the guard's tests, old and new."""

from collections.abc import Iterator

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.checkable import may_be_bad
from nanpass.dialects.casts import CastOp
from nanpass.dialects.constants import ConstantOp
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.elementwise import ElementwiseBuilder
from nanpass.ir.types import element_type
from nanpass.transforms.guards.bounds import float_range, integer_range
from nanpass.transforms.guards.conversions import Conversion, builder_for
from nanpass.transforms.guards.existing import is_clamped, nan_guards, replaces_nan, unclamped

# The floats beyond one end of the integers' range, as a predicate and a bound; and that end.
_Limit = tuple[str, float, int]


def guard_result(cast: Operation, kind: Conversion, saturate: bool) -> list[Operation]:
    """`isnan(x) ? 0 : (int)x`."""
    tests, value = nan_guards(cast), cast.operands[0]
    limits = _missing_limits(cast, kind) if saturate else []
    return (
        tests + _select_result(cast, value, limits, replace_nan=not tests) if limits or not tests else tests
    )


def guard_operand(op: Operation, position: int) -> list[Operation]:
    """`op(isnan(x) ? 0 : x)`."""
    value = op.operands[position]
    if test := replaces_nan(value):
        return [test]
    if not may_be_bad(value):
        return []
    ops = builder_for(op)(OpBuilder.before(op))
    guarded = op.operands[position] = ops.replace_nan(value, _stand_in(value))
    test = replaces_nan(guarded)
    assert test is not None
    return [test]


def saturate_c_cast(cast: Operation) -> list[Operation]:
    """The operand is clamped so that the cast is defined, and the result so that the ends are exact."""
    value, limits = cast.operands[0], _missing_limits(cast, Conversion.C_CAST)
    ops = builder_for(cast)(OpBuilder.before(cast))
    for predicate, bound, _ in limits:
        constant = ops.constant(bound, value.type)
        cast.operands[0] = ops.select(ops.compare(predicate, value, constant), constant, cast.operands[0])
    return _select_result(cast, value, limits, replace_nan=False)


def guard_own_cast(cast: CastOp, saturate: bool) -> list[Operation]:
    if saturate or cast.saturate is not None:
        cast.saturate = builtin.UnitAttr()
        return [cast]
    if (tests := nan_guards(cast)) or not may_be_bad(cast.input):
        return tests
    from nanpass.dialects.elementwise import ReplaceNanOp  # slow to import, and rarely needed

    builder = OpBuilder.before(cast)
    zero = builder.add(ConstantOp.of(_stand_in(cast.input), element_type(cast.input.type)))
    replace = builder.add(ReplaceNanOp(cast.input, zero.result))
    cast.operands[0] = replace.result
    return [replace]


def _stand_in(value: SSAValue) -> float:
    """What replaces a NaN. E8M0 has no zero, but a half truncates to it."""
    return 0.5 if element_type(value.type) == builtin.f8E8M0FNU else 0.0


def _select_result(
    cast: Operation, value: SSAValue, limits: list[_Limit], replace_nan: bool
) -> list[Operation]:
    result = cast.results[0]
    uses, following = list(result.uses), cast.next_op
    is_xdsl_scalar = not isinstance(cast, builtin.UnregisteredOp) and not isinstance(
        value.type, builtin.ShapedType
    )
    ops: ElementwiseBuilder = builder_for(cast)(OpBuilder.after(cast, xdsl_arith=is_xdsl_scalar))
    if isinstance(element := element_type(value.type), builtin.ComplexType):
        value = ops.cast(ops.COMPLEX_PARTS[0], value, element.element_type)  # the cast drops the other part
    guarded: SSAValue = result
    for predicate, bound, limit in limits:
        outside = ops.compare(predicate, value, ops.constant(bound, value.type, value))
        guarded = ops.select(outside, ops.constant(limit, result.type, value), guarded)
    if replace_nan:
        # Last, so that what the clamps make of a NaN is never used.
        guarded = ops.zero_where_nan(value, guarded)
    for use in uses:
        use.operation.operands[use.index] = guarded
    return [op for op in _ops_between(cast, following) if value in op.operands]


def _missing_limits(cast: Operation, kind: Conversion) -> list[_Limit]:
    source, target = element_type(cast.operands[0].type), element_type(cast.results[0].type)
    assert isinstance(target, builtin.IntegerType)
    declared_unsigned = target.signedness.data == builtin.Signedness.UNSIGNED
    unsigned = kind is Conversion.UNSIGNED or (declared_unsigned and kind is not Conversion.SIGNED)
    integers = integer_range(target.width.data, unsigned)
    low, high = float_range(
        integers, source.element_type if isinstance(source, builtin.ComplexType) else source
    )
    tested = unclamped(cast.operands[0]) if kind is Conversion.C_CAST else [cast.operands[0]]
    if any(is_clamped(cast, value, integers, has_negatives=low is not None) for value in tested):
        return []
    return [("ogt", high, integers.high), *([] if low is None else [("olt", low, integers.low)])]


def _ops_between(first: Operation, last: Operation | None) -> Iterator[Operation]:
    op = first.next_op
    while op is not None and op is not last:
        yield op
        op = op.next_op
