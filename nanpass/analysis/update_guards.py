"""Finds the guards that keep a step's old state when its update is not finite.

    ok = all(isfinite(gradient))                    the test, which comes down to one truth value
    state = where(ok, new_state, state)             the choice: one arm is an argument or a constant
    weights = weights + cond(ok, update, zeros)     a guarded result is the choice, or one sum with it

A sampler's `log(u) < new - old` compares two computed numbers, and so is no guard.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.analysis.comparisons import comparison, is_select, producer
from nanpass.analysis.flow import Flow
from nanpass.analysis.nan_tests import nan_tests
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import facts_of, function_of, role_of
from nanpass.ir.functions import returned_values
from nanpass.ir.inlining import specialise_calls
from nanpass.ir.ops import enclosing, entry_block
from nanpass.ir.types import shape_of
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


class Guards(NamedTuple):
    tests: dict[Operation, SSAValue]
    """Each with the floats that it tests."""
    results: set[int]
    """Positions among the entry's arrays. While the update is skipped, these stay as they are or decay."""


class LoopedGuards(NamedTuple):
    tests: dict[Operation, SSAValue]
    choices: dict[Operation, int]
    """A select or a branch for each truth value, with the arm that skips the update, counted from 0."""
    scales: set[Operation]
    """Each picks one of two new scalars by such a truth value, as for a loss scale."""


def update_guards(entry: Operation) -> Guards:
    """Each call gets a function of its own, so `entry` must be its module's one public function."""
    specialise_calls(entry)
    finder, guards = _Finder(entry), Guards({}, set())
    for op in finder.flow.ops:
        tests = finder.tests_behind(op) if (kept := finder.kept_by(op)) else {}
        if tests and (results := finder.results_of(kept)):
            guards.tests.update(tests)
            guards.results.update(results)
    return guards


def looped_guards(entry: Operation, is_backward: Callable[[Sequence[Operation]], bool]) -> LoopedGuards:
    """Those in a loop whose update comes of a gradient. A filter that passes over missing data has none.

    `is_backward` is given an op and then the calls around it. `entry` must be as for `update_guards`.
    """
    calls = specialise_calls(entry)
    backward = {op for op, around in calls.items() if is_backward([op, *reversed(around)])}
    finder, guards = _Finder(entry), LoopedGuards({}, {}, set())
    # JAX makes one constant of equal ones, at the place of any of them.
    updates = finder.computed_from({op for op in backward if op.operands})
    by_truth: dict[SSAValue, list[Operation]] = {}
    for op, around in calls.items():
        is_looped = any(enclosing(it, _is_loop) for it in (op, *around))
        if is_looped and op not in backward and _is_choice(op) and (truth := finder.truth_of(op)):
            by_truth.setdefault(truth, []).append(op)
    for ops in by_truth.values():
        tests = finder.tests_behind(ops[0])
        skipping = ((op, arm) for op in ops for arm in finder.arms_that_skip(op, updates))
        if (first := next(skipping, None)) is not None and tests is None:
            return LoopedGuards({}, {}, set())  # a sampler, which may well reject many times
        if first is not None and tests:
            guards.tests.update(tests)
            guards.choices.update([first])
            guards.scales.update(op for op in ops if finder.picks_new_scalar(op, updates))
    return guards


def _is_loop(op: Operation) -> bool:
    return facts_of(op).control is Control.TESTED_LOOP


def _is_choice(op: Operation) -> bool:
    return is_select(op) or (facts_of(op).control is Control.BRANCHES and len(op.regions) == 2)


def _is_scalar(value: SSAValue) -> bool:
    return math.prod(shape_of(value.type)) == 1


class _Finder:
    def __init__(self, entry: Operation) -> None:
        module = entry.parent_op()
        assert module is not None
        self.flow, self._block, self._nan_tests = Flow(module), entry_block(entry), set(nan_tests(module))
        self._tests: dict[SSAValue, dict[Operation, SSAValue] | None] = {}
        self._positions: dict[SSAValue, set[int]] = {}
        types = set(entry.regions[0].block.arg_types)
        for position, result in enumerate(it for it in returned_values(entry) if not is_token(it.type)):
            for value in self._earlier(result) if result.type in types else ():
                self._positions.setdefault(value, set()).add(position)

    def kept_by(self, op: Operation) -> Sequence[SSAValue]:
        """Of a choice: the results for which one arm computes nothing."""
        return [result for result, arms in self._arms(op) if any(map(self._is_given, arms))]

    def arms_that_skip(self, op: Operation, updates: set[SSAValue]) -> Iterator[int]:
        """For each result that is either an update, or else what a loop has carried, or a constant tensor.

        A constant scalar is rather a default or a factor, as in clipping.
        """
        for result, arms in self._arms(op):
            for at, (kept, other) in enumerate(zip(arms, reversed(arms))):
                is_kept = self._is_carried(kept) or (self._is_given(kept) and not _is_scalar(result))
                if is_kept and other in updates:
                    yield at

    def picks_new_scalar(self, op: Operation, updates: set[SSAValue]) -> bool:
        return is_select(op) and any(
            _is_scalar(result) and result not in updates and not any(map(self._is_carried, arms))
            for result, arms in self._arms(op)
        )

    def _is_carried(self, value: SSAValue) -> bool:
        *_, first = self._earlier(value, through_loops=False)
        holder = first.owner.parent_op() if isinstance(first, BlockArgument) else None
        return holder is not None and _is_loop(holder)

    def _arms(self, op: Operation) -> list[tuple[SSAValue, Sequence[SSAValue]]]:
        """Of a choice: each float result, with the values that it may be."""
        if is_select(op):
            arms: list[Sequence[SSAValue]] = [op.operands[1:]]
        elif facts_of(op).control is Control.BRANCHES:
            arms = [self.flow.sources(result) for result in op.results]
        else:
            return []
        return [(result, own) for result, own in zip(op.results, arms) if holds_floats(result.type)]

    def computed_from(self, ops: set[Operation]) -> set[SSAValue]:
        """The floats that come of these ops' results, without going round a loop."""
        pending: list[SSAValue] = [result for op in ops for result in op.results]
        found = set(pending)
        while pending:
            for use in pending.pop().uses:
                user, holder = use.operation, use.operation.parent_op()
                if user.next_op is None and holder is not None and _is_loop(holder):
                    later: Sequence[SSAValue] = holder.results[use.index : use.index + 1]
                elif user.results and not self.flow.follows(user):
                    later = user.results
                else:
                    later = self.flow.targets(user, use.index)
                fresh = {it for it in later if holds_floats(it.type) and it not in found}
                found |= fresh
                pending += fresh
        return found

    def truth_of(self, choice: Operation) -> SSAValue | None:
        """The one truth value that decides it, where that is first computed."""
        scalar = next(filter(_is_scalar, self._earlier(choice.operands[0])), None)
        return None if scalar is None else [*self._earlier(scalar, through_loops=False)][-1]

    def tests_behind(self, choice: Operation) -> dict[Operation, SSAValue] | None:
        """Empty unless one truth value decides it. None if two computed numbers are compared for that."""
        if (truth := self.truth_of(choice)) is None:
            return {}
        if truth not in self._tests:
            self._tests[truth] = self._find_tests(truth)
        return self._tests[truth]

    def _find_tests(self, condition: SSAValue) -> dict[Operation, SSAValue] | None:
        pending, seen, tests = [condition], {condition}, {}
        while pending:
            op = producer(value := pending.pop())
            inputs = self.flow.sources(value) or (() if op is None else op.operands)
            floats = [it for it in dict.fromkeys(inputs) if holds_floats(it.type)]
            if op is not None and floats and (op in self._nan_tests or comparison(op) is not None):
                computed = [it for it in floats if not self._is_given(it)]
                if len(computed) > 1:
                    return None
                tests[op] = (computed or floats)[0]
            fresh = [it for it in inputs if it not in seen and not holds_floats(it.type)]
            seen.update(fresh)
            pending += fresh
        return tests

    def results_of(self, values: Sequence[SSAValue]) -> set[int]:
        """Those that the values become by scaling and at most one sum. It does not look past a result."""
        pending, found = [(value, False) for value in values], set()
        seen = set(pending)
        while pending:
            value, is_summed = pending.pop()
            if value in self._positions:
                found |= self._positions[value]
                continue
            fresh = {item for item in self._later(value, is_summed) if item not in seen}
            seen |= fresh
            pending += fresh
        return found

    def _later(self, value: SSAValue, is_summed: bool) -> Iterator[tuple[SSAValue, bool]]:
        for use in value.uses:
            op, function, role = use.operation, function_of(use.operation), role_of(use.operation)
            yield from ((target, is_summed) for target in self.flow.targets(op, use.index))
            is_sum = role.is_elementwise and function in (ADD, SUBTRACT)
            scales = role.is_elementwise and (function is MULTIPLY or (function is DIVIDE and not use.index))
            if (is_sum and not is_summed) or scales or role.keeps_value or role in (Role.EXACT, Role.PICK):
                yield from ((it, is_summed or is_sum) for it in op.results if holds_floats(it.type))

    def _is_given(self, value: SSAValue) -> bool:
        for each in self._earlier(value):
            is_argument = isinstance(each, BlockArgument) and each.owner is self._block
            if is_argument or ((op := producer(each)) is not None and role_of(op) is Role.CONSTANT):
                return True
        return False

    def _earlier(self, value: SSAValue, *, through_loops: bool = True) -> Iterator[SSAValue]:
        """The value, and those that it is only a copy or a cast of."""
        pending, seen = [value], {value}
        while pending:
            yield (value := pending.pop())
            op, sources = producer(value), self.flow.sources(value)
            if op is not None and len(op.operands) == 1 and role_of(op) in (Role.MOVE, Role.CAST):
                sources = op.operands
            elif len(sources) > 1 and (
                not through_loops or (op and facts_of(op).control is Control.BRANCHES)
            ):
                continue
            pending += (source for source in sources if source not in seen)
            seen.update(sources)
