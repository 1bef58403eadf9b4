"""Moves the checks of small values out of StableHLO's loops.

In a tiny loop, to update the status costs a good part of each iteration. So the loop carries the bad elements
that the value has had so far, which takes one select, and those are checked when it ends.
"""

import math
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import TensorType, bf16, f16, f32, f64, i1, i8
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.dialects.checks import CheckOp
from nanpass.interpreter.jumps import LOOP
from nanpass.interpreter.rows import facts_of
from nanpass.ir.attributes import decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.functions import References, is_function, is_public
from nanpass.ir.ops import op_name, terminators, walk
from nanpass.ir.types import element_type, is_static, shape_of
from nanpass.semantics.facts import Control
from nanpass.transforms.lowering.checks.signatures import (
    add_argument,
    add_function_result,
    add_operand,
    add_result,
)
from nanpass.transforms.lowering.flag_op import add_flag

_MOST_ELEMENTS = 256
_TYPES = (f64, f32, f16, bf16, i1)


def hoist_checks(module: Operation, about: dict[Operation, Operation]) -> None:
    """`about` has the checks that may move, each with the op that it is about. It gets the new ones."""
    users = References(walk(module)).users
    for check in list(about):
        value, hoister = check.operands[0], _Hoister(users, check)
        if _is_small(value) and hoister.can_leave_loop(check):
            subject = about.pop(check)
            for op, carried in hoister.lifted(check, hoister.carried(value)):
                about[hoister.check(StablehloBuilder(OpBuilder.after(op)), carried)] = subject
            Rewriter.erase_op(check)


def _is_small(value: SSAValue) -> bool:
    is_plain = isinstance(value.type, TensorType) and element_type(value.type) in _TYPES
    return is_plain and is_static(value.type) and math.prod(shape_of(value.type)) <= _MOST_ELEMENTS


class _Hoister:
    def __init__(self, users: Mapping[Operation, list[Operation]], check: Operation) -> None:
        self._users, self._check = users, check

    def carried(self, value: SSAValue) -> SSAValue:
        """A flag's truth values are carried as integers."""
        if isinstance(self._check, CheckOp):
            return value
        return StablehloBuilder(OpBuilder.before(self._check)).cast("stablehlo.convert", value, i8)

    def check(self, hlo: StablehloBuilder, carried: SSAValue) -> Operation:
        own = self._check
        if not isinstance(own, CheckOp):
            return add_flag(hlo.builder, hlo.compare("ne", carried, 0), decoded(own, "label"))
        return hlo.builder.add(CheckOp(carried, own.label.data, nan=own.finds_nan, inf=own.finds_inf))

    def _merged(self, hlo: StablehloBuilder, before: SSAValue, value: SSAValue) -> SSAValue:
        if not isinstance(self._check, CheckOp):
            return hlo.or_(before, value)
        if not self._check.finds_inf:
            return hlo.select(hlo.is_nan(value), value, before)
        size = hlo.apply("stablehlo.abs", value)
        if not self._check.finds_nan:
            return hlo.select(hlo.compare("oeq", size, math.inf), value, before)
        return hlo.select(hlo.or_(hlo.compare("olt", size, math.inf), hlo.is_nan(before)), before, value)

    def can_leave_loop(self, op: Operation, callers: tuple[Operation, ...] = ()) -> bool:
        """Whether a value beside the op can be handed outward as far as the end of a loop."""
        around = op.parent_op()
        assert around is not None
        if op_name(around) == LOOP:
            return op.parent is around.regions[1].block
        if not is_function(around):
            is_branch = (
                op_name(around).startswith("stablehlo.") and facts_of(around).control is Control.BRANCHES
            )
            return is_branch and self.can_leave_loop(around, callers)
        users = self._users[around]
        if is_public(around) or around in callers or any(op_name(user) != "func.call" for user in users):
            return False
        return len(around.regions[0].blocks) == 1 and any(
            self.can_leave_loop(it, (*callers, around)) for it in users
        )

    def lifted(self, op: Operation, value: SSAValue) -> Sequence[tuple[Operation, SSAValue]]:
        """The ops outside all loops that give what `value`, beside `op`, has held. Each with that result."""
        if not self.can_leave_loop(op):
            return [(op, value)]
        around, block = op.parent_op(), op.parent
        assert around is not None and block is not None and (end := block.last_op) is not None
        if is_function(around):
            add_operand(end, value)
            add_function_result(around, value.type)
            return [
                each
                for call in self._users[around]
                for each in self.lifted(call, add_result(call, value.type))
            ]
        if op_name(around) == LOOP:
            add_operand(around, _zeros_before(around, value))
            _, before = (add_argument(region.block, value.type) for region in around.regions)
            add_operand(end, self._merged(StablehloBuilder(OpBuilder.before(end)), before, value))
        else:
            for each in terminators(around):
                add_operand(each, value if each is end else _zeros_before(each, value))
        return self.lifted(around, add_result(around, value.type))


def _zeros_before(op: Operation, like: SSAValue) -> SSAValue:
    return StablehloBuilder(OpBuilder.before(op)).splat(0, like)
