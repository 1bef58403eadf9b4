"""Runs a compiled program again, piece by piece, to find the iterations in which its loops went bad.

The checked program notes nothing in its loops, since that would slow a healthy run. Here each loop is run a
stretch at a time. A stretch is bisected if a carried value gains a kind of bad element in it, or a check
fails for the first time. A replay is to run those iterations and a few around them, and jump over the others.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from nanpass.analysis.loops import trip_count
from nanpass.compiled.pieces import FEW_ITERATIONS, Piece, Pieces, changing_positions
from nanpass.errors import UnsupportedError
from nanpass.interpreter.jumps import LOOP, Jump, LoopName, Visit
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import returned_values
from nanpass.ir.ops import op_name, terminators
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import bad_kinds

# The interpreter's work is counted in small ops, of which it traces about this many in a second.
BUDGET = 30_000
_ELEMENTS_AN_OP = 20_000
# How many iterations before a fault are replayed, for its cause.
_LEAST_LEAD, _MOST_LEAD = 4, 32
_MOST_FAULTS, _MOST_FAULTS_IF_LARGE, _LARGE_BYTES = 6, 2, 64 << 20
# A loop this short is often a stack of layers, whose cause is worth a longer replay.
_MOST_LAYERS = 64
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
    iterations: int = 0
    work: float = 0
    """These two are of a replay without jumps, as far as the loops tell."""

    @property
    def is_short(self) -> bool:
        return self.work <= BUDGET or (
            self.iterations <= _MOST_LAYERS and self.work <= _MOST_LAYERS * BUDGET / 8
        )


def retrace(
    pieces: Pieces, arrays: Sequence[Array], carried: Mapping[LoopName, int], *, to_end: bool
) -> Trail:
    """`carried` says how many values each loop carries without its checks. The others are their status."""
    survey = _Survey(pieces, carried)
    block = pieces.entry.regions[0].block
    known: dict[SSAValue, Array] = dict(
        zip((it for it in block.args if not is_token(it.type)), arrays, strict=True)
    )
    survey.block(block, known, (), BUDGET)
    if to_end:
        results = [value for value in returned_values(pieces.entry) if not is_token(value.type)]
        survey.trail.results = pieces.evaluate(results, known)
    return survey.trail


class _Survey:
    def __init__(self, pieces: Pieces, carried: Mapping[LoopName, int]) -> None:
        self.trail, self._pieces, self._carried = Trail(), pieces, carried
        self._turns: Counter[tuple[LoopName, tuple[int, ...]]] = Counter()

    def block(self, block: Block, known: dict[SSAValue, Array], around: tuple[int, ...], budget: int) -> None:
        """Adds the results of the block's loops to `known`."""
        for op in block.ops:
            if op in self._pieces.cuts:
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
        pairs = [pair for pair in zip(op.results, block.last_op.operands) if not is_token(pair[0].type)]
        known.update(
            zip((result for result, _ in pairs), self._pieces.evaluate([v for _, v in pairs], inside))
        )

    def _loop(
        self, op: Operation, known: dict[SSAValue, Array], around: tuple[int, ...], budget: int
    ) -> None:
        pieces, name, body = self._pieces, self._pieces.names[op], op.regions[1].block
        positions, work = changing_positions(op), _work(body)
        first = pieces.evaluate(pieces.needs(op), known)[: len(positions)]
        lead = min(max(int(budget // work), _LEAST_LEAD if budget == BUDGET else 1), _MOST_LEAD)
        search = _Search(pieces, op, known, first, lead, [at >= self._carried[name] for at in positions])
        own = [(at, position) for at, position in enumerate(positions) if position < self._carried[name]]

        turn = self._turns[name, around]
        self._turns[name, around] += 1
        jumps = self.trail.jumps[Visit(name, around, turn)] = []
        arguments, done = [body.args[position] for position in positions], 0
        for count, state in sorted(search.stops.items()):
            if count > done or search.is_correction(count):
                jumps.append(Jump(done, count, {position: state[at] for at, position in own}))
            done = count + 1
            if count == search.total:
                known.update(zip((op.results[position] for position in positions), state))
                break
            inside = known | dict(zip(arguments, state))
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
        body = self._pieces.slice([step.operands[position] for position in changing_positions(loop)], inside)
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
    ) -> None:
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
            self._stop_at(fault - (0 if self.faults else self._lead), done)
            self.faults.append(fault)
        if self.total == _MOST_ITERATIONS:
            raise UnsupportedError("a loop does not end")
        # What the last iterations overwrite has its origin there.
        self._stop_at(self.total - (min(self._lead, 2) if self.faults else self._lead), self.total)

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
            high = self._reach(low + step)
            if len(self.faults) < self._most_faults and self._is_news(high):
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
        return not self._signs(self._states[count]) <= self._seen

    def _signs(self, state: State) -> set[tuple[int, object]]:
        """Each value with each kind of bad element that it holds, or with each check that has failed."""
        signs: set[tuple[int, object]] = set()
        for at, (array, is_status) in enumerate(zip(state, self._is_status)):
            if can_be_bad(array.dtype):
                signs.update((at, kind) for kind in bad_kinds(array))
            elif is_status and array.ndim:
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
