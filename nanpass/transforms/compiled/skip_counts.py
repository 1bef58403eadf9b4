"""Makes a training loop count the updates in a row that its guard skips, and fail at too many.

The count is one more integer that loops, branches and calls hand on. What the guard tests is checked through
a select on the count. A branch would have XLA copy the gradients, and take up to three times as long.
"""

from collections.abc import Iterator

from xdsl.dialects.builtin import TensorType, i1, i32
from xdsl.ir import Block, Operation, SSAValue

from nanpass.analysis.comparisons import producer
from nanpass.analysis.update_guards import LoopedGuards, looped_guards
from nanpass.dialects.checks import CheckOp
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.extract import extract_function
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import op_name, walk
from nanpass.ir.types import element_type, shape_of
from nanpass.origins.name_stacks import is_transposed
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role
from nanpass.transforms.lowering.checks.signatures import (
    add_argument,
    add_function_argument,
    add_function_result,
    add_operand,
    add_result,
    update,
    with_sharding,
)

_COUNT = TensorType(i32, ())


def count_skips(entry: Operation, most: int, label: str) -> None:
    """`entry` must be its module's one public function. A program without such a guard stays as it is."""
    module = entry.parent_op()
    assert module is not None
    ops = list(walk(module))
    if not any(facts_of(op).control is Control.TESTED_LOOP for op in ops):
        return
    # The search gives each call a function of its own, so it is first made in a copy.
    if any(is_transposed([op]) for op in ops) and _guards(extract_function(entry)[1]).choices:
        _Counter(entry, _guards(entry), most, label).run()


def _guards(entry: Operation) -> LoopedGuards:
    return looped_guards(entry, is_transposed)


def _can_carry(op: Operation) -> bool:
    if op_name(op) == "sdy.manual_computation":
        return bool(op.operands and op.results)  # their shardings name the mesh
    return op_name(op) == "func.call" or facts_of(op).control in (Control.BRANCHES, Control.TESTED_LOOP)


class _Counter:
    def __init__(self, entry: Operation, guards: LoopedGuards, most: int, label: str) -> None:
        module = entry.parent_op()
        assert module is not None
        self._entry, self._most, self._label, self._references = entry, most, label, References(walk(module))
        self._tests, self._choices, self._scales = guards
        around = [self._holders(op) for op in (*self._tests, *self._choices, *self._scales)]
        self._carriers = {op for holders in around for op in holders}
        self._has_counted = False

    def run(self) -> None:
        if all(map(_can_carry, self._carriers)) and all(map(self._truth, self._choices)):
            block = self._entry.regions[0].block
            assert block.first_op is not None
            self._through(block, StablehloBuilder(OpBuilder.before(block.first_op)).scalar(0, i32))

    def _holders(self, op: Operation) -> Iterator[Operation]:
        """The ops around it in the entry, with a call in the place of each function."""
        while (holder := op.parent_op()) is not self._entry:
            assert holder is not None
            yield (op := self._references.users[holder][0] if is_function(holder) else holder)

    def _through(self, block: Block, count: SSAValue) -> SSAValue:
        for op in list(block.ops):
            if op in self._tests:
                self._check(op, count)
            if op in self._carriers:
                count = self._into(op, count)
            if op in self._choices:
                count = self._after_choice(op, count)
            if op in self._scales:
                count = self._after_scale(op, count)
        return count

    def _into(self, op: Operation, count: SSAValue) -> SSAValue:
        if facts_of(op).control is Control.BRANCHES:
            starts = [(region.block, count) for region in op.regions]
        elif (callee := self._references.callee(op)) is not None:
            add_operand(op, count)
            add_function_result(callee, _COUNT)
            starts = [(callee.regions[0].block, add_function_argument(callee, _COUNT))]
        else:
            add_operand(op, count)
            starts = [(region.block, add_argument(region.block, _COUNT)) for region in op.regions][-1:]
            for name in ("in_shardings", "out_shardings"):
                update(op, name, lambda old: with_sharding(old, []))
        for block, start in starts:
            assert block.last_op is not None
            add_operand(block.last_op, self._through(block, start))
        return add_result(op, _COUNT)

    def _check(self, test: Operation, count: SSAValue) -> None:
        hlo = StablehloBuilder(builder := OpBuilder.before(test))
        is_last = hlo.compare("sge", count, self._most - 1)
        builder.add(CheckOp(hlo.select(is_last, self._tests[test], 0), self._label))

    def _after_choice(self, op: Operation, count: SSAValue) -> SSAValue:
        """Of several guards, the first counts, and any that does not skip ends the count."""
        hlo, truth = StablehloBuilder(OpBuilder.after(op)), self._truth(op)
        assert truth is not None
        # A branch's number picks its arm. A truth value picks the first if it holds.
        arm = self._choices[op]
        number = 1 - arm if element_type(truth.type) == i1 else arm
        skips = hlo.compare("eq", hlo.cast("stablehlo.convert", hlo.reshape(truth, ()), i32), number)
        more, self._has_counted = int(not self._has_counted), True
        return hlo.select(skips, hlo.apply("stablehlo.add", count, more), 0)

    def _after_scale(self, select: Operation, count: SSAValue) -> SSAValue:
        """While a skip still lowers a loss scale that is above 1, the limit is not reached."""
        hlo, scale = StablehloBuilder(OpBuilder.after(select)), select.results[0]
        is_lowered = hlo.compare("olt", scale, hlo.apply("stablehlo.maximum", *select.operands[1:]))
        is_high = hlo.reshape(hlo.and_(is_lowered, hlo.compare("ogt", scale, 1)), ())
        return hlo.select(is_high, hlo.apply("stablehlo.minimum", count, self._most - 3), count)

    def _truth(self, choice: Operation) -> SSAValue | None:
        """The scalar that decides it, if its own function has one."""
        value = choice.operands[0]
        while max(shape_of(value.type), default=1) > 1:
            if (op := producer(value)) is None or role_of(op) is not Role.MOVE:
                return None
            value = op.operands[0]
        return value
