"""The channels by which a value goes from one op to another without being computed with.

A reshape, a select, a call or a loop hands elements on exactly, in whichever type it is given. The operands
and values that must then have one type form a `Channel`. In

    %y = stablehlo.reshape %x
    %z = func.call @f(%y)

one holds the reshape's operand and `%y`, and another the call's operand and the argument of `@f`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from nanpass.analysis.flow import Flow, Slot
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import is_function
from nanpass.semantics.roles import Role
from nanpass.transforms.widening.call_tree import CallTree
from nanpass.transforms.widening.eligibility import Widths, obstacle


@dataclass(eq=False)
class Channel:
    slots: list[Slot] = field(default_factory=list)
    """Where elements enter."""
    values: list[SSAValue] = field(default_factory=list)
    """Where they come out."""


class Carriers:
    def __init__(self, tree: CallTree, widths: Widths) -> None:
        self._channels: dict[Slot | SSAValue, Channel] = {}
        self._ops: set[Operation] = set()
        flow, copies = Flow(tree.module), set(tree.callees.values())
        for op in tree.ops:
            narrow = [at for at, operand in enumerate(op.operands) if widths.is_narrow(operand)]
            if not narrow:
                continue
            if op in tree.callees or _is_followed(op, flow, copies):
                for position in narrow:
                    self._join([(op, position)], flow.targets(op, position))
            elif role_of(op).copies_elements and op.results and obstacle(op) is None:
                if tuple(op.operand_types) == tuple(op.result_types):  # a barrier hands on each by itself
                    for position in narrow:
                        self._join([(op, position)], [op.results[position]])
                else:
                    self._join([(op, at) for at in narrow], list(filter(widths.is_narrow, op.results)))

    def _join(self, slots: Sequence[Slot], values: Sequence[SSAValue]) -> None:
        if not values:
            return
        self._ops.update(op for op, _ in slots)
        channel = Channel(list(slots), [value for value in values if value not in self._channels])
        for known in dict.fromkeys(self._channels[value] for value in values if value in self._channels):
            channel.slots += known.slots
            channel.values += known.values
        self._channels.update(dict.fromkeys([*channel.slots, *channel.values], channel))

    def carries(self, op: Operation) -> bool:
        return op in self._ops

    def after(self, values: Iterable[SSAValue]) -> Iterator[Channel]:
        """The channels that these values' elements can go on to."""
        pending, seen = list(values), set()
        while pending:
            for use in pending.pop().uses:
                channel = self._channels.get((use.operation, use.index))
                if channel is not None and channel not in seen:
                    seen.add(channel)
                    pending += channel.values
                    yield channel

    def before(self, values: Iterable[SSAValue]) -> Iterator[Channel]:
        """The channels that these values' elements can have come by."""
        pending, seen = list(values), set()
        while pending:
            channel = self._channels.get(pending.pop())
            if channel is not None and channel not in seen:
                seen.add(channel)
                pending += (op.operands[position] for op, position in channel.slots)
                yield channel


def _is_followed(op: Operation, flow: Flow, copies: set[Operation]) -> bool:
    """A loop, a branch or one of their terminators; or the return of a function that is a copy."""
    is_terminator = op.next_op is None and not op.successors
    owner = op.parent_op() if is_terminator else op
    if owner is None or is_function(owner):
        return owner in copies
    return role_of(owner) is Role.CONTROL and flow.follows(owner) and not flow.references.functions(owner)
