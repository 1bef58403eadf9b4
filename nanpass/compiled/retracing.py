"""Runs a compiled program again, piece by piece, to find the iterations in which its loops went bad.

The checked program notes nothing in its loops, since that would slow a healthy run. Here each loop is run a
stretch at a time. A stretch is bisected if a carried value gains a kind of bad element in it, or a check
fails for the first time. A replay is to run those iterations and a few around them, and jump over the others.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from nanpass.analysis.loops import trip_count
from nanpass.compiled.flat_program import FEW_ITERATIONS
from nanpass.compiled.pieces import MOST_STEPS, Piece, Pieces
from nanpass.errors import UnsupportedError
from nanpass.interpreter.jumps import LOOP, Carried, Jump, LoopName, Visit
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import returned_values
from nanpass.ir.ops import op_name, terminators
from nanpass.scalars.closeness import are_alike, epsilon
from nanpass.scalars.elements import Array, can_be_bad, is_float
from nanpass.scalars.scan import all_finite, bad_kinds, first_bad

# The interpreter's work is counted in small ops, of which it traces about this many in a second.
BUDGET = 30_000
_ELEMENTS_AN_OP = 20_000
# How many iterations before a fault are replayed, for its cause.
_LEAST_LEAD, _MOST_LEAD = 4, 32
_MOST_FAULTS, _MOST_FAULTS_IF_LARGE, _LARGE_BYTES = 6, 2, 64 << 20
# A loop this short is often a stack of layers, whose cause is worth a longer replay.
_MOST_LAYERS, _MOST_WORK = 64, 8 * BUDGET
_MOST_ITERATIONS = 1 << 40

State = Sequence[Array]


class BadIteration(NamedTuple):
    iterations: tuple[int, ...]
    body: Piece
    arrays: Sequence[Array]
    results: Sequence[Array]
    """What the body took and gave in the compiled run."""


@dataclass
class Trail:
    jumps: dict[Visit, list[Jump]] = field(default_factory=dict)
    first_bad: BadIteration | None = None
    """Of the innermost loop."""
    results: Sequence[Array] | None = None
    """Of the program, with its status."""
    is_chaotic: bool = False
    """A short loop was seen to make much of a change in the last bit."""
    iterations: int = 0
    work: float = 0
    """These two are of a replay without jumps, as far as the loops tell."""

    @property
    def is_short(self) -> bool:
        return self.work <= BUDGET or (self.iterations <= _MOST_LAYERS and self.work <= _MOST_WORK)


def retrace(
    pieces: Pieces,
    arrays: Sequence[Array],
    carried: Mapping[LoopName, int],
    sought: Collection[Carried],
    *,
    to_end: bool,
) -> Trail:
    """`carried` says how many values each loop carries without its checks. The others are their status.

    The iteration is also found in which each `sought` element turns bad.
    """
    survey = _Survey(pieces, carried, sought)
    block = pieces.program.entry.regions[0].block
    known: dict[SSAValue, Array] = dict(
        zip((it for it in block.args if not is_token(it.type)), arrays, strict=True)
    )
    survey.block(block, known, (), BUDGET)
    if to_end:
        results = [value for value in returned_values(pieces.program.entry) if not is_token(value.type)]
        survey.trail.results = pieces.evaluate(results, known)
    return survey.trail


class _Survey:
    def __init__(self, pieces: Pieces, carried: Mapping[LoopName, int], sought: Collection[Carried]) -> None:
        self._sought = sought
        self.trail, self._pieces, self._carried = Trail(), pieces, carried
        self._turns: Counter[tuple[LoopName, tuple[int, ...]]] = Counter()

    def block(self, block: Block, known: dict[SSAValue, Array], around: tuple[int, ...], budget: int) -> None:
        """Adds the results of the block's loops to `known`."""
        for op in block.ops:
            if op in self._pieces.program.cuts:
                survey = self._loop if op_name(op) == LOOP else self._branch
                survey(op, known, around, budget)

    def _branch(
        self, op: Operation, known: dict[SSAValue, Array], around: tuple[int, ...], budget: int
    ) -> None:
        (choice,) = self._pieces.evaluate(op.operands, known)
        taken = int(not choice if choice.dtype == bool else choice)
        block = op.regions[taken if 0 <= taken < len(op.regions) else -1].block
        self.block(block, inside := dict(known), around, budget)
        assert block.last_op is not None
        pairs = [
            pair
            for pair in zip(op.results, block.last_op.operands)
            if self._pieces.program.is_needed(pair[0])
        ]
        known.update(
            zip((result for result, _ in pairs), self._pieces.evaluate([v for _, v in pairs], inside))
        )

    def _loop(
        self, op: Operation, known: dict[SSAValue, Array], around: tuple[int, ...], budget: int
    ) -> None:
        pieces, name, body = self._pieces, self._pieces.program.names[op], op.regions[1].block
        positions, work = pieces.program.state_positions(op), _work(body)
        fixed = [value for value in pieces.program.fixed_values(op) if not pieces.program.is_constant(value)]
        arrays = pieces.evaluate([*fixed, *(op.operands[position] for position in positions)], known)
        given, first = dict(zip(fixed, arrays)), arrays[len(fixed) :]
        lead = min(max(int(budget // work), _LEAST_LEAD if budget == BUDGET else 1), _MOST_LEAD)
        own = [(at, position) for at, position in enumerate(positions) if position < self._carried[name]]
        visit = Visit(name, around, self._turns[name, around])
        self._turns[name, around] += 1
        is_status = [position >= self._carried[name] for position in positions]
        sought = [(positions.index(it.position), it.at) for it in self._sought if it.visit == visit]
        search = _Search(pieces, op, given, first, lead, is_status, sought)
        jumps = self.trail.jumps[visit] = []
        if search.total * work <= _MOST_WORK:
            self.trail.is_chaotic |= search.is_chaotic()
        arguments, done = [body.args[position] for position in positions], 0
        for count, state in sorted(search.stops.items()):
            if count > done or search.is_correction(count):
                jumps.append(Jump(done, count, {position: state[at] for at, position in own}))
            done = count + 1
            if count == search.total:
                known.update(zip((op.results[position] for position in positions), state))
                break
            inside = given | dict(zip(arguments, state))
            is_first_fault = search.faults[:1] == [count]
            self.block(body, inside, (*around, count), budget if is_first_fault else budget // 8)
            if is_first_fault and self.trail.first_bad is None:
                self.trail.first_bad = self._bad_iteration(
                    op, inside, (*around, count), search.stops[count + 1]
                )
        if not around:
            self.trail.iterations += search.total
            self.trail.work += search.total * work

    def _bad_iteration(
        self, loop: Operation, inside: dict[SSAValue, Array], iterations: tuple[int, ...], after: State
    ) -> BadIteration:
        _, step = terminators(loop)
        body = self._pieces.slice(
            [step.operands[position] for position in self._pieces.program.state_positions(loop)], inside
        )
        return BadIteration(iterations, body, [inside[value] for value in body.inputs], after)


class _Search:
    """In one run of a loop. A state goes by the number of iterations that are done."""

    def __init__(
        self,
        pieces: Pieces,
        loop: Operation,
        known: Mapping[SSAValue, Array],
        first: State,
        lead: int,
        is_status: Sequence[bool],
        sought: Sequence[tuple[int, tuple[int, ...]]],
    ) -> None:
        self._sought = sought
        self._pieces, self._loop, self._known, self._lead, self._is_status = (
            pieces,
            loop,
            known,
            lead,
            is_status,
        )
        self._states: dict[int, State] = {0: first}
        self._seen, self._expected = self._signs(first), trip_count(loop)
        self._most_faults = _MOST_FAULTS
        if sum(array.nbytes for array in first) > _LARGE_BYTES:
            self._most_faults, self._lead = _MOST_FAULTS_IF_LARGE, min(lead, _LEAST_LEAD)
        self.total = _MOST_ITERATIONS
        """Until the loop has been seen to end."""
        self.faults: list[int] = []
        self.stops: dict[int, State] = {}
        """The state before each iteration that is to be replayed, and at the end."""
        done = 0
        while (fault := self._next_fault(done)) is not None:
            done = fault + 1
            self._stop_at(fault - (self._lead if sought or not self.faults else 0), done)
            self.faults.append(fault)
        if self.total == _MOST_ITERATIONS:
            raise UnsupportedError("a loop does not end")
        # What the last iterations overwrite has its origin there.
        self._stop_at(self.total - (min(self._lead, 2) if self.faults else self._lead), self.total)
        self._states = {0: first} | self.stops
        for row in self._first_bad_rows():
            for count in sorted((row, self.total - 1 - row)):
                self._stop_at(count, count + 1)

    def _first_bad_rows(self) -> list[int]:
        """Of the stacks that the loop reads from either end, as a gradient's loop reads the forward one's."""
        stacks = self._known.values()
        hits = (
            (first_bad(it), it) for it in stacks if it.shape[:1] == (self.total,) and can_be_bad(it.dtype)
        )
        return sorted({hit[1] * len(stack) // stack.size for hit, stack in hits if hit})[: self._most_faults]

    def is_chaotic(self) -> bool:
        end = next(iter(self.faults), self.total)
        if end <= FEW_ITERATIONS:
            return False
        state = self._states[self._reach(1)]  # the first is often 0
        nudged = [
            (it * (1 + epsilon(it.dtype))).astype(it.dtype) if is_float(it.dtype) else it for it in state
        ]
        after, _ = self._pieces.advance(self._loop, list(map(np.asarray, nudged)), end - 1, self._known)
        return not all(map(are_alike, self.stops[end], after))

    def is_correction(self, count: int) -> bool:
        """Whether the replay is to take the compiled run's state here, although it has its own."""
        is_near_fault = count in self.faults or count - 1 in self.faults
        return count == self.total or (count > 0 and (is_near_fault or count % FEW_ITERATIONS == 0))

    def _stop_at(self, first: int, last: int) -> None:
        for count in range(max(first, 0), last + 1):
            if count not in self.stops:
                self.stops[count] = self._states[self._reach(count)]

    def _next_fault(self, low: int) -> int | None:
        """The first iteration from `low` on whose state shows something new."""
        step = 1
        while low < self.total:
            high = self._reach(low + min(step, MOST_STEPS))
            if self._is_news(high):
                while high - low > 1:
                    middle = self._reach((low + high) // 2)
                    low, high = (low, middle) if self._is_news(middle) else (middle, high)
                    self._forget(low, high)
                self._seen |= self._signs(self._states[high])
                return low
            low, step = (
                high,
                max(FEW_ITERATIONS, high // 2 if self._expected is None else self._expected // 8),
            )
            self._forget(low, low)
        return None

    def _reach(self, count: int) -> int:
        """Computes the state at `count`, or at the end of the loop if that comes first, and says which."""
        count = min(count, self.total)
        start = max(known for known in self._states if known <= count)
        if start < count:
            state, steps = self._pieces.advance(self._loop, self._states[start], count - start, self._known)
            if start + steps < count:
                self.total = count = start + steps
            self._states[count] = state
        return count

    def _forget(self, low: int, high: int) -> None:
        """Keeps one state from which the iterations before `low` can be reached, and the later ones."""
        base = max((count for count in self._states if count <= low - self._lead), default=0)
        self._states = {
            count: state
            for count, state in self._states.items()
            if base <= count <= high or count == self.total
        }

    def _is_news(self, count: int) -> bool:
        news = self._signs(self._states[count]) - self._seen
        return any(at is None for at, _ in news) or (bool(news) and len(self.faults) < self._most_faults)

    def _signs(self, state: State) -> set[tuple[int | None, object]]:
        """Each value with each kind of bad element that it holds, or with each check that has failed.

        None stands with each sought element that is bad.
        """
        bad = (it for it in self._sought if not all_finite(np.asarray(state[it[0]][it[1]])))
        signs: set[tuple[int | None, object]] = {(None, it) for it in bad}
        for at, (array, is_status) in enumerate(zip(state, self._is_status)):
            if can_be_bad(array.dtype):
                signs.update((at, kind) for kind in bad_kinds(array))
            elif is_status and array.dtype != bool:  # that is the loop's condition
                signs.update((at, (check, int(array.flat[check]))) for check in np.flatnonzero(array))
        return signs


def _work(block: Block) -> float:
    work = 0.0
    for op in block.ops:
        shapes = [type_.get_shape() for type_ in op.result_types if isinstance(type_, TensorType)]
        work += 1 + (0 if role_of(op).only_moves else sum(map(math.prod, shapes)) / _ELEMENTS_AN_OP)
        inner = sum(_work(each) for region in op.regions for each in region.blocks)
        work += inner * ((trip_count(op) or _MOST_LEAD) if op_name(op) == LOOP else 1)
    return work
