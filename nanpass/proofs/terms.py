"""Which elements a tensor holds, and how they were computed. Relations between values rest on this."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.proofs.formats import Format
from nanpass.proofs.ranges import NO_FLAGS, Range, between, hull, shrunk
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import as_numpy_type
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

Shape = tuple[int, ...]

_DEEPEST_MATCH = 8
_MOST_MOVES = 24
_serials = count()


class NoRule(Exception):
    """The analysis knows nothing of this primitive, or of this form of it."""


@dataclass(eq=False, slots=True)
class Node:
    """The result of one primitive that is no move. Without operands, nothing is known but its range."""

    shape: Shape
    format: Format
    primitive: Primitive | None = None
    operands: Sequence["Term"] = ()
    function: Function | None = None
    """It may be simpler than the primitive's: `x * x` is a square."""
    is_fused: bool = False
    """It is a step of a framework's own kernel."""
    truths: Array | None = None
    """Of a function of bools: its table, with an axis for each operand."""
    is_constant: bool = False
    """It depends on no input that has bounds, so a compiler may know it."""
    alternatives: Sequence["Term"] = ()
    """What a compiler may compute in its place. Its range covers theirs."""
    may_come_back: bool = False
    """It is a product that may overflow, but need not where an FMA adds to it."""
    ball: "Ball | None" = None
    serial: int = field(default_factory=lambda: next(_serials))
    matches: dict[int, bool] = field(default_factory=dict)

    @property
    def role(self) -> Role | None:
        return self.primitive.role if self.primitive and self.operands else None

    @property
    def is_elementwise(self) -> bool:
        return (role := self.role) is not None and role.is_elementwise

    @property
    def converts(self) -> bool:
        return self.primitive is not None and self.primitive.converts and bool(self.operands)

    def applies(self, *functions: Function) -> bool:
        return self.function is not None and self.is_elementwise and self.function.is_one_of(*functions)

    def folds(self, *functions: Function) -> bool:
        return self.function is not None and self.role is Role.REDUCE and self.function.is_one_of(*functions)

    @property
    def axes(self) -> tuple[int, ...]:
        assert self.primitive is not None and self.primitive.axes is not None
        return self.primitive.axes

    @property
    def count(self) -> int:
        """Of a reduction: how many elements go into each result."""
        return math.prod(self.operands[0].shape[axis] for axis in self.axes)

    @property
    def signature(self) -> Hashable:
        """Two nodes with the same one give the same for the same operands."""
        primitive = self.primitive
        if primitive is None or not self.operands:
            return self.serial
        if not (self.function or _says_what_it_does(primitive)):
            return self.serial
        details = (primitive.axes, primitive.averages, primitive.outcomes, len(self.operands))
        return primitive.role, self.function, self.format.dtype, math.prod(self.shape), details


def _says_what_it_does(primitive: Primitive) -> bool:
    compares = primitive.outcomes is not None and primitive.outcomes.is_numeric
    return primitive.role is Role.SELECT or primitive.converts or compares


class Term:
    """Elements of one node, in some arrangement. Its range and its ids are worked out on demand."""

    def __init__(
        self,
        node: Node,
        range_: Range | Callable[[], Range],
        ids: Callable[[], Array] | None = None,
        *,
        shape: Shape | None = None,
        blur: float = 0.0,
        array: Array | None = None,
        moves: int = 0,
    ) -> None:
        self.node, self._range, self._ids, self._moves = node, range_, ids, moves
        self.shape = node.shape if shape is None else shape
        self.blur = blur
        """By how much, relatively, two ops that read an element may disagree on it."""
        self.array = array
        """The one array that it stands for, if it is that simple."""

    @staticmethod
    def fixed(array: Array, format_: Format) -> "Term":
        return Term(
            Node(array.shape, format_, is_constant=True), lambda: format_.of(array).map(shrunk), array=array
        )

    @property
    def range(self) -> Range:
        if not isinstance(self._range, Range):
            self._range = self._range()
        return self._range

    @cached_property
    def is_finite_array(self) -> bool:
        return self.array is not None and all_finite(self.array)

    @property
    def hull(self) -> Range:
        """Of all its elements. Weights are too large to be copied for this."""
        if self.array is None or not self.array.size or not self.is_finite_array:
            return hull(self.range)
        values = as_numpy_type(compact(self.array))
        return self.node.format.given(between(values.min(), values.max()))

    @cached_property
    def ids(self) -> Array:
        """The flat position in the node of each element. It broadcasts to the shape."""
        return np.arange(math.prod(self.shape)).reshape(self.shape) if self._ids is None else self._ids()

    @property
    def operands(self) -> Sequence["Term"]:
        """Of an elementwise node: the elements that each of this term's was computed from."""
        if self._ids is None:
            return self.node.operands
        return [self._beneath(operand) for operand in self.node.operands]

    @property
    def alternatives(self) -> Sequence["Term"]:
        return (
            self.node.alternatives if self._ids is None else list(map(self._beneath, self.node.alternatives))
        )

    @property
    def is_broadcast(self) -> bool:
        return math.prod(self.node.shape) < math.prod(self.shape) or not self.shape

    def _beneath(self, operand: "Term") -> "Term":
        return Term(
            operand.node,
            lambda: operand.range.map(self.taken),
            lambda: self.taken(operand.ids),
            shape=self.shape,
            blur=operand.blur,
        )

    def taken(self, part: Any) -> Any:
        """Something that broadcasts to the node, in the arrangement of this term."""
        if part.size == 1:
            return part.reshape(())
        return part if self._ids is None else np.broadcast_to(part, self.node.shape).reshape(-1)[self.ids]

    def moved(self, kernel: Callable[[Array], Array], shape: Shape) -> "Term":
        def move(part: Any) -> Any:
            if part.size == 1:
                return part.reshape(())
            return compact(np.asarray(kernel(np.broadcast_to(part, self.shape))))

        range_, moves = self.range.map(move).map(shrunk), self._moves + 1
        if moves > _MOST_MOVES:
            return Term(Node(shape, self.node.format), range_, blur=self.blur)
        return Term(self.node, range_, lambda: move(self.ids), shape=shape, blur=self.blur, moves=moves)

    def broadcast(self, shape: Shape) -> "Term":
        return self if shape == self.shape else self.moved(lambda part: np.broadcast_to(part, shape), shape)

    def within(self, range_: Range) -> "Term":
        """The same elements, of which more is known."""
        return Term(self.node, range_, self._ids, shape=self.shape, blur=self.blur, moves=self._moves)

    def is_same(self, other: "Term") -> bool:
        """Whether the two are equal element by element, whatever the inputs."""
        if self is other:
            return True
        if not is_same_node(self.node, other.node):
            return False
        is_whole = self._ids is None and other._ids is None and self.shape == other.shape
        return is_whole or bool((self.ids == other.ids).all())


class Outcome(NamedTuple):
    """One result of a primitive."""

    term: Term
    made: Any = NO_FLAGS
    """The flags that the primitive itself may raise, on finite operands."""


class Ball(NamedTuple):
    """Each group of a quotient's elements has a norm of at most `radius`."""

    order: float
    radius: float
    total: Term
    """The sum below the line. Each of its elements has a group."""
    members: Term
    """What stands above the line."""


def is_same_node(a: Node, b: Node, depth: int = _DEEPEST_MATCH) -> bool:
    """Programs often compute a value twice, as the mean in `(x - x.mean()) / x.std()`."""
    if a is b:
        return True
    if (
        a.function is not b.function
        or not (a.operands and b.operands and depth)
        or a.signature != b.signature
    ):
        return False
    if b.serial not in a.matches:
        pairs = zip(a.operands, b.operands)
        a.matches[b.serial] = all(_is_same_operand(a, x, b, y, depth - 1) for x, y in pairs)
    return a.matches[b.serial]


def _is_same_operand(a: Node, x: Term, b: Node, y: Term, depth: int) -> bool:
    if not a.is_elementwise and x.shape != y.shape:
        return False
    shapes = (a.shape, b.shape) if a.is_elementwise else (x.shape, y.shape)

    def are_equal(*parts: Any) -> bool:
        first, second = (np.broadcast_to(part, shape).reshape(-1) for part, shape in zip(parts, shapes))
        return np.array_equal(first, second)

    if x.array is not None and y.array is not None:
        bits = f"u{x.array.itemsize}"  # 0 is not -0
        return x.array.dtype == y.array.dtype and are_equal(x.array.view(bits), y.array.view(bits))
    return is_same_node(x.node, y.node, depth) and are_equal(x.ids, y.ids)


def rows(part: Any, shape: Shape, axes: Sequence[int]) -> Array:
    """A matrix, with a row for each element of a reduction along the axes."""
    whole = np.moveaxis(np.broadcast_to(part, shape), sorted(axes), range(-len(axes), 0))
    return whole.reshape(-1, math.prod(shape[axis] for axis in axes))


def is_member(term: Term, reduction: Term, members: Term | None = None) -> bool:
    """Whether each element is among those that the reduction's element in its place was folded from.

    `members` is something beneath the reduction's operand, to look among in that one's place.
    """
    operand = reduction.node.operands[0]
    members = members or operand
    if not is_same_node(term.node, members.node):
        return False
    ids = rows(members.ids, operand.shape, reduction.node.axes)
    groups = np.full(math.prod(term.node.shape), -1)
    groups[ids] = np.arange(len(ids))[:, None]
    return bool((groups[term.ids] == reduction.ids).all())
