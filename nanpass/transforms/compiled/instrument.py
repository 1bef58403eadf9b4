"""Writes `Watches` into the program as checks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce

import ml_dtypes
from xdsl.dialects import builtin
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint

from nanpass.analysis.accesses import linalg_outputs
from nanpass.analysis.checkable import scalar_suspects
from nanpass.dialects.checks import CheckOp
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.elementwise import ElementwiseBuilder
from nanpass.ir.build.generic_outputs import add_output
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.functions import is_function
from nanpass.ir.locations import describe
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of
from nanpass.scalars.scan import Bad
from nanpass.transforms.compiled.proper_uses import Signs
from nanpass.transforms.compiled.watches import Watches
from nanpass.transforms.labels import argument_label, op_label
from nanpass.transforms.lowering.flag_op import add_flag

# Stands in for an intended inf or an allowed NaN. No function of one operand has a pole here.
_ORDINARY = 0.5


def insert_watches(watches: Watches) -> dict[Operation, Operation]:
    """Gives each new check with the op that it is about."""
    about: dict[Operation, Operation] = {}
    in_bodies: dict[Operation, list[tuple[Operation, SSAValue]]] = defaultdict(list)
    for result, kinds, removed in watches.repeats:
        if kinds not in watches.values.get(result, Bad.NONE):
            about[_check_without(result, kinds, removed)] = result.op
    for value, kinds in watches.values.items():
        op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
        assert op is not None
        if isinstance(value, OpResult) and (generic := _generic_around(op)):
            in_bodies[generic] += ((op, test) for test in _scalar_tests(generic, value, kinds))
        else:
            point = (
                InsertPoint.at_start(value.block)
                if isinstance(value, BlockArgument)
                else InsertPoint.after(op)
            )
            check = CheckOp(value, _label(op, value), nan=Bad.NAN in kinds, inf=Bad.INF in kinds)
            about[OpBuilder(point, op.location).add(check)] = op
    for cast, bounds in watches.ranges.items():
        if generic := _generic_around(cast):
            in_bodies[generic].append(
                (cast, _outside(ArithBuilder(OpBuilder.before(cast)), cast.operands[0], *bounds))
            )
        else:
            ops = _ops_after(cast)
            about[add_flag(ops.builder, _outside(ops, cast.operands[0], *bounds), describe(cast))] = cast
    for generic, tests in in_bodies.items():
        about[_flag_from_body(generic, [test for _, test in tests])] = tests[0][0]
    return about


def _label(op: Operation, value: SSAValue) -> str:
    if isinstance(value, BlockArgument) and is_function(op):
        return argument_label(op, value)
    return op_label(op, scalar_suspects(op))


def _ops_after(op: Operation) -> ElementwiseBuilder:
    is_stablehlo = op_name(op).startswith(("stablehlo.", "chlo.", "mhlo."))
    return (StablehloBuilder if is_stablehlo else ArithBuilder)(OpBuilder.after(op))


def _outside(ops: ElementwiseBuilder, value: SSAValue, least: float, greatest: float) -> SSAValue:
    below = ops.compare("olt", value, ops.constant(least, value.type, value))
    return ops.or_(below, ops.compare("ogt", value, ops.constant(greatest, value.type, value)))


def _is_infinite(ops: ElementwiseBuilder, value: SSAValue) -> SSAValue:
    limits = ml_dtypes.finfo(dtype_of(value.type))
    return _outside(ops, value, float(limits.min), float(limits.max))


def _is_negative_inf(ops: ElementwiseBuilder, value: SSAValue) -> SSAValue:
    least = float(ml_dtypes.finfo(dtype_of(value.type)).min)
    return ops.compare("olt", value, ops.constant(least, value.type, value))


def _check_without(result: OpResult, kinds: Bad, removed: Mapping[int, Signs]) -> Operation:
    """Runs the op again with these bad elements of its operands made finite: any that it gives is its own."""
    op, ops = result.op, _ops_after(result.op)
    again = op.clone()
    for position, signs in removed.items():
        value = op.operands[position]
        tests = [ops.is_nan(value)] if Signs.NAN in signs else []
        if signs & Signs.BOTH:
            tests.append(_is_infinite(ops, value) if Signs.BOTH in signs else _is_negative_inf(ops, value))
        ordinary = ops.constant(_ORDINARY, value.type, value)
        again.operands[position] = ops.select(reduce(ops.or_, tests), ordinary, value) if tests else value
    ops.builder.add(again)
    check = CheckOp(
        again.results[result.index], _label(op, result), nan=Bad.NAN in kinds, inf=Bad.INF in kinds
    )
    return ops.builder.add(check)


def _generic_around(op: Operation) -> Operation | None:
    parent = op.parent_op()
    return parent if parent is not None and op_name(parent) == "linalg.generic" else None


def _scalar_tests(generic: Operation, value: OpResult, kinds: Bad) -> list[SSAValue]:
    arith = ArithBuilder(OpBuilder(InsertPoint.after(value.op), generic.location))
    tests = [arith.is_nan(value)] if Bad.NAN in kinds else []
    return [*tests, _is_infinite(arith, value)] if Bad.INF in kinds else tests


def _flag_from_body(generic: Operation, tests: Sequence[SSAValue]) -> Operation:
    """No check can stand in a scalar body, so the op gets one more result: where a test was true."""

    def step(terminator: Operation, seen: SSAValue) -> SSAValue:
        inside = ArithBuilder(OpBuilder(InsertPoint.before(terminator), generic.location))
        return reduce(inside.or_, tests, seen)

    label = op_label(generic, scalar_suspects(generic))
    none_yet = ArithBuilder(OpBuilder.before(generic)).splat(0, linalg_outputs(generic)[0], builtin.i1)
    return add_flag(OpBuilder.after(generic), add_output(generic, none_yet, step), label)
