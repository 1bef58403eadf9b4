"""Tells a function's inputs from its outputs, whose old contents are no fault.

An argument is followed through views, loops and calls to the ops that access it. It is an output if it is
written before it is read. If that write covers only a part, a later read may still see the caller's elements:

    memref.store %x, %out[%i]       // an output, so nothing looks at it on entry
    %y = memref.load %out[%j]       // but what is read here has to be checked
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.analysis.accesses import destinations, is_memref, operands_read
from nanpass.analysis.conventions import (
    hands_to_device,
)
from nanpass.analysis.flow import Flow
from nanpass.analysis.in_place import is_tensor
from nanpass.analysis.library_calls import is_plain_call
from nanpass.analysis.masks import outermost
from nanpass.dialects.checks import is_instrumentation
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.ops import entry_block
from nanpass.semantics.roles import Role


class Read(NamedTuple):
    op: Operation
    value: SSAValue


@dataclass
class Usage:
    is_input: bool = True
    """Whether all of the argument can be checked as the function is entered."""
    reads: list[Read] = field(default_factory=list)
    """If not: where the caller's elements may be read."""
    views: list[SSAValue] = field(default_factory=list)
    """If not: the values that may still hold those elements."""


class _Access(NamedTuple):
    # The positions of the calls that lead to the op, and its own.
    when: tuple[int, ...]
    writes: bool
    op: Operation
    value: SSAValue


class Arguments:
    def __init__(self, module: Operation, kernels: Mapping[Operation, Operation]) -> None:
        self._module, self._kernels = module, kernels

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self._module)

    @cached_property
    def _positions(self) -> dict[Operation, int]:
        return {op: position for position, op in enumerate(self._flow.ops)}

    def usage(self, argument: BlockArgument) -> Usage:
        views, accesses = self._follow(argument)
        reads = [access for access in accesses if not access.writes]
        if is_tensor(argument):
            # A write makes a new tensor, and leaves the old one for others to read.
            unwritten, _ = self._follow(argument, through_writes=False)
            is_input = len(reads) == len(accesses) or any(read.value in unwritten for read in reads)
        elif any(hands_to_device(access.op) or access.op in self._kernels for access in accesses):
            is_input = False
            reads = [read for read in reads if read.op in self._kernels or not hands_to_device(read.op)]
        else:
            first = min(accesses, key=lambda access: (access.when, access.writes), default=None)
            is_input = first is None or not first.writes
            if first is not None and not is_input and _overwrites(first, argument):
                reads = []
        return Usage() if is_input else Usage(False, [Read(read.op, read.value) for read in reads], views)

    def _follow(
        self, argument: BlockArgument, through_writes: bool = True
    ) -> tuple[list[SSAValue], list[_Access]]:
        """The values that hold the argument's elements, and the ops that read or write them."""
        function, accesses = argument.block.parent_op(), []
        calls: dict[SSAValue, tuple[int, ...]] = {argument: ()}
        pending: list[SSAValue] = [argument]
        while pending:
            value = pending.pop()
            for use in value.uses:
                op, path = use.operation, calls[value]
                returns = op.next_op is None and op.parent_op() is function and role_of(op) is Role.CONTROL
                if is_instrumentation(op) or _has_no_access(op) or (returns and not op.successors):
                    continue
                views = list(self._views(op, use.index))
                if not views:
                    in_part = facts_of(op).writes_part == use.index
                    writes = in_part or value not in operands_read(op)
                    if writes and not (in_part or value in destinations(op)):
                        continue  # a linalg op takes it for its shape
                    when = (*path, self._positions[op]) if is_memref(argument) else ()
                    accesses.append(_Access(when, writes, op, value))
                    views = list(outermost(op).results) if in_part and through_writes else []
                elif op.regions and not through_writes:
                    views = [view for view in views if view.owner is not op]  # a loop is taken to run
                elif is_plain_call(op):
                    path = (*path, self._positions[op])
                for view in views:
                    if view not in calls:
                        calls[view] = path
                        pending.append(view)
        return list(calls), accesses

    def _views(self, op: Operation, position: int) -> Iterator[SSAValue]:
        """The values that stand for the operand's elements, if the op itself reads none."""
        facts, role = facts_of(op), role_of(op)
        if facts.shares_outputs:
            output = position - len(op.operands)
            yield from (op.regions[0].block.args[output], op.results[output])
        elif role is Role.CONTROL or op.successors:
            holder = op if op.regions or op.successors or op.next_op is not None else op.parent_op()
            if holder is not None and (self._flow.follows(holder) or holder in self._flow.references.users):
                yield from self._flow.targets(op, position)
        elif position == 0 and (facts.is_view or (role.only_moves and any(map(is_memref, op.results)))):
            yield op.results[0]


def _has_no_access(op: Operation) -> bool:
    return role_of(op) is Role.SHAPE or (facts_of(op).has_no_access and not op.results)


def _overwrites(write: _Access, argument: BlockArgument) -> bool:
    """Whether the write always runs, and leaves nothing of what the argument held."""
    function = argument.block.parent_op()
    assert function is not None
    return (
        write.value is argument
        and write.op.parent is entry_block(function)
        and facts_of(write.op).writes_part is None
    )
