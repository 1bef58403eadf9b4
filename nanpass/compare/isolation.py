"""Finds the smallest group of ops that a back end gets wrong.

Asking a compiler for the values between ops would undo its fusions, and often the fault with them. So each
trial compiles only a group of ops, on the interpreter's operands, and lets the interpreter finish the
program from what they gave. The group *shows* the fault if the result is then still wrong. Groups are only
ever replaced by smaller ones that show it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
from xdsl.ir import Operation

from nanpass.backends.compiler import Compiler
from nanpass.compare.activations import activations, can_enter, outline_of
from nanpass.compare.bisection import first_true
from nanpass.compare.culprit import Culprit, Side, ops_of
from nanpass.compare.excerpts import Excerpt, is_literal
from nanpass.compare.graph import Graph, Node, ancestors
from nanpass.compare.judge import Judge
from nanpass.compare.tolerance import are_equal, bad_on_one_side
from nanpass.errors import NanpassError
from nanpass.interpreter.tables.stablehlo import host_callbacks
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import walk
from nanpass.progress import Progress
from nanpass.scalars.elements import Array

# Each trial is a compilation. A larger group is not thinned op by op.
_MOST_THINNED = 12
_MOST_ITERATIONS = 256

OpGroup = Sequence[Operation]


def isolate(
    compiler: Compiler, judge: Judge, target: Node, progress: Progress, *, bad_only: bool
) -> Culprit | None:
    """None if the fault is gone once the program is taken apart.

    The fault is that `target` differs or, with `bad_only`, that it has a NaN or an inf on one side only.
    """
    culprit = _Search(compiler, judge, target, progress, bad_only).culprit()
    with suppress(NanpassError):  # the loop itself is still an answer
        return culprit and (_inside(compiler, culprit, progress, bad_only) or culprit)
    return culprit


class _Search:
    def __init__(
        self, compiler: Compiler, judge: Judge, target: Node, progress: Progress, bad_only: bool
    ) -> None:
        self.compiler, self.judge, self.graph = compiler, judge, judge.graph
        self.target, self.progress, self.bad_only = target, progress, bad_only
        self._shown: tuple[OpGroup, Graph] | None = None
        """The last group that showed the fault, with the run that it led to."""
        self._answers: dict[tuple[Operation, ...], bool | None] = {}

    def culprit(self) -> Culprit | None:
        needed = self._compilable(ancestors([self.target]))
        if not (self._shows(needed) or self._shows(self._compilable(list(self.graph.nodes.values())))):
            return None
        self._shorten(lambda group, length: group[:length])
        last = [node for node in self.graph.nodes.values() if node.op is self._group[-1]]
        feeding = set(ops_of(ancestors(last)))
        self._shows([op for op in self._group if op in feeding])
        self._shorten(lambda group, length: group[-length:])
        if len(self._group) <= _MOST_THINNED:
            for dropped in self._group[1:-1]:
                self._shows([op for op in self._group if op is not dropped])
        return self._described()

    @property
    def _group(self) -> OpGroup:
        assert self._shown is not None
        return self._shown[0]

    def _compilable(self, nodes: list[Node]) -> OpGroup:
        """A Python callback cannot be called from the back end's process."""
        ops = ops_of([node for node in nodes if not is_literal(self.graph, node)])
        return [op for op in ops if not any(map(_is_callback, walk(op)))]

    def _shorten(self, cut: Callable[[OpGroup, int], OpGroup]) -> None:
        """Short groups are tried first, since they compile quickly."""
        group, low, high = self._group, 0, 1
        while high < len(group) and not self._shows(cut(group, high)):
            low, high = high, 4 * high
        first_true(range(low + 1, min(high, len(group))), lambda length: self._shows(cut(group, length)))

    def _shows(self, group: OpGroup) -> bool | None:
        """None if the group cannot be compiled alone."""
        if tuple(group) not in self._answers:
            left = f", with {len(self._shown[0]):,} ops left" if self._shown else ""
            self.progress.detail = f"looking for the op, trial {len(self._answers) + 1}{left}"
            try:
                run = self._run_with(group) if group else self.graph
                answer = self._is_wrong(self.target, run)
            except NanpassError:
                answer = None
            self._answers[tuple(group)] = answer
            if answer:
                self._shown = group, run
        return self._answers[tuple(group)]

    def _run_with(self, group: OpGroup) -> Graph:
        outputs = self._outputs(group)
        excerpt = Excerpt(self.graph, group, outputs)
        results = self.compiler.results(excerpt.outline().function, list(excerpt.inputs.values()))
        patches = {
            node.key: _as(node.array, result)
            for node, result in zip(outputs, results, strict=True)
            if not are_equal(node.array, result)
        }
        return self.graph.patched(patches) if patches else self.graph

    def _outputs(self, group: OpGroup) -> list[Node]:
        """The group's values that are read on the way to the target, and those that would be dead code."""
        inside, needed = set(group), ancestors([self.target])
        read = {source for node in needed if node.op not in inside for source in node.sources}
        own = [node for node in self.graph.nodes.values() if node.op in inside]
        alive = {*needed, *(source for node in own for source in node.sources)}
        needed_ops = {node.op for node in alive}
        return [node for node in own if node in read or node is self.target or node.op not in needed_ops]

    def _is_wrong(self, node: Node, run: Graph) -> bool:
        other = run.nodes[node.key].array
        if self.bad_only:
            return bool(bad_on_one_side(node.array, other).any())
        return self.judge.differs(node, other)

    def _described(self) -> Culprit:
        assert self._shown is not None
        group, run = self._shown
        grown = self.target
        while grown.op not in group and (wrong := [it for it in grown.sources if self._is_wrong(it, run)]):
            grown = min(wrong, key=lambda node: node.position)
        changed = ancestors([grown], lambda it: not are_equal(it.array, run.nodes[it.key].array))
        value = next((node for node in reversed(changed) if node.op in group), grown)
        reference = Side(self.graph, group, value, grown)
        return Culprit(reference, Side(run, group, run.nodes[value.key], run.nodes[grown.key]), self.judge)


def _is_callback(op: Operation) -> bool:
    return decoded(op, "call_target_name", None) in host_callbacks.TARGETS


def _as(like: Array, result: Array) -> Array:
    """IREE gives integers without their signedness."""
    return result if result.dtype == like.dtype else result.astype(like.dtype)


def _inside(compiler: Compiler, culprit: Culprit, progress: Progress, bad_only: bool) -> Culprit | None:
    """Goes on in the first run of a loop's or a branch's region that the back end gets wrong."""
    graph, op = culprit.reference.graph, culprit.reference.value.op
    if op is None or not can_enter(op) or len(culprit.reference.group) > 1:
        return None
    tolerance, outlines = culprit.judge.tolerance, {}
    for run in islice(activations(graph, op), _MOST_ITERATIONS):
        if run.block not in outlines:
            outlines[run.block] = outline_of(graph, op, run)
        outline = outlines[run.block]
        arrays = [value for value in run.arguments if isinstance(value, np.ndarray)]
        for position, (expected, actual) in enumerate(
            zip(run.results, compiler.results(outline.function, arrays))
        ):
            assert isinstance(expected, np.ndarray)
            if (bad_on_one_side if bad_only else tolerance.differing)(expected, actual).any():
                inner = Graph(outline, run.arguments, graph.settings)
                target = inner.returned[position]
                assert target is not None
                found = isolate(compiler, Judge(inner, tolerance), target, progress, bad_only=bad_only)
                return found and replace(found, iterations=(*run.iterations, *found.iterations))
    return None
