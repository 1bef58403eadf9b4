"""Finds the first op at which two programs part, by walking back from a result that differs.

Where both programs have the same op, the walk goes on to the operand that differs. Where they do not, as
after fusion or bufferisation, it looks among the values that only one side has for two that stand for each
other. It guesses by source location and then by structure, and tests each guess: with the reference's value
put in its place, the other program must go on to give more of the reference's values.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from nanpass.compare.activations import Activation, activations, can_enter, outline_of
from nanpass.compare.culprit import Culprit, Side, ops_of
from nanpass.compare.equivalence import are_same
from nanpass.compare.graph import Graph, Node, ancestors
from nanpass.compare.judge import Judge
from nanpass.compare.tolerance import EXACT, Tolerance, are_equal, relative_error
from nanpass.errors import NanpassError
from nanpass.interpreter.values import Value
from nanpass.ir.extract import free_values
from nanpass.ir.ops import op_name
from nanpass.scalars.conversion import as_double, round_to
from nanpass.scalars.elements import Array, is_float

# Each test of a guess runs the other program once.
_MOST_GUESSES = 40
_MOST_GUESSES_FOR_A_VALUE = 5
_FAR_WORSE = 10

Pair = tuple[Node, Node]
"""A value of the reference, and the value of the other program that should equal it."""


def first_difference(judge: Judge, other: Graph, start: Pair) -> Culprit:
    """`judge` holds the reference."""
    culprit = _Walk(judge, other).from_pair(start)
    with suppress(NanpassError):  # the loop itself is still an answer
        return _inside(culprit) or culprit
    return culprit


class _Walk:
    def __init__(self, judge: Judge, other: Graph) -> None:
        self.judge, self.reference, self.other = judge, judge.graph, other
        self._tried: set[Pair] = set()

    def from_pair(self, pair: Pair) -> Culprit:
        grown, replaced = None, None
        while True:
            one, two = pair
            grown = pair if self.judge.differs(one, two.array) else grown
            operands = self._unequal_operands(pair) if _have_one_op(one, two) else None
            if operands is not None and not _offset_each_other(operands, pair):
                groups, earlier = ([one], [two]), min(operands, key=self._urgency, default=None)
                if earlier is not None and self._is_another_value(earlier[1]):
                    replaced, earlier = earlier[0], None
            else:
                judge = self.judge if grown is pair else Judge(self.reference, EXACT)
                counterparts = Counterparts(judge, self.other)
                groups = ancestors([one], counterparts.is_lost), ancestors([two], counterparts.is_new)
                earlier = self._earlier_pair(counterparts, *groups)
            if earlier is None:
                graphs = (self.reference, self.other)
                sides = map(Side, graphs, map(ops_of, groups), pair, grown or pair)
                return Culprit(next(sides), next(sides), self.judge, replaced=replaced)
            pair = earlier

    def _urgency(self, pair: Pair) -> tuple[bool, int]:
        """Least for the earliest value that is out of tolerance."""
        return not self.judge.differs(pair[0], pair[1].array), pair[1].position

    def _unequal_operands(self, pair: Pair) -> list[Pair]:
        one, two = pair
        assert one.op is not None and two.op is not None
        firsts = map(self.reference.reads[one.op].get, free_values(one.op))
        seconds = map(self.other.reads[two.op].get, free_values(two.op))
        return [
            (first, second)
            for first, second in zip(firsts, seconds)
            if first and second and first in one.sources and not are_equal(first.array, second.array)
        ]

    def _is_another_value(self, node: Node) -> bool:
        """Whether the reference has this very value too, in another part. Then its op is not at fault."""

        def count(graph: Graph) -> int:
            equal = (it for it in graph.nodes.values() if are_equal(it.array, node.array))
            return sum(it.op is node.op or _have_one_op(it, node) for it in equal)

        return count(self.reference) >= count(self.other)

    def _earlier_pair(self, counterparts: "Counterparts", lost: list[Node], new: list[Node]) -> Pair | None:
        for pair in self._guesses(counterparts, lost, new):
            if pair not in self._tried and len(self._tried) < _MOST_GUESSES:
                self._tried.add(pair)
                if self._is_confirmed(pair, counterparts, lost, new):
                    return pair
        return None

    def _guesses(self, counterparts: "Counterparts", lost: list[Node], new: list[Node]) -> Iterator[Pair]:
        """Values may match by source location, by the agreed values that they start from, or by op."""
        roots = _roots(self.reference, lost, counterparts.find) | _roots(self.other, new, counterparts.find)
        places = {node: _places(self.reference, node) for node in lost}
        places |= {node: _places(self.other, node) for node in new}
        for one in lost[:-1]:
            likeness = {
                two: (
                    bool(places[one] & places[two]),
                    roots[one] == roots[two] and bool(roots[one] or _kind(one) == _kind(two)),
                    _have_one_op(one, two),
                )
                for two in new[:-1]
                if are_alike(one.array, two.array)
            }
            alike = [two for two in likeness if any(likeness[two])]
            if any(two.array.dtype == one.array.dtype for two in alike):
                alike = [two for two in alike if not _is_yet_to_be_rounded(two, one)]
            best = sorted(alike, key=likeness.__getitem__, reverse=True)
            yield from ((one, two) for two in best[:_MOST_GUESSES_FOR_A_VALUE])

    def _is_confirmed(
        self, pair: Pair, counterparts: "Counterparts", lost: list[Node], new: list[Node]
    ) -> bool:
        one, two = pair
        patch = round_to(one.array, two.array.dtype) if is_float(two.array.dtype) else one.array
        try:
            trial = self.other.patched({two.key: patch.reshape(two.array.shape)})
        except NanpassError:
            return False
        end = trial.nodes.get(new[-1].key)
        if end is None or counterparts.agree(lost[-1], end.array):
            return end is not None
        before, after = (relative_error(lost[-1].array, it.array) for it in (new[-1], end))
        if after > _FAR_WORSE * before:  # the other program meant its value to be different
            return False
        later = _NodeIndex(
            it for it in lost if it.position > one.position and not counterparts.agree(one, it.array)
        )
        redone = filter(None, (trial.nodes.get(it.key) for it in new if it.position > two.position))
        return any(counterparts.agree(node, it.array) for it in redone for node in later.near(it.array))


def _is_yet_to_be_rounded(node: Node, reference: Node) -> bool:
    """Then it is right so far, although the reference's value in its place would mend what follows."""
    dtype, shape = reference.array.dtype, reference.array.shape
    is_wider = is_float(dtype) and node.array.dtype != dtype
    return is_wider and are_equal(reference.array, round_to(node.array, dtype).reshape(shape))


def _offset_each_other(operands: list[Pair], results: Pair) -> bool:
    """Whether the operands may be meant to differ, as those of `a * b` and `(2 * a) * (b / 2)` are."""
    *errors, of_result = (
        relative_error(one.array, two.array) for one, two in (*dict.fromkeys(operands), results)
    )
    return sum(_FAR_WORSE * of_result < error < math.inf for error in errors) > 1


def _have_one_op(one: Node, two: Node) -> bool:
    return one.op is not None and two.op is not None and are_same(one.op, two.op)


def _kind(node: Node) -> str | None:
    """All that is computed from nothing is of one kind: bufferisation turns a constant into a global."""
    return op_name(node.op) if node.op is not None and node.sources else None


def _places(graph: Graph, node: Node) -> set[object]:
    return set() if node.op is None else set(graph.site(node.op).source_places()[:1])


def _roots(
    graph: Graph, nodes: list[Node], counterpart: Callable[[Node], Node | None]
) -> dict[Node, frozenset]:
    """For each node, the reference's values that it starts from. Constants do not count: passes fold them."""
    roots: dict[Node, frozenset] = {}
    for node in nodes:
        parts = (roots.get(it) or {counterpart(it)} - {None} for it in node.sources if it in graph.varying)
        roots[node] = frozenset().union(*parts)
    return roots


def _inside(culprit: Culprit) -> Culprit | None:
    """Goes on in the first run of a loop's or a branch's region that gives other values on each side."""
    sides = culprit.reference, culprit.other
    one, two = (side.value.op for side in sides)
    if one is None or two is None or not (can_enter(one) and can_enter(two)) or culprit.replaced:
        return None
    runs = list(zip(activations(sides[0].graph, one), activations(sides[1].graph, two)))
    for tolerance in (culprit.judge.tolerance, EXACT):
        for first, second in runs:
            if not _have_same_arguments(first, second, culprit.judge.tolerance):
                break
            if (position := _first_differing(first.results, second.results, tolerance)) is not None:
                graphs = [
                    Graph(outline_of(side.graph, op, run), run.arguments, side.graph.settings)
                    for side, op, run in zip(sides, (one, two), (first, second))
                ]
                start, end = (graph.returned[position] for graph in graphs)
                assert start is not None and end is not None
                inner = first_difference(Judge(graphs[0], culprit.judge.tolerance), graphs[1], (start, end))
                if inner.other.value.op is None:  # the region only hands on what the walk has left behind
                    return None
                return replace(inner, iterations=(*first.iterations, *inner.iterations))
    return None


def _have_same_arguments(first: Activation, second: Activation, tolerance: Tolerance) -> bool:
    count = len(first.block.args)
    if count != len(second.block.args) or len(first.results) != len(second.results):
        return False
    return _first_differing(first.arguments[:count], second.arguments[:count], tolerance) is None


def _first_differing(firsts: Sequence[Value], seconds: Sequence[Value], tolerance: Tolerance) -> int | None:
    for position, (one, two) in enumerate(zip(firsts, seconds)):
        if (
            isinstance(one, np.ndarray)
            and isinstance(two, np.ndarray)
            and tolerance.differing(one, two).any()
        ):
            return position
    return None


def are_alike(first: Array, second: Array) -> bool:
    """Whether one could stand for the other. A pass may change a value's shape, or its float type."""
    is_same_kind = first.dtype == second.dtype or (is_float(first.dtype) and is_float(second.dtype))
    return is_same_kind and first.size == second.size


class _NodeIndex:
    """Finds, without comparing them all, the nodes that may agree with an array."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._by_size: dict[int, list[tuple[float, Node]]] = defaultdict(list)
        for node in nodes:
            self._by_size[node.array.size].append((_fingerprint(node.array), node))

    def near(self, array: Array) -> Iterator[Node]:
        own = _fingerprint(array)
        return (node for its, node in self._by_size[array.size] if abs(its - own) <= 0.1 * max(its, own))


def _fingerprint(array: Array) -> float:
    with np.errstate(all="ignore"):
        sample = np.abs(as_double(array.flat[:: max(array.size // 257, 1) | 1]))
        return float(np.minimum(sample[np.isfinite(sample)], 1e300).sum())


class Counterparts:
    """Which values of one program the other has too, whatever op gave them and in whatever shape."""

    def __init__(self, judge: Judge, other: Graph) -> None:
        self._judge, self._other = judge, other
        self._references, self._others = (
            _NodeIndex(judge.graph.nodes.values()),
            _NodeIndex(other.nodes.values()),
        )
        self.find = cache(self._find)

    def agree(self, node: Node, array: Array) -> bool:
        return are_alike(node.array, array) and not self._judge.differs(node, array.reshape(node.array.shape))

    def _find(self, node: Node) -> Node | None:
        """The reference's first value that agrees with the node's."""
        near = self._references.near(node.array)
        return next((it for it in near if self._may_match(it, node) and self.agree(it, node.array)), None)

    def _may_match(self, reference: Node, other: Node) -> bool:
        """A computed value that equals one of the reference's constants does so by chance."""
        return reference in self._judge.graph.varying or other not in self._other.varying

    def is_new(self, node: Node) -> bool:
        return self.find(node) is None

    def is_lost(self, node: Node) -> bool:
        return not any(
            self._may_match(node, it) and self.agree(node, it.array) for it in self._others.near(node.array)
        )
