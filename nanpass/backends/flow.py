"""Where a value that no op computes comes from, and which values may hold an inf on purpose."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.dialects.checks import HELD_INF
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.tables import role_of
from nanpass.ir.ops import op_name
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import is_float
from nanpass.transforms.analysis.accesses import operands_read
from nanpass.transforms.analysis.bad_constants import BadConstants
from nanpass.transforms.analysis.checkable import may_be_bad
from nanpass.transforms.analysis.structure import References, is_function, terminators, walk

_HANDS_INFS_ON = frozenset(
    {Role.MOVE, Role.SELECT, Role.EXACT, Role.KEEPING, Role.CAST, Role.STRUCTURED, Role.SORT}
)


def float_inputs(op: Operation) -> list[SSAValue]:
    """The values from outside the op that it or its regions read, and that can hold a NaN or an inf."""
    values = list(operands_read(op))
    if op.regions:
        inner = (value for child in walk(op) if child is not op for value in child.operands)
        values += (value for value in inner if not op.is_ancestor(value.owner))
    return list(filter(may_be_bad, dict.fromkeys(values)))


class Flow:
    def __init__(self, entry: Operation, ops: Sequence[Operation], references: References) -> None:
        self.entry, self._ops = entry, ops
        self.constants = BadConstants(references)
        self.sole_calls = {
            users[0] for symbol, users in references.users.items() if len(users) == 1 and is_function(symbol)
        }
        self.sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        """For block arguments and the results of control flow: every value that they may be a copy of."""
        for op in ops:
            if is_function(op):
                continue
            if role_of(op_name(op)) is Role.CONTROL:
                for holder in references.functions(op) or [op]:
                    self._link_control(op, holder)
            elif op.regions:
                self._link_body(op)

    def _link_control(self, op: Operation, holder: Operation) -> None:
        """Bounds and conditions come first, so what a call, loop or branch hands on lines up from the end."""
        given = [op.operands, *(terminator.operands for terminator in terminators(holder))]
        arguments = [region.blocks[0].args for region in holder.regions if region.blocks]
        if holder is not op:
            pairs = [(arguments[0], given[0]), *((op.results, values) for values in given[1:])]
        else:
            pairs = [(targets, values) for targets in (*arguments, op.results) for values in given]
        for targets, values in pairs:
            for target, value in zip(reversed(targets), reversed(tuple(values))):
                self.sources[target].append(value)

    def _link_body(self, op: Operation) -> None:
        for block in (block for region in op.regions for block in region.blocks):
            yielded = tuple(block.last_op.operands) if block.last_op else ()
            if op_name(op).startswith("linalg.") and len(block.args) == len(op.operands):
                pairs = [*zip(block.args, op.operands), *zip(reversed(block.args), reversed(yielded))]
            else:
                pairs = [(argument, value) for argument in block.args for value in (*op.operands, *yielded)]
            for argument, value in pairs:
                self.sources[argument].append(value)

    def masked_values(self, infinite_arguments: Collection[int], *, pessimistic: bool) -> set[SSAValue]:
        """The values that are expected to hold an intended inf.

        This is a guess, and either mistake is safe: one left out causes a needless replay, and one too many
        gets costlier checks. Unless `pessimistic`, a reduction or a function such as `exp` ends a mask.
        """
        masked: set[SSAValue] = set()
        arguments = self.entry.regions[0].blocks[0].args
        pending: list[SSAValue] = [arguments[position] for position in infinite_arguments]
        for op in self._ops:
            if role_of(op_name(op)) is Role.CONSTANT and self.constants.kinds(op) & HELD_INF:
                pending += op.results
        copies = defaultdict(list)
        for target, values in self.sources.items():
            for value in values:
                copies[value].append(target)
        while pending:
            value = pending.pop()
            if value not in masked and is_float(optional_dtype(value.type)):  # type: ignore[arg-type]
                masked.add(value)
                pending += copies[value]
                for use in value.uses:
                    pending += _masked_results(use.operation, use.index, masked, pessimistic)
        return masked


def _masked_results(
    op: Operation, position: int, masked: set[SSAValue], pessimistic: bool
) -> Iterator[OpResult]:
    """The results that the mask in one operand of `op` reaches."""
    role, parent = role_of(op_name(op)), op.parent_op()
    if role is Role.CONTROL:
        # A scalar body gives its results through its terminator; `Flow.sources` covers control flow.
        if parent is not None and op.next_op is None and not is_function(parent):
            owner = role_of(op_name(parent))
            if owner in (Role.STRUCTURED, Role.MOVE) or (pessimistic and owner is not Role.CONTROL):
                yield from parent.results[position : position + 1]
    elif pessimistic:
        yield from op.results
    elif role is Role.PICK:
        yield from op.results if all(operand in masked for operand in op.operands) else ()
    elif role is Role.ARITHMETIC:
        yield from op.results if position == 0 and len(op.operands) > 1 else ()  # a mask over a temperature
    elif role in _HANDS_INFS_ON and not (op.regions and op_name(op).startswith("linalg.")):
        yield from op.results
