"""Finds the guards that keep a step's old state when its update is not finite.

    ok = all(isfinite(gradient))                    the test, which comes down to one truth value
    state = where(ok, new_state, state)             the choice: one arm is an argument or a constant
    weights = weights + cond(ok, update, zeros)     a guarded result is the choice, or one sum with it

A sampler's `log(u) < new - old` compares two computed numbers, and so is no guard.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.analysis.comparisons import comparison, producer
from nanpass.analysis.flow import Flow
from nanpass.analysis.nan_tests import nan_tests
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.parameters import is_token
from nanpass.interpreter.rows import facts_of, function_of, role_of
from nanpass.ir.functions import returned_values
from nanpass.ir.inlining import specialise_calls
from nanpass.ir.ops import entry_block
from nanpass.ir.types import shape_of
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, SUBTRACT
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


class Guards(NamedTuple):
    tests: dict[Operation, SSAValue]
    """Each with the floats that it tests."""
    results: set[int]
    """Positions among the entry's arrays. While the update is skipped, these stay as they are or decay."""


def update_guards(entry: Operation) -> Guards:
    """Each call gets a function of its own, so `entry` must be its module's one public function."""
    specialise_calls(entry)
    finder, guards = _Finder(entry), Guards({}, set())
    for op in finder.flow.ops:
        tests = finder.tests_behind(op.operands[0]) if (kept := finder.kept_by(op)) else {}
        if tests and (results := finder.results_of(kept)):
            guards.tests.update(tests)
            guards.results.update(results)
    return guards


class _Finder:
    def __init__(self, entry: Operation) -> None:
        module = entry.parent_op()
        assert module is not None
        self.flow, self._block, self._nan_tests = Flow(module), entry_block(entry), set(nan_tests(module))
        self._tests: dict[SSAValue, dict[Operation, SSAValue]] = {}
        self._positions: dict[SSAValue, set[int]] = {}
        types = set(entry.regions[0].block.arg_types)
        for position, result in enumerate(it for it in returned_values(entry) if not is_token(it.type)):
            for value in self._earlier(result) if result.type in types else ():
                self._positions.setdefault(value, set()).add(position)

    def kept_by(self, op: Operation) -> Sequence[SSAValue]:
        """Of a choice: the results for which one arm computes nothing."""
        if facts_of(op).selects:
            arms: list[Sequence[SSAValue]] = [op.operands[1:]]
        elif facts_of(op).control is Control.BRANCHES:
            arms = [self.flow.sources(result) for result in op.results]
        else:
            return ()
        pairs = zip(op.results, arms)
        return [it for it, own in pairs if holds_floats(it.type) and any(map(self._is_given, own))]

    def tests_behind(self, condition: SSAValue) -> dict[Operation, SSAValue]:
        """None unless it is one truth value, and each float goes into it by a test or against a bound."""
        scalar = next((it for it in self._earlier(condition) if math.prod(shape_of(it.type)) == 1), None)
        if scalar is None:
            return {}
        *_, source = self._earlier(scalar, through_loops=False)
        if source not in self._tests:
            self._tests[source] = self._find_tests(source)
        return self._tests[source]

    def _find_tests(self, condition: SSAValue) -> dict[Operation, SSAValue]:
        pending, seen, tests = [condition], {condition}, {}
        while pending:
            op = producer(value := pending.pop())
            inputs = self.flow.sources(value) or (() if op is None else op.operands)
            floats = [it for it in dict.fromkeys(inputs) if holds_floats(it.type)]
            if op is not None and floats and (op in self._nan_tests or comparison(op) is not None):
                computed = [it for it in floats if not self._is_given(it)]
                if len(computed) > 1:
                    return {}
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
