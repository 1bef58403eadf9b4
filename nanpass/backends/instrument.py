"""Writes `Watches` into the program as checks."""

from collections import defaultdict
from collections.abc import Sequence

import ml_dtypes
from xdsl.dialects import builtin
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from nanpass.backends.watches import Sought, Watches
from nanpass.dialects.checks import CheckOp
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.locations import describe
from nanpass.ir.ops import create, op_name
from nanpass.ir.types import dtype_of, with_element
from nanpass.transforms.analysis.structure import is_function
from nanpass.transforms.guards.spellings import Arith, Spelling, StableHlo
from nanpass.transforms.labels import argument_label, op_label, scalar_suspects
from nanpass.transforms.lowering.conditions import flag_op

# Stands in for an intended inf. No function of one operand has a pole here.
_ORDINARY = 0.5


def insert_watches(watches: Watches) -> dict[Operation, Operation]:
    """Gives each new check with the op that it is about."""
    about: dict[Operation, Operation] = {}
    in_bodies: dict[Operation, list[tuple[Operation, SSAValue]]] = defaultdict(list)

    for value, masks in watches.overflows.items():
        if Sought.INF not in watches.values.get(value, Sought.NAN):
            assert isinstance(value, OpResult)
            about[_check_without_masks(value, masks)] = value.op
    for value, sought in watches.values.items():
        op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
        assert op is not None
        if isinstance(value, OpResult) and (generic := _generic_around(op)):
            in_bodies[generic] += ((op, test) for test in _scalar_tests(generic, value, sought))
        else:
            check = CheckOp(value, _label(op, value), nan=Sought.NAN in sought, inf=Sought.INF in sought)
            about[_insert([check], value, op)] = op
    for cast, (least, greatest) in watches.ranges.items():
        spelling = _spelling(cast, cast.operands[0])
        condition = _outside(spelling, least, greatest)
        if generic := _generic_around(cast):
            Rewriter.insert_op(spelling.ops, InsertPoint.before(cast))
            in_bodies[generic].append((cast, condition))
        else:
            about[_insert([*spelling.ops, flag_op(condition, describe(cast))], cast.results[0], cast)] = cast
    for generic, tests in in_bodies.items():
        about[_flag_from_body(generic, [test for _, test in tests])] = tests[0][0]
    return about


def _label(op: Operation, value: SSAValue) -> str:
    if not isinstance(value, OpResult) and is_function(op):
        return argument_label(op, value)  # type: ignore[arg-type]
    return op_label(op, scalar_suspects(op))


def _insert(ops: Sequence[Operation], after: SSAValue, like: Operation) -> Operation:
    point = InsertPoint.after(after.op) if isinstance(after, OpResult) else InsertPoint.at_start(after.owner)  # type: ignore[arg-type]
    Rewriter.insert_op(ops, point)
    ops[-1].location = like.location
    return ops[-1]


def _spelling(op: Operation, value: SSAValue) -> Spelling:
    spelling = (StableHlo if op_name(op).startswith(("stablehlo.", "chlo.", "mhlo.")) else Arith)(op)
    spelling.value = value
    return spelling


def _either(spelling: Spelling, first: SSAValue, second: SSAValue) -> SSAValue:
    name = "stablehlo.or" if isinstance(spelling, StableHlo) else "arith.ori"
    return spelling.emit(name, [first, second], first.type)


def _outside(spelling: Spelling, least: float, greatest: float) -> SSAValue:
    type_ = spelling.value.type
    below = spelling.compare("olt", spelling.constant(least, type_))
    return _either(spelling, below, spelling.compare("ogt", spelling.constant(greatest, type_)))


def _is_infinite(spelling: Spelling) -> SSAValue:
    limits = ml_dtypes.finfo(dtype_of(spelling.value.type))
    return _outside(spelling, float(limits.min), float(limits.max))


def _check_without_masks(result: OpResult, masks: Sequence[SSAValue]) -> Operation:
    """Runs the op again with the masks' infs made finite: an inf that it gives then is its own."""
    op, ops = result.op, []
    finite: dict[SSAValue, SSAValue] = {}
    for mask in dict.fromkeys(masks):
        spelling = _spelling(op, mask)
        name = "stablehlo.select" if isinstance(spelling, StableHlo) else "arith.select"
        operands = [_is_infinite(spelling), spelling.constant(_ORDINARY, mask.type), mask]
        finite[mask] = spelling.emit(name, operands, mask.type)
        ops += spelling.ops
    again = op.clone(finite)
    return _insert(
        [*ops, again, CheckOp(again.results[result.index], _label(op, result), nan=False)], result, op
    )


def _generic_around(op: Operation) -> Operation | None:
    parent = op.parent_op()
    return parent if parent is not None and op_name(parent) == "linalg.generic" else None


def _scalar_tests(generic: Operation, value: OpResult, sought: Sought) -> list[SSAValue]:
    spelling = _spelling(generic, value)
    tests = [spelling.compare("uno", value)] if Sought.NAN in sought else []
    tests += [_is_infinite(spelling)] if Sought.INF in sought else []
    Rewriter.insert_op(spelling.ops, InsertPoint.after(value.op))
    return tests


def _flag_from_body(generic: Operation, tests: Sequence[SSAValue]) -> Operation:
    """No check can stand in a scalar body, so the op gets one more result: where a test was true."""
    label = op_label(generic, scalar_suspects(generic))
    inputs, outputs = decoded(generic, "operandSegmentSizes")
    body, output = generic.regions[0].block, generic.operands[inputs]
    terminator = body.last_op
    assert terminator is not None

    inside = _spelling(generic, tests[0])
    seen: SSAValue = body.insert_arg(builtin.i1, len(body.args))
    for test in tests:
        seen = _either(inside, seen, test)
    Rewriter.insert_op(inside.ops, InsertPoint.before(terminator))
    terminator.operands = [*terminator.operands, seen]

    outside = _spelling(generic, output)
    none_yet = outside.constant(0, with_element(output.type, builtin.i1))
    maps = attribute(generic, "indexing_maps")
    assert isinstance(maps, builtin.ArrayAttr)
    properties = {
        **generic.attributes,
        **generic.properties,
        "indexing_maps": builtin.ArrayAttr([*maps.data, maps.data[inputs]]),
        "operandSegmentSizes": builtin.DenseArrayBase.from_list(builtin.i32, [inputs, outputs + 1]),
    }
    own = {name: properties.pop(name) for name in ("indexing_maps", "iterator_types", "operandSegmentSizes")}
    wider = create(
        "linalg.generic",
        [*generic.operands, none_yet],
        [*generic.result_types, none_yet.type],
        own,
        attributes=properties,
        regions=[generic.detach_region(0)],
        location=generic.location,
    )
    Rewriter.replace_op(generic, [*outside.ops, wider], wider.results[:-1])
    return _insert([flag_op(wider.results[-1], label)], wider.results[-1], wider)
