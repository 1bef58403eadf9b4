"""A few ops of a run as a program of their own, with the operands that they had."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from nanpass.compare.graph import Graph, Node, ancestors
from nanpass.compare.outlining import Outline, outline, outside_values
from nanpass.interpreter.tables import role_of
from nanpass.ir.types import type_of
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


def is_literal(graph: Graph, node: Node) -> bool:
    """Whether the value is a constant, perhaps moved or broadcast. A compiler sees what those hold."""
    if node in graph.varying or isinstance(node.value.type, builtin.MemRefType):
        return False
    roles = (role_of(each.op) for each in ancestors([node]) if each.op is not None)
    return all(role in (Role.CONSTANT, Role.MOVE) or role.gives_no_data for role in roles)


@dataclass(frozen=True, eq=False)
class Excerpt:
    graph: Graph
    ops: Collection[Operation]
    outputs: Sequence[Node]

    @cached_property
    def _closure(self) -> tuple[list[Operation], dict[SSAValue, Array]]:
        """The ops, with the literals and views that they take; and the arrays of all else that they take."""
        ops, inputs = set(self.ops), {}

        def need(value: SSAValue, node: Node | None) -> None:
            if node is not None and value is not node.value:
                need(node.value, node)  # the buffer as it is now, not as it was when the view was made
            if value in inputs or value.owner in ops:
                return
            if node is not None and value is node.value and not is_literal(self.graph, node):
                inputs[value] = node.array
            elif isinstance(value, OpResult):
                ops.add(value.op)
                need_operands(value.op)

        def need_operands(op: Operation) -> None:
            for value in outside_values(op):
                need(value, self.graph.reads[op].get(value))

        for op in [op for op in self.graph.outline.sites if op in ops]:
            need_operands(op)
        for node in self.outputs:
            need(node.value, node)
        return [op for op in self.graph.outline.sites if op in ops], inputs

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
