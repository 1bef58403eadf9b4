"""A machine that writes the run down on a tape: as a graph, with a node for each result of each primitive."""

import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import cast

import numpy as np
from xdsl.ir import BlockArgument

from nanpass.causes.cache import Cache
from nanpass.causes.nodes import OverBudget, TapeNode
from nanpass.causes.shadows import has_shadow, hides_errors
from nanpass.interpreter.jumps import Jump
from nanpass.interpreter.machine import Machine, Position
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Storage, Tensor, Value, peek
from nanpass.origins.sites import Site
from nanpass.scalars.closeness import are_alike, epsilon
from nanpass.scalars.elements import Array, DType, is_float
from nanpass.semantics.roles import Role

MOST_ITERATIONS = 20_000
TOO_LONG = f"a loop has run over {MOST_ITERATIONS:,} iterations"
TOO_FAR = "it lies too far back in a loop"
_MOST_NODES = 1_000_000
_MOST_KEPT = 10_000
"""Of the nodes that loops make, only so many keep their operands."""

_LEAST_ROOM, _MOST_ROOM = 4 << 20, 2 << 30
# So many arrays of the largest size may be held, since a layer's worth saves computing them over and over.
_ARRAYS_HELD = 32
# A buffer that a loop updates in place gets no shadow once that would copy more elements than these.
_MOST_COPIED = 1 << 24


class TapingMachine(Machine):
    """Its values are bare arrays, each a view of its own, whose `id` tells the node."""

    def __init__(
        self, run: Run, on_node: Callable[[TapeNode], None], near: Collection[tuple[int, ...]] = ()
    ) -> None:
        """`on_node` is called with each node as it is made.

        With `near`, loops are written down only in these iterations and the ones just before, at any length.
        """
        super().__init__(run)
        self.cache = Cache(self.compute, _LEAST_ROOM)
        self._on_node, self._near = on_node, near
        self._count = 0
        self._nodes: dict[int, tuple[TapeNode, object]] = {}
        self._sites: dict[object, Site] = {}
        self._in_loops: deque[TapeNode] = deque()
        self._insides: weakref.WeakKeyDictionary[TapeNode, TapeNode | None] = weakref.WeakKeyDictionary()

    def argument(self, parameter: BlockArgument, value: Value) -> Value:
        if not isinstance(value, np.ndarray):
            return value
        node = self._leaf(value)
        node.argument = parameter
        return self._standing_for(node, value)

    def apply_many(self, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        arrays = cast(Sequence[Array], operands)
        if self._near and self._is_far():
            return [result.view() for result in self.compute(primitive, arrays)]
        sources = tuple(map(self.node_of, arrays))
        results, values = self.compute(primitive, arrays), []
        for position, result in enumerate(results):
            node = self._new(primitive, sources, result, position)
            node.is_update = _is_update(primitive, arrays)
            if node.is_update and result is arrays[0]:
                self._updated_in_place(node, result)
            values.append(self._recorded(node, result))
        return values

    def restored(self, value: Tensor, jump: Jump, position: int, array: Array) -> Tensor:
        """A walk goes on through a slight correction. A shadow does not, since chaos would lead it away."""
        own = cast(Array, value)
        is_slight = not jump.skips and are_alike(array, own)
        node = self._new(_SAME, (self.node_of(own),) if is_slight else (), array)
        node.computed, node.has_shadow, node.is_doubtful = array, False, is_float(array.dtype)
        node.is_restored = node.is_forgotten = not is_slight
        return self._recorded(node, array)

    def read(self, storage: Storage, positions: Array | int) -> Tensor:
        array = cast(Array, super().read(storage, positions))
        if not isinstance(storage.annotations, Writers) or not array.size or (self._near and self._is_far()):
            return array
        move, sources = storage.annotations.read(positions)
        return self._recorded(self._new(move, tuple(sources), array), array)

    def write(self, storage: Storage, positions: Array | int, value: Tensor) -> None:
        super().write(storage, positions, value)
        if not isinstance(storage.annotations, Writers):
            storage.annotations = Writers(storage.data.size, self._leaf(np.zeros((), storage.data.dtype)))
        storage.annotations.write(positions, self.node_of(cast(Array, value)))

    def inside(self, node: TapeNode) -> TapeNode | None:
        """The same result as the last of the simpler steps that a fused operator is made of."""
        if node.primitive is None or node.primitive.expansion is None or node.is_forgotten:
            return None
        if node not in self._insides:
            operands = [self._standing_for(each, self.cache.computed(each)) for each in node.operands]
            assert node.place is not None
            with self._at(node.place):
                results = self.expand(node.primitive, operands, self.compute(node.primitive, operands))
            self._insides[node] = self.node_of(peek(results[node.result])) if node.result in results else None
        return self._insides[node]

    def site(self, node: TapeNode) -> Site:
        if node.place is None:
            return Site(self.program.entry, argument=node.argument)
        key = node.place.step.op, node.place.calls
        if key not in self._sites:
            with self._at(node.place):
                self._sites[key] = Site.running(self)
        return self._sites[key]

    @contextmanager
    def _at(self, place: Position) -> Iterator[None]:
        before = self.position()
        self.go_to(place)
        try:
            yield
        finally:
            self.go_to(before)

    def _is_far(self) -> bool:
        counts = self.running_iterations()
        return not any(
            len(counts) <= len(wanted)
            and all(0 <= theirs - ours <= 1 for ours, theirs in zip(counts, wanted))
            for wanted in self._near
        )

    def _leaf(self, array: Array) -> TapeNode:
        self._count += 1
        return TapeNode(self._count, None, (), array.shape, array.dtype, None, computed=array)

    def node_of(self, array: Array) -> TapeNode:
        known = self._nodes.get(id(array))
        return self._leaf(np.array(array)) if known is None else known[0]

    def _new(
        self, primitive: Primitive, operands: tuple[TapeNode, ...], array: Array, result: int = 0
    ) -> TapeNode:
        self._count += 1
        if self._count > _MOST_NODES:
            raise OverBudget(f"the run has taken over {_MOST_NODES:,} steps")
        if (
            self.iterations
            and self.iterations[-1] > MOST_ITERATIONS
            and not (self._near or self.settings.jumps)
        ):
            raise OverBudget(TOO_LONG)
        place = Position(self.step, _NO_FRAME, self.calls, tuple(self.iterations), self.device)
        node = TapeNode(self._count, primitive, operands, array.shape, array.dtype, place, result)
        node.has_shadow = has_shadow(node)
        node.is_doubtful = any(each.is_doubtful for each in operands) or hides_errors(node)
        node.epsilon = max([_epsilon(node.dtype), *(each.epsilon for each in operands)])
        # A callback or a random generator would not give the same again.
        is_unique = primitive.role is Role.OPAQUE and not primitive.is_foreign
        if is_unique or not operands or not array.ndim:
            node.computed = array
        return node

    def _recorded(self, node: TapeNode, array: Array) -> Array:
        if node.operands and not node.only_moves:
            self.cache.room = min(max(self.cache.room, _ARRAYS_HELD * array.nbytes), _MOST_ROOM)
        self.cache.add(node, array)
        if self.iterations:
            self._in_loops.append(node)
            if len(self._in_loops) > _MOST_KEPT:
                self._forget(self._in_loops.popleft())
        self._on_node(node)
        return self._standing_for(node, array)

    def _standing_for(self, node: TapeNode, array: Array) -> Array:
        view, nodes = array.view(), self._nodes
        key = id(view)
        nodes[key] = node, weakref.ref(view, lambda _: nodes.pop(key, None))
        return view

    def _updated_in_place(self, node: TapeNode, array: Array) -> None:
        """What was held of the buffer's last state has been overwritten."""
        before = node.operands[0]
        self.cache.drop(before)
        if before.computed is not None or array.size * (self.iterations[-1] + 1) > _MOST_COPIED:
            node.computed, node.has_shadow, node.is_doubtful = array, False, True

    def _forget(self, node: TapeNode) -> None:
        """Later nodes may still need its arrays. Once those are forgotten too, nothing holds it."""
        if node.operands:
            self.cache.hand_over(node)
            node.operands, node.is_forgotten = (), True


_NO_FRAME: dict[int, Value] = {}
_SAME = Primitive(Role.MOVE, np.asarray)


def _is_update(primitive: Primitive, arrays: Sequence[Array]) -> bool:
    """Whether it takes an array, a block of it and a start for each axis, as `dynamic_update_slice` does."""
    starts = primitive.indices
    is_in_form = starts[:1] == (2,) and len(starts) == arrays[0].ndim == arrays[1].ndim == len(arrays) - 2
    return is_in_form and not any(start.ndim for start in arrays[2:])


@cache
def _epsilon(dtype: DType) -> float:
    return epsilon(dtype) if is_float(dtype) else 0.0


class Writers:
    """For each element of a storage, the node that was last written there. So a load is just a move."""

    def __init__(self, size: int, unwritten: TapeNode) -> None:
        """`unwritten` is a scalar that stands for the zeros of a new storage."""
        self._nodes = np.full(size, unwritten, object)
        self._elements = np.zeros(size, np.intp)

    def write(self, positions: Array | int, node: TapeNode) -> None:
        self._nodes[positions] = node
        self._elements[positions] = np.arange(node.size).reshape(node.shape)

    def read(self, positions: Array | int) -> tuple[Primitive, Sequence[TapeNode]]:
        """A move, and the operands from which it gives what is at these positions."""
        writers = np.asarray(self._nodes[positions], object).ravel().tolist()
        elements, starts, count = np.array(self._elements[positions]), dict.fromkeys(writers, 0), 0
        for node in starts:
            starts[node], count = count, count + node.size
        if len(starts) > 1:
            elements += np.fromiter(map(starts.__getitem__, writers), np.intp).reshape(elements.shape)
        return Primitive(Role.MOVE, partial(_gather, elements)), list(starts)


def _gather(elements: Array, *arrays: Array) -> Array:
    if len(arrays) == 1:
        return np.asarray(arrays[0].flat[elements.ravel()]).reshape(elements.shape)
    return np.asarray(np.concatenate([array.reshape(-1) for array in arrays])[elements])
