"""Each run of the regions of a loop or a branch, so that a search can go on inside one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import Block, Operation

from nanpass.compare.graph import Graph
from nanpass.interpreter.body import Body
from nanpass.interpreter.rows import role_of
from nanpass.interpreter.values import MemRef, Value
from nanpass.ir.extract import Outline, captured, outline_block
from nanpass.semantics.roles import Role

_MOST_ACTIVATIONS = 10_000
_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Activation:
    block: Block
    iterations: tuple[int, ...]
    """The loop's count from 0, or nothing for a branch."""
    arguments: Sequence[Value]
    """Those of the block, and then the values from around it."""
    results: Sequence[Value]


def can_enter(op: Operation | None) -> bool:
    if op is None or role_of(op) is not Role.CONTROL:
        return False
    return bool(op.regions) and all(len(region.blocks) <= 1 for region in op.regions)


def activations(graph: Graph, op: Operation) -> list[Activation]:
    """The first of them, in order. This runs the graph again."""
    return _Watcher(graph, op).found


def outline_of(graph: Graph, op: Operation, activation: Activation) -> Outline:
    return outline_block(activation.block, captured(op), graph.site(op).calls)


class _Watcher(Graph):
    def __init__(self, graph: Graph, op: Operation) -> None:
        self.found: list[Activation] = []
        self._op, self._around, self._bytes = op, captured(op), 0
        super().__init__(graph.outline, graph.arguments, graph.settings)

    def run(self, body: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        block = body.steps[-1].op.parent if body.steps else None
        is_full = len(self.found) >= _MOST_ACTIVATIONS or self._bytes >= _MOST_BYTES
        if block is None or block.parent_op() is not self._op or is_full:
            return super().run(body, arguments)
        around = [self._kept(it) if isinstance(it, MemRef) else it for it in map(self.value_of, self._around)]
        taken = [*map(self._kept, arguments), *around]
        results = super().run(body, arguments)
        self.found.append(Activation(block, tuple(self.iterations), taken, list(map(self._kept, results))))
        return results

    def _kept(self, value: Value) -> Value:
        """A copy, since a loop may update what it carries in place."""
        value = self.load(value) if isinstance(value, MemRef) else value
        if isinstance(value, np.ndarray):
            self._bytes += value.nbytes
            return value.copy()
        return value
