"""Passes the status through blocks, branches, loops and calls."""

from collections import ChainMap, Counter
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, Region, SSAValue

from nanpass.ir.ops import op_name
from nanpass.transforms.lowering.emitter import Emitter
from nanpass.transforms.lowering.flags import Flag, StatusWriter
from nanpass.transforms.lowering.manual_sharding import status_of_all_devices
from nanpass.transforms.lowering.probes import Planner, Probe, refusal, source_of
from nanpass.transforms.lowering.stablehlo_status import StablehloStatus
from nanpass.transforms.lowering.widening import add_argument, add_operand, add_result, add_to_successor

# The status so far. None stands for the clean one, which need not be merged with what comes next.
Current = SSAValue | None

_UNREACHABLE = ("llvm.unreachable", "ub.unreachable")


class Threader:
    def __init__(self, writer: StatusWriter, checks: Sequence[Operation]) -> None:
        """Erases the checks that cannot fail. They keep their numbers, and their flags stay 0."""
        self.writer, self.planner = writer, Planner()
        self.numbers = {check: number for number, check in enumerate(checks)}
        self.carriers: set[Operation] = set()
        """The functions, calls and ops with regions in which a check runs."""
        self._scanned: ChainMap[SSAValue, SSAValue] = ChainMap()
        self.probes = dict.fromkeys(check for check in checks if self.planner.probe(check))
        for check in checks:
            if check not in self.probes:
                Emitter.before(check).block.erase_op(check)

    def passes_through(self, op: Operation) -> bool:
        if op_name(op) == "sdy.manual_computation":
            return isinstance(self.writer, StablehloStatus)
        return op_name(op) in _RULES

    def thread_region(self, region: Region, status: Current = None) -> None:
        """Makes the region hand its status on, as the last operand of its terminators."""
        edges = Counter(target for block in region.blocks for target in _terminator(block).successors)
        # A block that one earlier block leads to sees that block's status; any other takes an argument.
        starts: dict[Block | None, Current] = {region.first_block: status}
        for block in region.blocks:
            if block not in starts:
                starts[block] = add_argument(block, self.writer.type)
            end, last = self._thread_block(block, starts[block]), _terminator(block)
            for position, target in enumerate(last.successors):
                if edges[target] == 1 and target not in starts:
                    starts[target] = end
                else:
                    add_to_successor(last, position, self._value(Emitter.before(last), end))
            if not last.successors and op_name(last) not in _UNREACHABLE:
                add_operand(last, self._value(Emitter.before(last), end))

    def _thread_block(self, block: Block, status: Current) -> Current:
        self._scanned = self._scanned.new_child()
        run: list[Flag] = []
        for op in list(block.ops):
            if op in self.probes:
                probe = self.planner.probe(op)
                assert probe is not None
                run.append(self._flag(Emitter.before(op), self.numbers[op], probe))
                block.erase_op(op)
            elif op in self.carriers:
                status = _RULES[op_name(op)](self, op, self._finish(Emitter.before(op), status, run))
                run = []
        self._scanned = self._scanned.parents
        return self._finish(Emitter.before(_terminator(block)), status, run)

    def _flag(self, emitter: Emitter, number: int, probe: Probe) -> Flag:
        found, *held = (self._kinds(emitter, value) for value in (source_of(probe.value), *probe.reads))
        return Flag(number, probe.wanted, found, held)

    def _kinds(self, emitter: Emitter, value: SSAValue) -> SSAValue:
        """A value is scanned once for all the checks that look at it, but a memref may have changed."""
        if value not in self._scanned or isinstance(value.type, MemRefType):
            known = self.planner.known_kinds(value)
            writer = self.writer
            kinds = writer.kinds_of(emitter, value) if known is None else writer.known_kinds(emitter, known)
            self._scanned[value] = kinds
        return self._scanned[value]

    def _finish(self, emitter: Emitter, status: Current, run: Sequence[Flag]) -> Current:
        if not run:
            return status
        return (
            self.writer.assemble(emitter, run) if status is None else self.writer.extend(emitter, status, run)
        )

    def _merge(self, emitter: Emitter, earlier: Current, later: SSAValue) -> SSAValue:
        return later if earlier is None else self.writer.merge(emitter, earlier, later)

    def _value(self, emitter: Emitter, status: Current) -> SSAValue:
        return self.writer.clean(emitter) if status is None else status

    # Each rule takes the status before the op, and gives the status after it.

    def call(self, op: Operation, status: Current) -> SSAValue:
        return self._merge(Emitter.after(op), status, op.results[-1])

    def branches(self, op: Operation, status: Current) -> SSAValue:
        for region in op.regions:
            if not region.blocks:  # an `if` without `else`
                region.add_block(Block([type(_terminator(op.regions[0].block)).create(location=op.location)]))
            self.thread_region(region, status)
        return add_result(op, self.writer.type)

    def loop(self, op: Operation, status: Current) -> SSAValue:
        add_operand(op, self._value(Emitter.before(op), status))
        for region in op.regions:
            self.thread_region(region, add_argument(region.block, self.writer.type))
        return add_result(op, self.writer.type)

    def loop_with_condition(self, op: Operation, status: Current) -> SSAValue:
        """The first region gives only a truth value, so any checks in it have to move out."""
        condition, body = (region.block for region in op.regions)
        checked = self._thread_block(condition, None)
        carried = add_argument(body, self.writer.type)
        emitter, last = Emitter.before(op), _terminator(body)
        after_body = self._thread_block(body, carried)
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
        add_operand(op, self._value(emitter, status))
        add_operand(last, self._value(Emitter.before(last), after_body))
        return add_result(op, self.writer.type)

    def _evaluate_before(
        self, user: Operation, condition: Block, checked: SSAValue, status: Current
    ) -> SSAValue:
        """Runs a copy of `condition` on the user's operands, and adds its answer to them."""
        emitter = Emitter.before(user)
        copies: dict[SSAValue, SSAValue] = dict(zip(condition.args, user.operands))
        *ops, last = condition.ops
        for op in ops:
            emitter.insert(op.clone(copies))
        add_operand(user, copies.get(last.operands[0], last.operands[0]))
        return self._merge(emitter, status, copies[checked])

    def on_each_device(self, op: Operation, status: Current) -> SSAValue:
        # The body is isolated from the values around it.
        outer, self._scanned = self._scanned, ChainMap()
        self.thread_region(op.regions[0])
        self._scanned, emitter = outer, Emitter.after(op)
        return self._merge(emitter, status, status_of_all_devices(emitter, op))


def _terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


_RULES: dict[str, Callable[[Threader, Operation, Current], SSAValue]] = {
    "func.call": Threader.call,
    **dict.fromkeys(("stablehlo.case", "stablehlo.if", "tosa.cond_if", "affine.if"), Threader.branches),
    **dict.fromkeys(("scf.if", "scf.index_switch", "scf.execute_region"), Threader.branches),
    **dict.fromkeys(("scf.for", "scf.while", "affine.for"), Threader.loop),
    **dict.fromkeys(("stablehlo.while", "tosa.while_loop"), Threader.loop_with_condition),
    "sdy.manual_computation": Threader.on_each_device,
}
