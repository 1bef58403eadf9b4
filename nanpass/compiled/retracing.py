"""Runs a compiled program again, piece by piece, and plans a replay of the iterations that went bad.

The checked program keeps no record of its iterations, since that would slow a healthy run.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from nanpass.analysis.loops import trip_count
from nanpass.compiled.flat_program import FEW_ITERATIONS
from nanpass.compiled.loop_search import LoopSearch, State
from nanpass.compiled.pieces import Piece, Pieces
from nanpass.interpreter.jumps import LOOP, Carried, Jump, Jumps, LoopName, Visit
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import returned_values
from nanpass.ir.ops import op_name, terminators
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import first_bad

# The interpreter's work is counted in small ops, of which it traces about this many in a second.
_BUDGET = 30_000
_ELEMENTS_AN_OP = 20_000
# How many iterations before a fault may be searched for its cause.
_LEAST_LEAD, _MOST_LEAD = 4, 32
# A loop this short is often a stack of layers, whose cause is worth a longer replay.
_MOST_LAYERS, _MOST_WORK = 64, 8 * _BUDGET
_MOST_ROWS = 4

Iterations = tuple[int, ...]
Known = dict[SSAValue, Array]


class BadIteration(NamedTuple):
    iterations: Iterations
    body: Piece
    arrays: Sequence[Array]
    results: Sequence[Array]
    """What the body took and gave in the compiled run."""


@dataclass
class Trail:
    near: dict[Visit, Sequence[Jump]] = field(default_factory=dict)
    """The jumps of a replay that finds the origins."""
    wide: dict[Visit, Sequence[Jump]] = field(default_factory=dict)
    """Those that also leave it the iterations before each fault, and before the end of a loop."""
    first_bad: BadIteration | None = None
    """Of the innermost loop."""
    results: Sequence[Array] | None = None
    """Of the program, with its status."""
    is_chaotic: bool = False
    """Only short loops are tried, and those of few ops, which XLA may compile in more than one way."""
    has_witness: bool = False
    """A result of a loop has finite elements, which would show if it had taken another course."""
    iterations: int = 0
    work: float = 0
    """These two are of a replay without jumps, as far as the loops tell."""

    @property
    def is_short(self) -> bool:
        return self.work <= _BUDGET or (self.iterations <= _MOST_LAYERS and self.work <= _MOST_WORK)

    @property
    def longest(self) -> int:
        """The most iterations of one loop."""
        return max((jumps[-1].end for jumps in self.near.values()), default=0)

    def note_spreading(self, element: Carried) -> None:
        for jumps in (self.near, self.wide):
            jumps[element.visit] = [it._replace(spreading=(element.position,)) for it in jumps[element.visit]]

    def leading_to(self, places: Collection[Iterations]) -> Jumps:
        """`near`, but `wide` for the loops on the way to these places, and for the other loops there."""
        ways = {place[:depth] for place in places for depth in range(len(place) + 1)}
        return self.near | {visit: jumps for visit, jumps in self.wide.items() if visit.around in ways}


def retrace(
    pieces: Pieces,
    arrays: Sequence[Array],
    carried: Mapping[LoopName, int],
    sought: Collection[Carried],
    *,
    to_end: bool,
) -> Trail:
    """`carried` says how many values each loop carries without its checks.

    The iteration is also found in which each `sought` element turns bad.
    """
    survey, entry = _Survey(pieces, carried, sought), pieces.program.entry
    block = entry.regions[0].block
    known: Known = dict(zip((it for it in block.args if not is_token(it.type)), arrays, strict=True))
    survey.block(block, known, (), is_wide=True)
    if to_end:
        results = [value for value in returned_values(entry) if not is_token(value.type)]
        survey.trail.results = pieces.evaluate(results, known)
        finite = (it for it, array in zip(results, survey.trail.results) if _has_finite_floats(array))
        survey.trail.has_witness = any(pieces.follows_loop(result, known) for result in finite)
    return survey.trail


class _Survey:
    def __init__(self, pieces: Pieces, carried: Mapping[LoopName, int], sought: Collection[Carried]) -> None:
        self.trail, self._pieces, self._program = Trail(), pieces, pieces.program
        self._carried, self._sought = carried, sought
        self._turns: Counter[tuple[LoopName, Iterations]] = Counter()

    def block(self, block: Block, known: Known, around: Iterations, *, is_wide: bool) -> None:
        """Adds the results of the block's loops to `known`."""
        for op in block.ops:
            if op in self._program.cuts:
                (self._loop if op_name(op) == LOOP else self._branch)(op, known, around, is_wide)

    def _branch(self, op: Operation, known: Known, around: Iterations, is_wide: bool) -> None:
        (choice,) = self._pieces.evaluate(op.operands, known)
        taken = int(not choice if choice.dtype == bool else choice)
        block = op.regions[taken if 0 <= taken < len(op.regions) else -1].block
        self.block(block, inside := dict(known), around, is_wide=is_wide)
        assert block.last_op is not None
        given = {
            it: value for it, value in zip(op.results, block.last_op.operands) if self._program.is_needed(it)
        }
        known.update(zip(given, self._pieces.evaluate(list(given.values()), inside)))

    def _loop(self, op: Operation, known: Known, around: Iterations, is_wide: bool) -> None:
        program, name, body = self._program, self._program.names[op], op.regions[1].block
        visit = Visit(name, around, self._turns[name, around])
        self._turns[name, around] += 1
        positions, work = program.state_positions(op), _work(body)
        values = [value for value in program.fixed_values(op) if not program.is_constant(value)]
        arrays = self._pieces.evaluate([*values, *(op.operands[position] for position in positions)], known)
        fixed = dict(zip(values, arrays))
        search = LoopSearch(
            lambda state, most: self._pieces.advance(op, state, most, fixed),
            arrays[len(values) :],
            statuses=[at for at, position in enumerate(positions) if position >= self._carried[name]],
            sought=[(positions.index(it.position), it.at) for it in self._sought if it.visit == visit],
            expected=trip_count(op),
            lead=min(max(int(_BUDGET // work), _LEAST_LEAD), _MOST_LEAD) if is_wide else 2,
        )
        own = {at: position for at, position in enumerate(positions) if position < self._carried[name]}
        plan = _Plan(search, own, fixed.values(), is_cheap=work < _BUDGET / 16)
        replayed = plan.wide if is_wide else plan.near
        self.trail.wide[visit] = plan.jumps(replayed, search.states_of_growth() if is_wide else {})
        self.trail.near[visit] = plan.jumps(plan.near, {})
        has_loops = any(inner in program.cuts for inner in body.ops)
        for count in sorted(replayed if has_loops else search.faults[:1]):
            inside = fixed | dict(zip((body.args[position] for position in positions), search.state(count)))
            self.block(body, inside, (*around, count), is_wide=is_wide and count in plan.near)
            if count in search.faults and self.trail.first_bad is None:
                self.trail.first_bad = self._bad_iteration(
                    op, inside, (*around, count), search.state(count + 1)
                )
        known.update(zip((op.results[position] for position in positions), search.state(search.total)))
        if is_wide and (plan.is_cheap or search.total * work <= _MOST_WORK):
            self.trail.is_chaotic |= search.is_chaotic()
        if not around:
            self.trail.iterations += search.total
            self.trail.work += search.total * work

    def _bad_iteration(
        self, loop: Operation, inside: Known, iterations: Iterations, after: State
    ) -> BadIteration:
        _, step = terminators(loop)
        body = self._pieces.slice([step.operands[at] for at in self._program.state_positions(loop)], inside)
        return BadIteration(iterations, body, [inside[value] for value in body.inputs], after)


class _Plan:
    """Which iterations of one run of a loop are replayed."""

    def __init__(
        self, search: LoopSearch, own: Mapping[int, int], fixed: Iterable[Array], *, is_cheap: bool
    ) -> None:
        """`own` gives the position in the unchecked loop of each value of the state that it has."""
        self._search, self._own, self.is_cheap, total = search, own, is_cheap, search.total
        spare = int(is_cheap and not search.is_large)  # one more iteration at each place
        # A gradient's loop reads the stacks that the forward one has filled, from the other end.
        rows = sorted({row for it in fixed if (row := _first_bad_row(it, total)) is not None})[:_MOST_ROWS]
        starts = {*search.faults, *rows, *(total - 1 - row for row in rows)}
        # What the last iterations overwrite has its origin there.
        is_bad = search.faults or any(can_be_bad(it.dtype) and first_bad(it) for it in search.state(total))
        starts.update([total - 1 - spare] if is_bad else [])
        self.near = {
            count for start in starts for count in range(start, start + 1 + spare) if 0 <= count < total
        }
        leads = (range(max(end - search.lead, 0), end) for end in (*search.faults, total))
        self.wide = self.near.union(*leads)
        self._corrected = {total, *self.near, *(fault + 1 for fault in search.faults)}

    def jumps(self, replayed: Collection[int], passed: Mapping[int, State]) -> list[Jump]:
        """The replay also takes the compiled run's state around each fault, and before it can drift far.

        It only passes through the states `passed`, so that a saved step has them.
        """
        jumps, done = [], 0
        for count in sorted({*replayed, *(it + 1 for it in replayed), *passed, self._search.total}):
            is_corrected = count in self._corrected or count % FEW_ITERATIONS == 0
            if count > done or (is_corrected and count) or count == self._search.total:
                state = passed.get(count) or self._search.state(count)
                jumps.append(Jump(done, count, {position: state[at] for at, position in self._own.items()}))
            done = count + (count in replayed)
        return jumps


def _has_finite_floats(array: Array) -> bool:
    return can_be_bad(array.dtype) and bool(np.isfinite(widen(array)).any())


def _first_bad_row(array: Array, rows: int) -> int | None:
    hit = array.shape[:1] == (rows,) and can_be_bad(array.dtype) and first_bad(array)
    return hit[1] * rows // array.size if hit else None


def _work(block: Block) -> float:
    work = 0.0
    for op in block.ops:
        shapes = [type_.get_shape() for type_ in op.result_types if isinstance(type_, TensorType)]
        work += 1 + (0 if role_of(op).only_moves else sum(map(math.prod, shapes)) / _ELEMENTS_AN_OP)
        inner = sum(_work(each) for region in op.regions for each in region.blocks)
        work += inner * ((trip_count(op) or _MOST_LEAD) if op_name(op) == LOOP else 1)
    return work
