"""Which lanes of a value in a Triton kernel count: those that a store, an address or a branch depends on.

Padding lanes are bad on purpose, so each rule errs towards fewer lanes. The answer is a formula over the
kernel's own masks, with the shape of the value. A check computes it where the value is made.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.analysis.comparisons import producer
from nanpass.dialects.checks import is_instrumentation
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name, walk
from nanpass.ir.triton.pointers import Access, access_of
from nanpass.ir.triton.types import KERNEL, is_window, pointee
from nanpass.ir.types import shape_of

Shape = tuple[int, ...]

_SAME_LANES = ("tt.scan", "tt.map_elementwise", "tt.extern_elementwise")
_KEEP_ALL = ("tt.cat", "tt.join", "tt.split", "tt.unsplat", "tt.dot_scaled")


@dataclass(frozen=True, eq=False)
class Mask:
    """A value of the kernel, which may be a scalar."""

    value: SSAValue
    shape: Shape
    is_negated: bool = False


@dataclass(frozen=True, eq=False)
class Inside:
    """The lanes of a block that lie within the sizes of its block pointer or descriptor."""

    bounds: Sequence[tuple[int, SSAValue, SSAValue]]
    """An axis, the index of its first lane, and the size."""
    shape: Shape


@dataclass(frozen=True, eq=False)
class Joined:
    is_and: bool
    parts: tuple["Lanes", "Lanes"]


@dataclass(frozen=True, eq=False)
class Along:
    """Whether any lane along the axis counts."""

    lanes: "Lanes"
    axis: int


@dataclass(frozen=True, eq=False)
class Spread:
    """Along a new axis."""

    lanes: "Lanes"
    axis: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Arranged:
    """Transposed by `order`, or without one reshaped."""

    lanes: "Lanes"
    shape: Shape
    order: Shape | None = None


@dataclass(frozen=True, eq=False)
class Before:
    """As they are known before a loop, and so hold for all its iterations."""

    lanes: "Lanes"
    loop: Operation


# True is all lanes, and False none.
Lanes = bool | Mask | Inside | Joined | Along | Spread | Arranged | Before


def either(*parts: Lanes) -> Lanes:
    kept = [part for part in dict.fromkeys(parts) if part is not False]
    return True in kept or (bool(kept) and reduce(lambda first, second: Joined(False, (first, second)), kept))


def both(first: Lanes, second: Lanes) -> Lanes:
    if isinstance(first, bool) or isinstance(second, bool):
        return (first and second) if isinstance(first, bool) else (second and first)
    return Joined(True, (first, second))


def _any(lanes: Lanes, axis: int) -> Lanes:
    return lanes if isinstance(lanes, bool) else Along(lanes, axis)


def _spread(lanes: Lanes, axis: int, shape: Shape) -> Lanes:
    return lanes if isinstance(lanes, bool) else Spread(lanes, axis, shape)


def _arranged(lanes: Lanes, shape: Shape, order: Shape | None = None) -> Lanes:
    return lanes if isinstance(lanes, bool) else Arranged(lanes, shape, order)


def _before(lanes: Lanes, loop: Operation) -> Lanes:
    return lanes if isinstance(lanes, bool) else Before(lanes, loop)


def accessed(op: Operation) -> Lanes:
    """The lanes that a load, a store or an atomic touches. False if they cannot be told."""
    if is_window(op.operands[0].type):
        return _inside(op)
    position = 1 if access_of(op) is Access.LOAD else 3 if op_name(op) == "tt.atomic_cas" else 2
    return next((Mask(mask, shape_of(mask.type)) for mask in op.operands[position:]), True)


def _inside(op: Operation) -> Lanes:
    window, shape = op.operands[0], pointee(op.operands[0].type).block
    rank, maker = len(shape), producer(window)
    if op_name(op) in ("tt.load", "tt.store"):
        if not (axes := decoded(op, "boundaryCheck", ())):
            return True
        if maker is None or op_name(maker) != "tt.make_tensor_ptr":
            return False
        sizes, starts = maker.operands[1:][:rank], maker.operands[-rank:]
    else:
        moved = op.results[0] if op.results else op.operands[1]
        if shape_of(moved.type) != shape or "gather" in op_name(op) or "scatter" in op_name(op):
            return False
        axes, starts = range(rank), op.operands[-rank:]
        if maker is not None and op_name(maker) == "tt.make_tensor_descriptor":
            sizes = maker.operands[1:][:rank]
        elif isinstance(window, BlockArgument) and op_name(window.block.parent_op() or op) == KERNEL:
            sizes = window.block.args[window.index + 1 :][:rank]
        else:
            return False
    return Inside([(axis, starts[axis], sizes[axis]) for axis in axes], shape)


class BlockLanes:
    def __init__(self, function: Operation) -> None:
        self._lanes: dict[SSAValue, Lanes] = {}
        ops = [op for op in walk(function) if not is_instrumentation(op)]
        # A value that a loop carries also counts for the next iteration, which only a second round knows.
        for _ in range(1 + any(op_name(op) == "scf.for" for op in ops)):
            self._earlier, self._lanes = self._lanes, {}
            for op in reversed(ops):
                for value in op.results:
                    self.of(value)
                for value in (it for region in op.regions for block in region.blocks for it in block.args):
                    self.of(value)

    def of(self, value: SSAValue) -> Lanes:
        if value not in self._lanes:
            uses = [use for use in value.uses if not is_instrumentation(use.operation)]
            parts = (
                both(self._through(it.operation, it.index), self._if_run(value, it.operation)) for it in uses
            )
            self._lanes[value] = either(*parts)
        return self._lanes[value]

    def _of_all(self, values: Iterable[SSAValue]) -> Lanes:
        return either(*map(self.of, values))

    def _if_run(self, value: SSAValue, user: Operation) -> Lanes:
        """A use counts only under the conditions between it and the value."""
        home = value.owner.parent if isinstance(value.owner, Operation) else value.owner
        lanes: Lanes = True
        while user.parent is not home:
            outer = user.parent_op()
            if outer is None or op_name(outer) not in ("scf.if", "scf.for"):
                return False
            if op_name(outer) == "scf.if":
                is_else = user.parent_region() is outer.regions[1]
                lanes = both(lanes, Mask(outer.operands[0], shape_of(value.type), is_else))
            user = outer
        return lanes

    def _through(self, op: Operation, position: int) -> Lanes:
        name, shape, facts = op_name(op), shape_of(op.operands[position].type), facts_of(op)
        if access := access_of(op):
            return self._of_access(op, position, access)
        if facts.selects and position:
            return both(self.of(op.results[0]), Mask(op.operands[0], shape, position == 2))
        if name.startswith("scf."):
            return self._of_control(op, position)
        lanes, whole = self._of_all(op.results), shape_of(op.results[0].type) if op.results else ()
        if facts.splats or (facts.selects and shape != whole):
            for axis in reversed(range(len(whole))):
                lanes = lanes if shape and shape[axis] == whole[axis] else _any(lanes, axis)
            return _arranged(lanes, shape) if shape else lanes
        if role_of(op).is_elementwise or facts.accumulator == position or name in _SAME_LANES:
            return lanes
        match name:
            case "tt.expand_dims":
                return _any(lanes, decoded(op, "axis"))
            case "tt.reshape":
                return _arranged(lanes, shape)
            case "tt.trans":
                return _arranged(lanes, shape, tuple(map(decoded(op, "order").index, range(len(shape)))))
            case "tt.reduce":
                return _spread(lanes, decoded(op, "axis"), shape)
            case "tt.dot":
                axis = len(shape) - 1 - position
                return _spread(_any(lanes, axis), axis, shape)
        return name in _KEEP_ALL and all(self.of(result) is True for result in op.results)

    def _of_access(self, op: Operation, position: int, access: Access) -> Lanes:
        lanes = accessed(op)
        if is_window(op.operands[0].type):
            return access.writes and position == 1 and lanes
        if isinstance(lanes, Mask) and access is Access.LOAD and position == 2:
            return both(self.of(op.results[0]), Mask(lanes.value, lanes.shape, True))
        is_mask = position == (1 if access is Access.LOAD else 2)
        return is_mask or lanes

    def _of_control(self, op: Operation, position: int) -> Lanes:
        name, outer = op_name(op), op.parent_op()
        assert outer is not None
        if name == "scf.yield" and op_name(outer) == "scf.if":
            return self.of(outer.results[position])
        if name == "scf.yield" and op_name(outer) == "scf.for":
            again = self._earlier.get(outer.regions[0].block.args[position + 1], False)
            return _before(either(self.of(outer.results[position]), again), outer)
        if name == "scf.for" and position > 2:
            return self.of(op.regions[0].block.args[position - 2])
        return name in ("scf.for", "scf.if")
