"""Passes the status through blocks, branches, loops and calls."""

from collections import ChainMap, Counter
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import MemRefType, TensorType, i32
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.interpreter.rows import facts_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.meshes import Mesh, manual_axes, shardings
from nanpass.ir.ops import op_name
from nanpass.ir.types import shape_of
from nanpass.semantics.facts import Control
from nanpass.transforms.lowering.checks.probes import Probe, Prober, refusal
from nanpass.transforms.lowering.checks.signatures import (
    add_argument,
    add_operand,
    add_result,
    add_to_successor,
    update,
    with_sharding,
)
from nanpass.transforms.lowering.checks.stablehlo_status import StablehloStatus, least_nonzero
from nanpass.transforms.lowering.checks.status_writer import StatusFlag, StatusWriter

# The status so far. None stands for the clean one, which need not be merged with what comes next.
Current = SSAValue | None

_UNREACHABLE = ("llvm.unreachable", "ub.unreachable")


class StatusCarrier:
    def __init__(self, writer: StatusWriter, prober: Prober, checks: Sequence[Operation]) -> None:
        """Erases the checks that cannot fail. They keep their numbers, and their flags stay 0."""
        self.writer, self.prober = writer, prober
        self.numbers = {check: number for number, check in enumerate(checks)}
        self.carriers: set[Operation] = set()
        """The functions, calls and ops with regions in which a check runs."""
        self._scanned: ChainMap[SSAValue, SSAValue] = ChainMap()
        self.probes = dict.fromkeys(check for check in checks if self.prober.probe(check))
        for check in checks:
            if check not in self.probes:
                Rewriter.erase_op(check)

    def passes_through(self, op: Operation) -> bool:
        return self._rule(op) is not None

    def _rule(self, op: Operation) -> Callable[[Operation, Current], SSAValue] | None:
        if op_name(op) == "func.call":
            return self.call
        if op_name(op) == "sdy.manual_computation":
            return self.on_each_device if isinstance(self.writer, StablehloStatus) else None
        match facts_of(op).control:
            case Control.BRANCHES:
                return self.branches
            case Control.COUNTED_LOOP | Control.WHILE:
                return self.loop
            case Control.TESTED_LOOP:
                return self.loop_with_condition
        return None

    def carry_through_region(self, region: Region, status: Current = None) -> None:
        """Makes the region hand its status on, as the last operand of its terminators."""
        edges = Counter(target for block in region.blocks for target in _terminator(block).successors)
        # A block that one earlier block leads to sees that block's status; any other takes an argument.
        starts: dict[Block | None, Current] = {region.first_block: status}
        for block in region.blocks:
            if block not in starts:
                starts[block] = add_argument(block, self.writer.type)
            end, last = self._carry_through_block(block, starts[block]), _terminator(block)
            for position, target in enumerate(last.successors):
                if edges[target] == 1 and target not in starts:
                    starts[target] = end
                else:
                    add_to_successor(last, position, self._value(OpBuilder.before(last), end))
            if not last.successors and op_name(last) not in _UNREACHABLE:
                add_operand(last, self._value(OpBuilder.before(last), end))

    def _carry_through_block(self, block: Block, status: Current) -> Current:
        self._scanned = self._scanned.new_child()
        run: list[StatusFlag] = []
        for op in list(block.ops):
            if op in self.probes:
                probe = self.prober.probe(op)
                assert probe is not None
                run.append(self._flag(OpBuilder.before(op), self.numbers[op], probe))
                Rewriter.erase_op(op)
            elif op in self.carriers and (rule := self._rule(op)):
                status = rule(op, self._finish(OpBuilder.before(op), status, run))
                run = []
        self._scanned = self._scanned.parents
        return self._finish(OpBuilder.before(_terminator(block)), status, run)

    def _flag(self, builder: OpBuilder, number: int, probe: Probe) -> StatusFlag:
        found, *held = (
            self._kinds(builder, value) for value in (self.prober.source(probe.value), *probe.reads)
        )
        return StatusFlag(number, probe.wanted, found, held)

    def _kinds(self, builder: OpBuilder, value: SSAValue) -> SSAValue:
        """A value is scanned once for all the checks that look at it, but a memref may have changed."""
        if value not in self._scanned or isinstance(value.type, MemRefType):
            known = self.prober.known_kinds(value)
            writer = self.writer
            kinds = writer.kinds_of(builder, value) if known is None else writer.known_kinds(builder, known)
            self._scanned[value] = kinds
        return self._scanned[value]

    def _finish(self, builder: OpBuilder, status: Current, run: Sequence[StatusFlag]) -> Current:
        if not run:
            return status
        return (
            self.writer.assemble(builder, run) if status is None else self.writer.extend(builder, status, run)
        )

    def _merge(self, builder: OpBuilder, earlier: Current, later: SSAValue) -> SSAValue:
        return later if earlier is None else self.writer.merge(builder, earlier, later)

    def _value(self, builder: OpBuilder, status: Current) -> SSAValue:
        return self.writer.clean(builder) if status is None else status

    # Each rule takes the status before the op, and gives the status after it.

    def call(self, op: Operation, status: Current) -> SSAValue:
        return self._merge(OpBuilder.after(op), status, op.results[-1])

    def branches(self, op: Operation, status: Current) -> SSAValue:
        for region in op.regions:
            if not region.blocks:  # an `if` without `else`
                region.add_block(Block([type(_terminator(op.regions[0].block)).create(location=op.location)]))
            self.carry_through_region(region, status)
        return add_result(op, self.writer.type)

    def loop(self, op: Operation, status: Current) -> SSAValue:
        add_operand(op, self._value(OpBuilder.before(op), status))
        for region in op.regions:
            self.carry_through_region(region, add_argument(region.block, self.writer.type))
        return add_result(op, self.writer.type)

    def loop_with_condition(self, op: Operation, status: Current) -> SSAValue:
        """The first region gives only a truth value, so any checks in it have to move out."""
        condition, body = (region.block for region in op.regions)
        checked = self._carry_through_block(condition, None)
        carried = add_argument(body, self.writer.type)
        builder, last = OpBuilder.before(op), _terminator(body)
        after_body = self._carry_through_block(body, carried)
        if checked is not None:
            # It runs just as often before the loop and at the end of the body. The loop carries its answer.
            if not op.operand_types == condition.arg_types == last.operand_types:
                raise refusal(op, "its condition holds checks, and its operands change type")
            status = self._evaluate_before(op, condition, checked, status)
            after_body = self._evaluate_before(last, condition, checked, after_body)
            answer = add_argument(condition, op.operands[-1].type)
            body.insert_arg(answer.type, len(body.args) - 1)
            add_result(op, answer.type)
            _terminator(condition).operands = [answer]
            for inner in reversed(list(condition.ops)[:-1]):
                condition.erase_op(inner)
        add_argument(condition, self.writer.type)
        add_operand(op, self._value(builder, status))
        add_operand(last, self._value(OpBuilder.before(last), after_body))
        return add_result(op, self.writer.type)

    def _evaluate_before(
        self, user: Operation, condition: Block, checked: SSAValue, status: Current
    ) -> SSAValue:
        """Runs a copy of `condition` on the user's operands, and adds its answer to them."""
        builder = OpBuilder.before(user)
        copies: dict[SSAValue, SSAValue] = dict(zip(condition.args, user.operands))
        *ops, last = condition.ops
        for op in ops:
            builder.insert(op.clone(copies))
        add_operand(user, copies.get(last.operands[0], last.operands[0]))
        return self._merge(builder, status, copies[checked])

    def on_each_device(self, op: Operation, status: Current) -> SSAValue:
        # The body is isolated from the values around it.
        outer, self._scanned = self._scanned, ChainMap()
        self.carry_through_region(op.regions[0])
        self._scanned, builder = outer, OpBuilder.after(op)
        return self._merge(builder, status, status_of_all_devices(builder, op))


def _terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def status_of_all_devices(after: OpBuilder, op: Operation) -> SSAValue:
    """Makes the status that the body returns a row of a new result, and joins the rows.

    Devices have no common order, so the first failure is the one that comes first in the table.
    """
    last = op.regions[0].block.last_op
    assert last is not None
    *results, status = last.operands
    (length,) = shape_of(status.type)
    last.operands = [*results, StablehloBuilder(OpBuilder.before(last)).reshape(status, (1, length))]

    named = [*shardings(op, "in_shardings"), *shardings(op, "out_shardings")]
    if not named:
        raise refusal(op, "its body holds checks, and it names no mesh")
    mesh, axes = named[0].mesh, manual_axes(op)
    rows = add_result(op, TensorType(i32, [Mesh.named(op, mesh).count(axes), length]))
    update(op, "out_shardings", lambda old: with_sharding(old, ["{" + ", ".join(axes) + "}", "{}"], mesh))
    return least_nonzero(StablehloBuilder(after), rows)
