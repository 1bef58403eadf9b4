"""What a search finds: the first value that differs, and the ops on each side that compute it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation

from nanpass.compare.excerpts import Excerpt
from nanpass.compare.graph import Graph, Node, ancestors
from nanpass.compare.judge import Judge
from nanpass.origins.sites import Site


@dataclass(frozen=True, eq=False)
class Side:
    graph: Graph
    group: Sequence[Operation]
    """The ops that give `value` from operands on which both sides agree, in order."""
    value: Node
    grown: Node
    """The first value from there on that is out of tolerance. It is `value` itself if there is none."""

    def site(self, op: Operation) -> Site:
        return self.graph.site(op)

    def excerpt(self) -> Excerpt:
        """The group, and the ops between it and the value that is out of tolerance."""
        between = {self.value}
        for node in ancestors([self.grown]):
            if not between.isdisjoint(node.sources):
                between.add(node)
        return Excerpt(self.graph, {*self.group, *ops_of(between)}, [self.grown])


@dataclass(frozen=True, eq=False)
class Culprit:
    reference: Side
    other: Side
    judge: Judge
    iterations: tuple[int, ...] = ()
    """Of the loops around the two blocks, outermost first."""
    replaced: Node | None = None
    """If the op is the same but takes another operand: the one that it takes in the reference."""


def ops_of(nodes: Collection[Node]) -> list[Operation]:
    ordered = sorted(nodes, key=lambda node: node.position)
    return list(dict.fromkeys(node.op for node in ordered if node.op is not None))
