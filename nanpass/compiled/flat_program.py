"""A copy of a checked program as one function, with what must be known to cut it at its long loops."""

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.analysis.loops import trip_count, unchanged_positions
from nanpass.errors import UnsupportedError
from nanpass.interpreter.jumps import LOOP, name_loops, name_of
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import facts_of
from nanpass.ir.attributes import decoded
from nanpass.ir.extract import captured, extract_function, free_values
from nanpass.ir.functions import returned_values
from nanpass.ir.inlining import inline_calls
from nanpass.ir.ops import op_name, terminators, walk
from nanpass.ir.types import optional_dtype
from nanpass.semantics.facts import Control

# A loop of no more iterations is left to the interpreter, which cannot drift far in them.
FEW_ITERATIONS = 8
_MOST_LOOPS = 64


def is_long_loop(op: Operation) -> bool:
    if op_name(op) != LOOP:
        return False
    count = trip_count(op)
    return count is None or count > FEW_ITERATIONS


class FlatProgram:
    """It is for one device."""

    def __init__(self, entry: Operation) -> None:
        written = extract_function(entry)[0]
        for op in list(walk(written)):
            _unshard(op)
        self._written = {name_of(op): op for op in walk(written) if op_name(op) == LOOP and not captured(op)}
        module, self.entry = extract_function(entry)
        name_loops(module)
        inline_calls(self.entry)
        for op in list(walk(self.entry)):
            _unshard(op)
        self.order = {op: position for position, op in enumerate(walk(self.entry))}
        self.names = {op: name_of(op) for op in self.order if op_name(op) == LOOP}
        self._aliases: dict[SSAValue, SSAValue] = {}
        for loop in self.names:
            for at in unchanged_positions(loop):
                aliases = (loop.results[at], *(region.block.args[at] for region in loop.regions))
                self._aliases.update(dict.fromkeys(aliases, self.source(loop.operands[at])))
        self.cuts = _cuts(self.entry)
        """The long loops, and the loops and branches around them."""
        self._live = _live_values(self.entry)
        self._constants: set[SSAValue] = set()
        for op in self.order:
            if op not in self.cuts and not _has_effects(op) and all(map(self.is_constant, free_values(op))):
                self._constants.update(op.results)

    def source(self, value: SSAValue) -> SSAValue:
        """The value as it was before any loop that only hands it round."""
        return self._aliases.get(value, value)

    def as_written(self, loop: Operation) -> Operation:
        """The loop with its calls. XLA folds other constants if they are inlined beforehand."""
        return self._written.get(self.names[loop], loop)

    def is_constant(self, value: SSAValue) -> bool:
        return self.source(value) in self._constants

    def is_needed(self, value: SSAValue) -> bool:
        """Whether it is an array that XLA has not left out as unused."""
        return value in self._live and not is_token(value.type)

    def state_positions(self, loop: Operation) -> list[int]:
        """Of the carried arrays that the loop changes."""
        return [
            it.index for it in loop.regions[1].block.args if it not in self._aliases and self.is_needed(it)
        ]

    def fixed_values(self, loop: Operation) -> list[SSAValue]:
        """The sources of the other arrays that it reads."""
        carried = (it for it in loop.regions[1].block.args if it in self._aliases)
        values = (*carried, *free_values(loop)[len(loop.operands) :])
        return list(dict.fromkeys(self.source(value) for value in values if self.is_needed(value)))


def _unshard(op: Operation) -> None:
    if op_name(op) == "sdy.manual_computation":
        raise UnsupportedError("a part of the program runs on each of several devices")
    for name in ("sdy.sharding", "mhlo.sharding"):
        op.attributes.pop(name, None)
    if op_name(op) in ("sdy.sharding_constraint", "sdy.reshard"):
        Rewriter.replace_op(op, [], op.operands)


def _cuts(entry: Operation) -> set[Operation]:
    cuts: set[Operation] = set()
    for loop in filter(is_long_loop, walk(entry)):
        op: Operation = loop
        while op is not entry and op not in cuts:
            cuts.add(op)
            for type_ in op.result_types:
                if optional_dtype(type_) is None and not is_token(type_):
                    raise UnsupportedError(f"a loop carries a {type_}")
            around = op.parent_op()
            assert around is not None
            is_body = op_name(around) == LOOP and op.parent is around.regions[1].block
            if not (around is entry or is_body or facts_of(around).control is Control.BRANCHES):
                raise UnsupportedError(f"a loop stands where {op_name(around)} cannot be cut")
            op = around
    if len(cuts) > _MOST_LOOPS:
        raise UnsupportedError(f"it has over {_MOST_LOOPS} loops")
    return cuts


def _live_values(entry: Operation) -> set[SSAValue]:
    """Those that a result, a side effect or a loop's condition depends on."""
    pending = list(returned_values(entry))
    for op in walk(entry):
        if decoded(op, "has_side_effect", False) or facts_of(op).control is Control.BRANCHES:
            pending += op.operands
        elif op_name(op) == LOOP:
            pending += next(terminators(op)).operands
    live: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) in live:
            continue
        live.add(value)
        assert isinstance(value, OpResult | BlockArgument)
        owner = value.op if isinstance(value, OpResult) else value.block.parent_op()
        assert owner is not None
        op = owner
        if op_name(op) == LOOP:
            _, step = terminators(op)
            pending += (
                op.operands[value.index],
                step.operands[value.index],
                op.regions[1].block.args[value.index],
            )
        elif facts_of(op).control is Control.BRANCHES:
            pending += (end.operands[value.index] for end in terminators(op))
        elif isinstance(value, OpResult):
            pending += free_values(op)
    return live


def _has_effects(op: Operation) -> bool:
    return any(decoded(inner, "has_side_effect", False) for inner in walk(op))
