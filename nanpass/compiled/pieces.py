"""A checked program, cut at its long loops into pieces that are compiled and run one at a time.

The pieces must compute the very bits that the whole did. So a loop's body is left as it is, a piece ends only
at values that the whole had in memory too, and whatever follows from constants alone is in each piece that
uses it, for XLA to fold as it did before.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, TensorType, i32, i64
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.analysis.loops import trip_count, unchanged_positions
from nanpass.backends.jobs import Job
from nanpass.errors import UnsupportedError
from nanpass.interpreter.jumps import LOOP, LoopName, named_loops
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.extract import captured, extract_function, free_values, outline
from nanpass.ir.functions import is_function, set_results
from nanpass.ir.inlining import inline_calls
from nanpass.ir.ops import children, op_name, terminators, walk
from nanpass.reader import to_text
from nanpass.scalars.elements import Array
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role
from nanpass.transforms.lowering.checks.signatures import add_argument, add_operand, add_result

# A loop of no more iterations is left to the interpreter, which cannot drift far in them.
FEW_ITERATIONS = 8
_MOST_LOOPS = 64
_NAME = "nanpass.loop"
_COUNT = TensorType(i64, ())

Runner = Callable[[Job], Sequence[Array]]
Known = Mapping[SSAValue, Array]


def is_long_loop(op: Operation) -> bool:
    if op_name(op) != LOOP:
        return False
    count = trip_count(op)
    return count is None or count > FEW_ITERATIONS


class Piece(NamedTuple):
    function: Operation
    inputs: Sequence[SSAValue]
    outputs: Sequence[SSAValue]
    """These two are values of the whole program."""


class Pieces:
    def __init__(self, entry: Operation, runner: Runner) -> None:
        module, self.entry = extract_function(entry)
        for function in filter(is_function, children(module)):
            for loop, name in named_loops(function).items():
                loop.attributes[_NAME] = ArrayAttr(
                    [StringAttr(name.function), IntegerAttr(name.position, i32)]
                )
        inline_calls(self.entry)
        for op in list(walk(self.entry)):
            _simplify(op)
        self.names = {
            op: LoopName(*decoded(op, _NAME))
            for op in walk(self.entry)
            if op.attributes.get(_NAME) is not None
        }
        for loop in self.names:
            del loop.attributes[_NAME]
        self.cuts = _cuts(self.entry)
        """The long loops, and the loops and branches around them."""
        self._runner, self._order = runner, {op: at for at, op in enumerate(walk(self.entry))}
        self._constants: set[SSAValue] = set()
        for op in self._order:
            if op not in self.cuts and not _has_effects(op) and self._constants.issuperset(free_values(op)):
                self._constants.update(op.results)
        self._made: dict[object, tuple[Piece, str]] = {}

    def needs(self, loop: Operation) -> list[SSAValue]:
        """What must be known for the loop to run: its first state, and all else that is no constant."""
        others = [value for value in free_values(loop) if self._is_data(value)]
        return [*(loop.operands[position] for position in changing_positions(loop)), *others]

    def evaluate(self, values: Sequence[SSAValue], known: dict[SSAValue, Array]) -> list[Array]:
        """The values' arrays. Those that are no constants are also added to `known`."""
        if missing := tuple(dict.fromkeys(value for value in values if value not in known)):
            piece, results = self._run(missing, lambda: self.slice(missing, known, shares=True), known)
            found = dict(zip(piece.outputs, results))
            known.update(item for item in found.items() if item[0] not in self._constants)
        return [known[value] if value in known else found[value] for value in values]

    def advance(
        self, loop: Operation, state: Sequence[Array], most: int, known: Known
    ) -> tuple[Sequence[Array], int]:
        """The loop's state after at most so many more iterations, and how many there were."""
        more = [*state, np.asarray(most, np.int64)]
        _, (*after, count) = self._run(loop, lambda: self._stepper(loop, known), known, more)
        return after, int(count)

    def _run(
        self, key: object, make: Callable[[], Piece], known: Known, more: Sequence[Array] = ()
    ) -> tuple[Piece, Sequence[Array]]:
        if key not in self._made:
            function = (piece := make()).function
            assert (module := function.parent_op()) is not None
            self._made[key] = piece, to_text(module, generic=True, locations=False)
        piece, text = self._made[key]
        arrays = [*(known[value] for value in piece.inputs), *more]
        return piece, self._runner(Job(text, decoded(piece.function, "sym_name"), arrays))

    def slice(
        self, values: Sequence[SSAValue], known: Collection[SSAValue], *, shares: bool = False
    ) -> Piece:
        """With `shares`, it also gives the products that later pieces would have to compute again."""
        ops, inputs = self._ancestors(values, known)
        inside, outputs = {inner for op in ops for inner in walk(op)}, list(values)
        for op in ops if shares else ():
            if role_of(op) is Role.CONTRACT and (product := op.results[0]) not in (*values,):
                outputs += [product] * any(use.operation not in inside for use in product.uses)
        return Piece(outline(self.entry.regions[0].block, ops, inputs, outputs).function, inputs, outputs)

    def _ancestors(
        self, values: Sequence[SSAValue], known: Collection[SSAValue]
    ) -> tuple[list[Operation], list[SSAValue]]:
        """The ops that compute the values, and the known values that those start from."""
        ops: set[Operation] = set()
        inputs: dict[SSAValue, None] = {}
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in known:
                inputs[value] = None
            elif not isinstance(value, OpResult) or value.op in self.cuts:
                raise UnsupportedError(f"a loop takes a {value.type}")
            elif value.op not in ops:
                ops.add(value.op)
                pending += free_values(value.op)
        return sorted(ops, key=self._order.__getitem__), list(inputs)

    def _stepper(self, loop: Operation, known: Known) -> Piece:
        changing = changing_positions(loop)
        others = [value for position, value in enumerate(loop.operands) if position not in changing]
        ops, inputs = self._ancestors([*others, *captured(loop)], known)
        types = [*(loop.operands[position].type for position in changing), _COUNT]
        results = [loop.results[position] for position in changing]
        function = outline(self.entry.regions[0].block, [*ops, loop], [*inputs, *types], results).function
        *state, most = function.regions[0].block.args[len(inputs) :]
        end = next(terminators(function))
        assert (copy := end.prev_op) is not None
        for position, argument in zip(changing, state):
            copy.operands[position] = argument
        set_results(function, [*end.operands, _stop_after(copy, most)], None)
        return Piece(function, inputs, results)

    def _is_data(self, value: SSAValue) -> bool:
        return value not in self._constants and not is_token(value.type)


def changing_positions(loop: Operation) -> list[int]:
    unchanged = unchanged_positions(loop)
    return [at for at, value in enumerate(loop.operands) if at not in unchanged and not is_token(value.type)]


def _simplify(op: Operation) -> None:
    """Takes out what would join the pieces: shardings, tokens, and values that a loop only hands round."""
    if op_name(op) in ("sdy.sharding_constraint", "sdy.reshard"):
        Rewriter.replace_op(op, [], op.operands)
        return
    if op_name(op) == "sdy.manual_computation":
        raise UnsupportedError("a part of the program runs on each of several devices")
    for name in ("sdy.sharding", "mhlo.sharding"):
        op.attributes.pop(name, None)
    for position, value in enumerate(op.operands):
        if is_token(value.type):
            op.operands[position] = OpBuilder.before(op).value("stablehlo.after_all", [], value.type)
    if op_name(op) == LOOP:
        for position in unchanged_positions(op):
            if not is_token(op.operands[position].type):
                test, body = (region.block.args[position] for region in op.regions)
                for alias in (test, op.results[position]):
                    alias.replace_all_uses_with(op.operands[position])
                body.replace_all_uses_with(op.operands[position])
                [*terminators(op)][1].operands[position] = body


def _cuts(entry: Operation) -> set[Operation]:
    cuts: set[Operation] = set()
    for loop in filter(is_long_loop, walk(entry)):
        op = loop
        while op is not entry and op not in cuts:
            cuts.add(op)
            assert (around := op.parent_op()) is not None
            is_body = op_name(around) == LOOP and op.parent is around.regions[1].block
            if not (around is entry or is_body or facts_of(around).control is Control.BRANCHES):
                raise UnsupportedError(f"a loop stands where {op_name(around)} cannot be cut")
            op = around
    if len(cuts) > _MOST_LOOPS:
        raise UnsupportedError(f"it has over {_MOST_LOOPS} loops")
    return cuts


def _has_effects(op: Operation) -> bool:
    return any(decoded(inner, "has_side_effect", False) for inner in walk(op))


def _stop_after(loop: Operation, most: SSAValue) -> SSAValue:
    """Makes the loop count its iterations and end after `most`. Gives the count."""
    answer, step = terminators(loop)
    tested, carried = (add_argument(region.block, _COUNT) for region in loop.regions)
    add_operand(loop, StablehloBuilder(OpBuilder.before(loop)).scalar(0, i64))
    hlo = StablehloBuilder(OpBuilder.before(answer))
    answer.operands = [hlo.and_(answer.operands[0], hlo.compare("slt", tested, most))]
    hlo = StablehloBuilder(OpBuilder.before(step))
    add_operand(step, hlo.apply("stablehlo.add", carried, hlo.scalar(1, i64)))
    return add_result(loop, _COUNT)
