"""Runs one block op by op, and keeps every value with the values that it was computed from."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.accesses import operands_read, read_in_regions
from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import Body, prepare_fragment
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import fit_arguments
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import MemRef, Storage, Tensor, Value
from nanpass.ir.extract import Outline, free_values, outline_block
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array

# An op with its result or the buffer that it wrote; or no op, with an argument.
Key = tuple[Operation | None, SSAValue]


@dataclass(eq=False)
class Node:
    """A value of the run. A buffer has a new node after each op that writes to it."""

    op: Operation | None
    value: SSAValue
    array: Array = field(repr=False)
    sources: list["Node"] = field(repr=False)
    position: int

    @property
    def key(self) -> Key:
        return self.op, self.value


def ancestors(nodes: Iterable[Node], wanted: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """The nodes and all that they were computed from, in order, as far back as the sources are wanted."""
    pending = list(nodes)
    found = set(pending)
    while pending:
        new = [node for node in dict.fromkeys(pending.pop().sources) if node not in found and wanted(node)]
        found.update(new)
        pending += new
    return sorted(found, key=lambda node: node.position)


class Graph(Machine):
    """A finished run of an outline. Each of `patches` has taken the place of what the op gave."""

    def __init__(
        self, outline: Outline, arguments: Sequence[Value], settings: Run, patches: Mapping[Key, Array] = {}
    ) -> None:
        self._printed = io.StringIO()
        super().__init__(settings.of_part(outline.function, arguments).again(output=self._printed))
        self.outline, self.arguments, self._patches = outline, arguments, patches
        self.nodes: dict[Key, Node] = {}
        self.reads: dict[Operation, dict[SSAValue, Node]] = {}
        """For each op, the node that stood behind each array or memref that it took."""
        self.returned: list[Node | None] = []
        """None stands for a token."""
        self.printed: list[Node] = []
        self._latest: dict[SSAValue | Storage, Node] = {}
        self._read: set[Storage] = set()
        self._written: dict[Storage, Array] = {}
        """Of the running op: the buffers whose earlier contents it read, and the elements that it wrote."""
        self.execute()

    def patched(self, patches: Mapping[Key, Array]) -> "Graph":
        return Graph(self.outline, self.arguments, self.settings, patches)

    def site(self, op: Operation) -> Site:
        """Where an op of the outline stands in the program that it was cut from."""
        return Site(*self.outline.originals[op])

    def left_in(self, argument: int) -> Node:
        """What a memref argument holds at the end."""
        return self._latest[self.memref_arguments[argument].storage]

    @cached_property
    def varying(self) -> set[Node]:
        """The nodes that depend on an argument."""
        found: set[Node] = set()
        for node in self.nodes.values():
            if node.op is None or not found.isdisjoint(node.sources):
                found.add(node)
        return found

    def run(self, body: Body, arguments: Sequence[Value]) -> Sequence[Value]:
        if body is not self.program.functions[self.program.entry]:
            return super().run(body, arguments)
        block = self.program.entry.regions[0].block
        values: dict[SSAValue, Value] = dict(zip(block.args, arguments))
        for argument in block.args:
            values[argument] = self._note(None, argument, values[argument], [])
        *ops, terminator = block.ops
        for op in ops:
            self._run_op(op, values)
        self.returned = [self._node_of(value, values[value]) for value in terminator.operands]
        if any(isinstance(values[value], tuple) for value in terminator.operands):
            raise UnsupportedError("the function returns a tuple")
        return ()

    def read(self, storage: Storage, positions: Array | int) -> Tensor:
        written = self._written.get(storage)
        if written is None or not written[positions].all():
            self._read.add(storage)
        return super().read(storage, positions)

    def write(self, storage: Storage, positions: Array | int, value: Tensor) -> None:
        if storage not in self._written:
            self._written[storage] = np.zeros(storage.data.shape, bool)
        self._written[storage][positions] = True
        super().write(storage, positions, value)

    def _run_op(self, op: Operation, values: dict[SSAValue, Value]) -> None:
        taken = list(dict.fromkeys(free_values(op)))
        reads = self.reads[op] = {it: node for it in taken if (node := self._node_of(it, values[it]))}
        self._read, self._written, printed = set(), {}, self._printed.tell()
        results = super().run(prepare_fragment(taken, [op], op.results), [values[it] for it in taken])

        # A destination is no source if all of it is overwritten unread. Compilers reuse them freely.
        buffers = {it: view.storage for it in reads if isinstance(view := values[it], MemRef)}
        kept = self._read | {storage for storage, written in self._written.items() if not written.all()}
        read = {*operands_read(op), *read_in_regions(op)}
        sources = [
            node for it, node in reads.items() if (buffers[it] in kept if it in buffers else it in read)
        ]
        if self._printed.tell() > printed:
            self.printed += sources
        for storage in dict.fromkeys(filter(self._written.__contains__, buffers.values())):
            old = self._latest[storage]
            self._note_buffer(op, old.value, storage, old.array.shape, sources)
        for result, held in zip(op.results, results):
            values[result] = self._note(op, result, held, sources)

    def _node_of(self, ssa_value: SSAValue, value: Value) -> Node | None:
        return self._latest.get(value.storage if isinstance(value, MemRef) else ssa_value)

    def _note(self, op: Operation | None, ssa_value: SSAValue, value: Value, sources: list[Node]) -> Value:
        if isinstance(value, MemRef):
            if value.storage not in self._latest:
                shape = value.shape if np.prod(value.shape) == value.storage.data.size else (-1,)
                self._note_buffer(op, ssa_value, value.storage, shape, sources)
        elif isinstance(value, np.ndarray):
            value = self._patches.get((op, ssa_value), value)
            self._latest[ssa_value] = self._add(op, ssa_value, value, sources)
        return value

    def _note_buffer(
        self,
        op: Operation | None,
        root: SSAValue,
        storage: Storage,
        shape: tuple[int, ...],
        sources: list[Node],
    ) -> None:
        if (op, root) in self._patches:
            storage.data[...] = self._patches[op, root].reshape(-1)
        self._latest[storage] = self._add(op, root, storage.data.reshape(shape).copy(), sources)

    def _add(self, op: Operation | None, value: SSAValue, array: Array, sources: list[Node]) -> Node:
        node = self.nodes[op, value] = Node(op, value, array, sources, len(self.nodes))
        return node


def graph_of(run: Run) -> Graph:
    entry = find_entry(run.module, run.entry)
    if len(entry.regions[0].blocks) > 1:
        raise UnsupportedError("the function branches between blocks")
    return Graph(outline_block(entry.regions[0].block), fit_arguments(entry, run.arrays), run)
