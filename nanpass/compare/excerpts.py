"""A few ops of a run as a program of their own, with the operands that they had."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from nanpass.compare.graph import Graph, Node, ancestors
from nanpass.interpreter.rows import role_of
from nanpass.ir.extract import Outline, free_values, outline
from nanpass.ir.types import type_of
from nanpass.scalars.elements import Array


def is_literal(graph: Graph, node: Node) -> bool:
    """Whether the value is a constant, perhaps moved or broadcast. A compiler sees what those hold."""
    if node in graph.varying or isinstance(node.value.type, builtin.MemRefType):
        return False
    roles = (role_of(each.op) for each in ancestors([node]) if each.op is not None)
    return all(role.only_places_constants for role in roles)


@dataclass(frozen=True, eq=False)
class Excerpt:
    graph: Graph
    ops: Collection[Operation]
    outputs: Sequence[Node]

    @cached_property
    def _closure(self) -> tuple[list[Operation], dict[SSAValue, Array]]:
        """The ops, with the literals and views that they take; and the arrays of all else that they take."""
        ops = set(self.ops)
        while True:
            taken = [(value, self.graph.reads[op].get(value)) for op in ops for value in free_values(op)]
            nodes = {*self.outputs, *(node for _, node in taken if node is not None)}
            oldest: dict[SSAValue, Node] = {}
            for node in sorted(nodes, key=lambda node: node.position):
                oldest.setdefault(node.value, node)
            given = [
                node for node in oldest.values() if node.op not in ops and not is_literal(self.graph, node)
            ]
            # Whatever is not given must be computed: a view, a token, or a buffer's later contents.
            needed = {node.op for node in nodes.difference(given)}
            needed |= {it.op for it, _ in taken if isinstance(it, OpResult) and it not in oldest}
            if needed - {None} <= ops:
                return [op for op in self.graph.outline.originals if op in ops], {
                    it.value: it.array for it in given
                }
            ops.update(filter(None, needed))

    @property
    def inputs(self) -> dict[SSAValue, Array]:
        return self._closure[1]

    def outline(self, arguments: Sequence[SSAValue | Array] | None = None) -> Outline:
        """It takes `inputs`, or else `arguments`, among which an array is one that it does not use."""
        inputs: list[SSAValue | Attribute] = [
            it if isinstance(it, SSAValue) else builtin.TensorType(type_of(it.dtype), it.shape)
            for it in (self.inputs if arguments is None else arguments)
        ]
        block = self.graph.outline.function.regions[0].block
        return outline(block, self._closure[0], inputs, [node.value for node in self.outputs])
