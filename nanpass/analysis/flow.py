"""Which operands are handed on unchanged to which values: through calls, regions and branches.

Each analysis that follows values reads this one relation, forward or backward. In

    %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f32 {
      %next = arith.addf %sum, %x : f32
      scf.yield %next : f32
    }

`%zero` and `%next` are the sources of both `%sum` and `%r`. The bounds are handed nowhere, and only steer.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue

from nanpass.analysis.accesses import operands_read
from nanpass.interpreter.rows import facts_of
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import loop_nest_body, terminators, walk
from nanpass.semantics.facts import Control

# An op, and the position of one of its operands.
Slot = tuple[Operation, int]


class Flow:
    def __init__(self, module: Operation) -> None:
        self.ops = list(walk(module))
        self.references = References(self.ops)
        self._sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        self._targets: dict[Slot, list[SSAValue]] = defaultdict(list)
        self._followed: set[Operation] = set()
        for op in self.ops:
            if (callee := self.references.callee(op)) is not None:
                self._link_call(op, callee)
            elif op.successors:
                self._link_successors(op)
            elif op.regions and not is_function(op):
                self._link_regions(op)

    def sources(self, value: SSAValue) -> Sequence[SSAValue]:
        """The values that this one may be a copy of; in a scalar body, a copy of an element of.

        There are none for a value that an op computes. A function's argument has those of its plain calls.
        """
        return self._sources.get(value, ())

    def targets(self, op: Operation, position: int) -> Sequence[SSAValue]:
        """The values that the operand may be copied to."""
        return self._targets.get((op, position), ())

    def follows(self, op: Operation) -> bool:
        """Whether the op's way of handing values on is known.

        If not, its results have no sources, and each argument of its regions has all that could be one.
        """
        return op in self._followed

    def steering(self, op: Operation) -> Iterator[SSAValue]:
        """The conditions and bounds that decide which values a branch or loop hands on."""
        for holder in (op, *terminators(op)):
            yield from (value for at, value in enumerate(holder.operands) if not self.targets(holder, at))

    def _link(self, giver: Operation, *receivers: Sequence[SSAValue]) -> None:
        """Bounds, conditions and counters come first, so operands and receivers line up from the end."""
        for values in receivers:
            for position, target in zip(reversed(range(len(giver.operands))), reversed(values)):
                self._link_one(giver, position, target)

    def _link_one(self, giver: Operation, position: int, target: SSAValue) -> None:
        self._sources[target].append(giver.operands[position])
        self._targets[giver, position].append(target)

    def _link_call(self, call: Operation, callee: Operation) -> None:
        self._followed.add(call)
        for position, argument in zip(range(len(call.operands)), callee.regions[0].blocks[0].args):
            self._link_one(call, position, argument)  # a variadic call has more operands
        for end in terminators(callee):
            self._link(end, call.results)

    def _link_successors(self, branch: Operation) -> None:
        arguments = [argument for block in branch.successors for argument in block.args]
        if facts_of(branch).branches:
            self._followed.add(branch)
            self._link(branch, arguments)
        else:
            self._link_all([branch], arguments)

    def _link_regions(self, op: Operation) -> None:
        entries = [region.first_block.args for region in op.regions if region.first_block is not None]
        ends, form = list(terminators(op)), facts_of(op).control
        if form in (Control.BRANCHES, Control.SCOPE):
            self._link(op, *entries)
            for end in ends:
                self._link(end, op.results)
        elif form is Control.COUNTED_LOOP:
            for giver in (op, *ends):
                self._link(giver, entries[0][1:], op.results)
        elif form is Control.WHILE:
            self._link(op, entries[0])
            self._link(ends[0], entries[1], op.results)
            self._link(ends[1], entries[0])
        elif form is Control.TESTED_LOOP:
            for giver in (op, ends[1]):
                self._link(giver, *entries, op.results)
        elif (block := loop_nest_body(op)) is not None:
            self._link_loop_nest(op, block, ends)
        else:
            self._link_all([op, *ends], [argument for arguments in entries for argument in arguments])
            return
        self._followed.add(op)

    def _link_loop_nest(self, op: Operation, body: Block, ends: Sequence[Operation]) -> None:
        """An output's argument also holds what the step before yielded, and its result what no step wrote."""
        self._link(op, body.args)
        for end in ends:
            self._link(end, body.args, op.results)
        read = operands_read(op)
        for position, result in zip(reversed(range(len(op.operands))), reversed(op.results)):
            if op.operands[position] in read:
                self._link_one(op, position, result)

    def _link_all(self, givers: Sequence[Operation], targets: Sequence[SSAValue]) -> None:
        for target in targets:
            for giver in givers:
                for position in range(len(giver.operands)):
                    self._link_one(giver, position, target)
