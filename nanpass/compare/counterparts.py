"""Looks a value of one run up among those of another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from nanpass.compare.graph import Graph, Node
from nanpass.compare.judge import Judge
from nanpass.scalars.conversion import as_double
from nanpass.scalars.elements import Array, is_float


def are_alike(first: Array, second: Array) -> bool:
    """Whether one could stand for the other. A pass may change a value's shape, or its float type."""
    is_same_kind = first.dtype == second.dtype or (is_float(first.dtype) and is_float(second.dtype))
    return is_same_kind and first.size == second.size


class Shelf:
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
        self._judge = judge
        self._references, self._others = Shelf(judge.graph.nodes.values()), Shelf(other.nodes.values())
        self.find = cache(self._find)

    def agree(self, node: Node, array: Array) -> bool:
        return are_alike(node.array, array) and not self._judge.differs(node, array.reshape(node.array.shape))

    def _find(self, node: Node) -> Node | None:
        """The reference's first value that agrees with the node's."""
        return next((it for it in self._references.near(node.array) if self.agree(it, node.array)), None)

    def is_new(self, node: Node) -> bool:
        return self.find(node) is None

    def is_lost(self, node: Node) -> bool:
        return not any(self.agree(node, it.array) for it in self._others.near(node.array))
