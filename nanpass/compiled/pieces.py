"""Compiles and runs one piece of a program: a stretch of a loop, or what lies between loops.

The pieces must compute the very bits that the whole did. So a loop's body is left as it is, a piece starts
only from values that the whole had in memory too, and what the whole did not need is left out again. Whatever
follows from constants alone is in each piece that uses it, for XLA to fold as it did before.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from nanpass.analysis.loops import constant_integer, counter_of
from nanpass.backends.jobs import Job
from nanpass.compiled.flat_program import FlatProgram
from nanpass.errors import UnsupportedError
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.build.attributes import i64_array
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.extract import free_values, outline
from nanpass.ir.functions import set_results
from nanpass.ir.ops import terminators, walk
from nanpass.ir.types import element_type
from nanpass.reader import to_text
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role
from nanpass.transforms.lowering.checks.signatures import add_argument, add_operand, add_result

_COUNT = TensorType(i32, ())

Runner = Callable[[Job], Sequence[Array]]
Known = Mapping[SSAValue, Array]


class Piece(NamedTuple):
    function: Operation
    inputs: Sequence[SSAValue]
    outputs: Sequence[SSAValue]
    """These two are values of the whole program."""


class Pieces:
    def __init__(self, program: FlatProgram, runner: Runner) -> None:
        self.program, self._runner = program, runner
        self._made: dict[object, tuple[Piece, str]] = {}

    def evaluate(self, values: Sequence[SSAValue], known: dict[SSAValue, Array]) -> list[Array]:
        """The values' arrays. Products that later pieces would have to compute again are added to `known`."""
        values, found = list(map(self.program.source, values)), {}
        if missing := tuple(dict.fromkeys(value for value in values if value not in known)):
            key = missing, frozenset(known)
            piece, results = self._run(key, lambda: self.slice(missing, known, shares=True), known)
            found = dict(zip(piece.outputs, results))
            known.update(item for item in found.items() if self._is_product(item[0]))
        return [known[value] if value in known else found[value] for value in values]

    def advance(
        self, loop: Operation, state: Sequence[Array], most: int, known: Known
    ) -> tuple[Sequence[Array], int]:
        """The loop's state after at most so many more iterations, and how many there were."""

        def run(limit: Array) -> Sequence[Array]:
            return self._run(loop, lambda: self._stepper(loop, known), known, [*state, limit])[1]

        written = self.program.as_written(loop)
        if (counter := counter_of(written)) is None:
            *after, count = run(np.asarray(most, np.int32))
            return after, int(count)
        start = state[self.program.state_positions(loop).index(counter.position)]
        if (end := constant_integer(counter.end)) is None:
            end = int(self.evaluate([loop.operands[[*written.operands].index(counter.end)]], dict(known))[0])
        steps = max(min(most, end - int(start)), 0)
        return run(np.asarray(int(start) + steps, start.dtype)) if steps else state, steps

    def slice(
        self, values: Sequence[SSAValue], known: Collection[SSAValue], *, shares: bool = False
    ) -> Piece:
        outputs = list(map(self.program.source, values))
        ops, inputs = self._ancestors(outputs, known)
        inside = {inner for op in ops for inner in walk(op)}
        products = (
            it for op in ops for it in op.results if shares and self._is_product(it) and it not in values
        )
        outputs += [it for it in products if any(use.operation not in inside for use in it.uses)]
        return Piece(self._function(ops, inputs, outputs), inputs, outputs)

    def follows_loop(self, value: SSAValue, known: Collection[SSAValue]) -> bool:
        """Whether it is computed from a long loop's results."""
        return any(source.owner in self.program.cuts for source in self._ancestors([value], known)[1])

    def _is_product(self, value: SSAValue) -> bool:
        is_computed = isinstance(value, OpResult) and role_of(value.op) is Role.CONTRACT
        return is_computed and not self.program.is_constant(value)

    def _run(
        self, key: object, make: Callable[[], Piece], known: Known, more: Sequence[Array] = ()
    ) -> tuple[Piece, Sequence[Array]]:
        if key not in self._made:
            module = (piece := make()).function.parent_op()
            assert module is not None
            self._made[key] = piece, to_text(module, generic=True, locations=False)
        piece, text = self._made[key]
        arrays = [*(known[value] for value in piece.inputs), *more]
        return piece, self._runner(Job(text, decoded(piece.function, "sym_name"), arrays))

    def _ancestors(
        self, values: Sequence[SSAValue], known: Collection[SSAValue]
    ) -> tuple[list[Operation], list[SSAValue]]:
        """The ops that compute the values, and the known values that those start from."""
        ops: set[Operation] = set()
        inputs: dict[SSAValue, None] = {}
        pending = list(values)
        while pending:
            value = self.program.source(pending.pop())
            if value in known:
                inputs[value] = None
            elif not isinstance(value, OpResult) or value.op in self.program.cuts:
                raise UnsupportedError(f"a loop takes a {value.type}")
            elif value.op not in ops:
                ops.add(value.op)
                pending += filter(self.program.is_needed, free_values(value.op))
        return sorted(ops, key=self.program.order.__getitem__), list(inputs)

    def _function(
        self,
        ops: Sequence[Operation],
        inputs: Sequence[SSAValue | Attribute],
        outputs: Sequence[SSAValue],
        stand_ins: Mapping[SSAValue, SSAValue] = {},
    ) -> Operation:
        block = ops[-1].parent if ops else self.program.entry.regions[0].block
        assert block is not None
        function, originals = outline(block, ops, inputs, outputs)
        copies: dict[SSAValue, SSAValue] = {
            it: new for it, new in zip(inputs, function.regions[0].block.args) if isinstance(it, SSAValue)
        }
        copies |= {
            old: new for copy, (op, _) in originals.items() for old, new in zip(op.results, copy.results)
        }
        own = {*walk(function), *(block for op in walk(function) for it in op.regions for block in it.blocks)}
        for top in originals:
            for op in walk(top):
                for position, value in enumerate(op.operands):
                    if value.owner not in own:  # a loop hands it round, or nothing needs it
                        copy = copies.get(self.program.source(stand_ins.get(value, value)))
                        op.operands[position] = copy or _any_value(OpBuilder.before(top), value.type)
        return function

    def _stepper(self, loop: Operation, known: Known) -> Piece:
        """It takes the state, and then the counter's end or else the most iterations to run."""
        written = self.program.as_written(loop)
        positions, counter = self.program.state_positions(loop), counter_of(written)
        ops, inputs = self._ancestors(self.program.fixed_values(loop), known)
        types = [loop.operands[position].type for position in positions]
        types.append(_COUNT if counter is None else loop.operands[counter.position].type)
        results = [loop.results[position] for position in positions]
        outputs, operands = (
            [written.results[at] for at in positions],
            dict(zip(written.operands, loop.operands)),
        )
        function = self._function([*ops, written], [*inputs, *types], outputs, operands)
        *state, limit = function.regions[0].block.args[len(inputs) :]
        end = next(terminators(function))
        copy = end.prev_op
        assert copy is not None
        for position, argument in zip(positions, state):
            copy.operands[position] = argument
        if counter is None:
            set_results(function, [*end.operands, _stop_after(copy, limit)], None)
        else:  # XLA compiles a loop another way once it is no longer tiny, so nothing is added
            test = next(terminators(copy)).operands[0].owner
            assert isinstance(test, Operation)
            test.operands[1] = limit
        return Piece(function, inputs, results)


def _any_value(builder: OpBuilder, type_: Attribute) -> SSAValue:
    if is_token(type_):
        return builder.value("stablehlo.after_all", [], type_)
    if not isinstance(type_, TensorType):
        raise UnsupportedError(f"a loop takes a {type_}")
    hlo = StablehloBuilder(builder)
    scalar = hlo.cast("stablehlo.convert", hlo.scalar(0, i32), element_type(type_))
    return builder.value("stablehlo.broadcast_in_dim", [scalar], type_, broadcast_dimensions=i64_array(()))


def _stop_after(loop: Operation, most: SSAValue) -> SSAValue:
    """Makes the loop count its iterations and end after `most`. Gives the count."""
    answer, step = terminators(loop)
    tested, carried = (add_argument(region.block, _COUNT) for region in loop.regions)
    add_operand(loop, StablehloBuilder(OpBuilder.before(loop)).scalar(0, i32))
    hlo = StablehloBuilder(OpBuilder.before(answer))
    answer.operands = [hlo.and_(answer.operands[0], hlo.compare("slt", tested, most))]
    hlo = StablehloBuilder(OpBuilder.before(step))
    add_operand(step, hlo.apply("stablehlo.add", carried, hlo.scalar(1, i32)))
    return add_result(loop, _COUNT)
