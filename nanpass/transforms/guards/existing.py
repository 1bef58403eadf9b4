"""Recognises the guards that a cast already has, whether this pass or the user wrote them."""

import math
import operator
from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue, Use

from nanpass.analysis.comparisons import comparison, constant_number, is_select, outcome_on_nan, producer
from nanpass.ir.ops import op_name
from nanpass.transforms.guards.bounds import IntegerRange

# A whole guard is three selects. A missed guard costs only a second one.
_MOST_SELECTS = 4
_REAL_PARTS = ("stablehlo.real", "mhlo.real")
_MIRRORED = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}


def nan_guards(cast: Operation) -> list[Operation]:
    """The tests that keep a NaN from the cast, or its result from being used. Empty if it is unguarded."""
    value = cast.operands[0]
    if test := replaces_nan(value) or _branches_on_nan(cast):
        return [test]
    tests, result = [], cast.results[0]
    for _ in range(_MOST_SELECTS):
        uses = list(result.uses)
        if not uses or not all(is_select(use.operation) and use.index for use in uses):
            return []
        for use in uses:
            condition = use.operation.operands[0]
            if any(_drops_on(use, outcome_on_nan(condition, tested)) for tested in _names(value, condition)):
                assert isinstance(condition.owner, Operation)
                tests.append(condition.owner)
        if len(tests) == len(uses):
            return tests
        if len(uses) > 1:
            return []
        result = uses[0].operation.results[0]
    return []


def is_clamped(cast: Operation, value: SSAValue, integers: IntegerRange, has_negatives: bool) -> bool:
    """Whether selects after the cast replace its result wherever the float `value` is out of range."""
    above, below = False, not has_negatives
    use = cast.results[0].get_unique_use()
    for _ in range(_MOST_SELECTS):
        if use is None or not is_select(use.operation) or not use.index:
            break
        for relation, bound in _limits(use, value):
            # The first whole number that does not fit must be dropped, and with it all that lie beyond.
            if relation.startswith("g"):
                above |= getattr(operator, relation)(integers.high + 1, bound)
            else:
                below |= getattr(operator, relation)(integers.low - 1, bound)
        use = use.operation.results[0].get_unique_use()
    return above and below


def _limits(use: Use, value: SSAValue) -> Iterator[tuple[str, float]]:
    """The `value relation bound` under which a select drops the operand at `use`."""
    condition = use.operation.operands[0]
    op = producer(condition)
    found = None if op is None else comparison(op)
    if found is None or use.index != 2 or (relation := found.predicate[1:]) not in _MIRRORED:
        return
    for tested in _names(value, condition):
        if found.lhs is tested and (bound := constant_number(found.rhs)) is not None:
            yield relation, bound
        elif found.rhs is tested and (bound := constant_number(found.lhs)) is not None:
            yield _MIRRORED[relation], bound


def _names(value: SSAValue, condition: SSAValue) -> Iterator[SSAValue]:
    """The value that a test must look at: the cast's operand, or its real part."""
    test = producer(condition)
    for operand in test.operands if test is not None else ():
        op = producer(operand)
        if operand is value or (op is not None and op_name(op) in _REAL_PARTS and op.operands[0] is value):
            yield operand


def _drops_on(use: Use, outcome: bool | None) -> bool:
    """Whether a select drops the operand at `use` when its condition has that outcome."""
    return outcome is not None and use.index == (2 if outcome else 1)


def unclamped(value: SSAValue) -> Iterator[SSAValue]:
    """The value, and what it was before each select that may put a finite constant in its place."""
    yield value
    for _ in range(_MOST_SELECTS):
        op = producer(value)
        if op is None or not is_select(op):
            return
        others = [choice for choice in op.operands[1:] if not _is_finite_constant(choice)]
        if len(others) != 1:
            return
        yield (value := others[0])


def replaces_nan(value: SSAValue) -> Operation | None:
    """The test in `isnan(x) ? constant : x`, which may have been clamped since."""
    return next(filter(None, map(_nan_replacement, unclamped(value))), None)


def _nan_replacement(value: SSAValue) -> Operation | None:
    op = producer(value)
    if op is not None and op_name(op) == "nanpass.replace_nan":
        return op if _is_finite_constant(op.operands[1]) else None
    if op is None or not is_select(op):
        return None
    condition, if_true, if_false = op.operands
    for outcome, replacement, tested in ((True, if_true, if_false), (False, if_false, if_true)):
        if outcome_on_nan(condition, tested) is outcome and _is_finite_constant(replacement):
            return producer(condition)
    return None


def _is_finite_constant(value: SSAValue) -> bool:
    number = constant_number(value)
    return number is not None and math.isfinite(number)


def _branches_on_nan(cast: Operation) -> Operation | None:
    """The test of an `scf.if` that runs the cast only for a number."""
    inner = cast
    while (parent := inner.parent_op()) is not None:
        if op_name(parent) == "scf.if":
            in_else = inner.parent_region() is not parent.regions[0]
            if outcome_on_nan(parent.operands[0], cast.operands[0]) is in_else:
                return producer(parent.operands[0])
        inner = parent
    return None
