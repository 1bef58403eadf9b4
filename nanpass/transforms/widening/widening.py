"""Computes some ops in a wider type.

    %e = exp %x : f16                      %w = extend %x : f16 to f32
    %r = reshape %e : f16        becomes   %e = exp %w : f32
    %l = log %r : f16                      %r = reshape %e : f32
                                           %l = log %r : f32
                                           %n = truncate %l : f32 to f16

if the `exp` and the `log` are chosen. First the values and operands that are to be wide are collected: those
of the chosen ops, and of the channels between them. Then a conversion goes wherever a value and an operand
that takes it disagree.
"""

from collections.abc import Collection, Iterable, Iterator

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.analysis.flow import Slot
from nanpass.interpreter.rows import role_of
from nanpass.ir.ops import loop_nest_body, op_name, terminators
from nanpass.semantics.roles import Role
from nanpass.transforms.widening.call_tree import CallTree
from nanpass.transforms.widening.carriers import Carriers
from nanpass.transforms.widening.edges import Edges
from nanpass.transforms.widening.eligibility import (
    Widths,
    computes,
    has_known_scalar_body,
    is_memory,
    obstacle,
    takes_either_type,
    unit_of,
)


class Widening:
    """A chosen op brings along the ops of its regions, and the op whose scalar body it is in."""

    def __init__(self, tree: CallTree, chosen: Iterable[Operation], wide: Attribute) -> None:
        self._tree, self._widths = tree, Widths(wide)
        self._carriers = Carriers(tree, self._widths)
        self._values: dict[SSAValue, None] = {}
        self._slots: dict[Slot, None] = {}
        self.ops: list[Operation] = []
        """The ops that are widened."""
        self.left_out: dict[Operation, str] = {}
        """The chosen ops that keep a narrow type, and why."""
        seen: set[Operation] = set()
        for unit in map(unit_of, chosen):
            if unit not in seen:
                parts = [part for part in tree.parts(unit) if part not in seen]
                seen.update(parts)
                self._choose(parts)
        self._choose_channels()

    def _choose(self, ops: Collection[Operation]) -> None:
        kept: set[Operation] = set()
        for op in ops:
            if op in kept or op in self._tree.callees or not computes(op):
                continue
            # A lookup in a scalar body would have its whole table converted, and gains nothing by that.
            is_lookup = unit_of(op) is not op and role_of(op) is Role.MOVE
            if is_lookup or not self._widths.touches(op):
                continue
            if (reason := obstacle(op)) is None:
                self._choose_one(op)
            else:
                self.left_out[op] = reason
                kept.update(self._tree.parts(op) if has_known_scalar_body(op) else ())

    def _choose_one(self, op: Operation) -> None:
        self.ops.append(op)
        values: list[SSAValue] = list(op.results)
        slots = [(holder, at) for holder in (op, *terminators(op)) for at in range(len(holder.operands))]
        values += (argument for region in op.regions for block in region.blocks for argument in block.args)
        if (body := loop_nest_body(op)) is not None and body.last_op is not None:
            stored = [at for at, operand in enumerate(op.operands) if is_memory(operand)]
            first_output = len(op.operands) - len(body.last_op.operands)
            values = [value for value in values if value not in [body.args[at] for at in stored]]
            slots = [
                slot for slot in slots if slot not in [(body.last_op, at - first_output) for at in stored]
            ]
            if any(self._widths.holds_narrow(op.operands[at].type) for at in stored if at >= first_output):
                self.left_out[op] = (
                    "its body is widened, but the memref that it writes keeps its element type"
                )
        self._values.update(dict.fromkeys(filter(self._widths.is_narrow, values)))
        self._slots.update((slot, None) for slot in slots if self._widths.is_narrow(_operand(slot)))

    def _choose_channels(self) -> None:
        """Those on which a wide value can reach a chosen op."""
        fed = set(self._carriers.after(self._values))
        for channel in list(self._carriers.before(map(_operand, self._slots))):
            if channel in fed:
                self._values.update(dict.fromkeys(channel.values))
                self._slots.update(dict.fromkeys(channel.slots))

    def unfollowed(self) -> Iterator[Operation]:
        """The loops and calls that nanpass cannot follow, where a wide value is narrowed on its way."""
        for value in self._values:
            for use in value.uses:
                op = use.operation
                owner = op.parent_op() if op.next_op is None and not op.successors else op
                is_narrowed = (op, use.index) not in self._slots and not self._carriers.carries(op)
                if is_narrowed and owner is not None and role_of(owner) is Role.CONTROL:
                    yield owner

    def apply(self) -> None:
        edges = Edges(self._tree.ops)
        extended = [slot for slot in self._slots if _operand(slot) not in self._values]
        narrowed = [
            ((use.operation, use.index), value.type)
            for value in self._values
            for use in value.uses
            if (use.operation, use.index) not in self._slots and not takes_either_type(use.operation)
        ]
        rounding = list(filter(_only_rounds, self.ops))
        for value in self._values:
            wide = Rewriter.replace_value_with_new_type(value, self._widths.widened(value.type))
            if isinstance(value, BlockArgument) and isinstance(wide, BlockArgument):
                wide.location = value.location
        widened = [(slot, self._widths.widened(_operand(slot).type)) for slot in extended]
        for (op, position), type_ in [*widened, *narrowed]:
            op.operands[position] = edges.converted(op.operands[position], type_, op)

        for op in self.ops:
            op.properties.pop("algorithm", None)  # of a `dot_general`: it names narrow types of its own
        for op in rounding:
            if op.operands[0].type == op.results[0].type:
                Rewriter.replace_op(op, [], [op.operands[0]])
        for op in reversed(edges.replaced):
            if op.results[0].first_use is None:
                Rewriter.erase_op(op)
        for function in self._tree.callees.values():
            _restate_signature(function)


def _operand(slot: Slot) -> SSAValue:
    return slot[0].operands[slot[1]]


def _only_rounds(op: Operation) -> bool:
    """Such an op has nothing to do once its operand and its result are of the wide type."""
    return role_of(op) is Role.CAST or op_name(op) == "stablehlo.reduce_precision"


def _restate_signature(function: Operation) -> None:
    end = next(terminators(function), None)
    holder = function.attributes if "function_type" in function.attributes else function.properties
    old = holder["function_type"]
    assert isinstance(old, FunctionType)
    results = old.outputs.data if end is None else tuple(end.operand_types)
    holder["function_type"] = FunctionType.from_lists(function.regions[0].blocks[0].arg_types, results)
