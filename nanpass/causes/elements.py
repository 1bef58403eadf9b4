"""One element of a node, with its computed value and its shadow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from nanpass.causes.nodes import TapeNode
from nanpass.causes.shadows import as_type, exactly, shadow_type
from nanpass.causes.tape import TapingMachine
from nanpass.origins.backward import Index, before_broadcast, before_move
from nanpass.origins.sites import Site
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import BOOL, Array, DType, bit_width, is_float
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

Number = np.longdouble
LONG: DType = np.dtype(Number)

# The errors of ordinary rounding add up to no more than so many units in the last place, or else to this.
_MOST_ULPS, _ALWAYS_SLIGHT, _NEVER_SLIGHT = 32, 1e-3, 0.25


@dataclass(frozen=True, eq=False)
class Element:
    machine: TapingMachine
    node: TapeNode
    at: Index

    def of(self, node: TapeNode, at: Index) -> "Element":
        return Element(self.machine, node, at)

    @property
    def site(self) -> Site:
        return self.machine.site(self.node)

    @cached_property
    def stored(self) -> Array:
        """The computed value, in its own type."""
        return np.array(self.machine.cache.computed(self.node)[self.at])

    @cached_property
    def computed(self) -> Number:
        """Of a complex number, its modulus."""
        return Number(
            as_type(np.asarray(abs(self.stored)) if self.node.dtype.kind == "c" else self.stored, LONG)
        )

    @cached_property
    def shadow(self) -> Number:
        if not self.node.has_shadow:
            return self.computed
        return Number(self.machine.cache.shadow(self.node)[self.at])

    @property
    def error(self) -> float:
        """Relative to the larger value, so 1 if one of them is 0."""
        if self.computed == self.shadow:
            return 0.0
        error = abs(self.computed - self.shadow) / max(abs(self.computed), abs(self.shadow))
        return float(error) if np.isfinite(error) else 1.0

    @property
    def slight_error(self) -> float:
        """The most that ordinary rounding accounts for."""
        return min(max(_MOST_ULPS * self.node.epsilon, _ALWAYS_SLIGHT), _NEVER_SLIGHT)

    @property
    def shadow_noise(self) -> float:
        """A relative error so small may be the shadow's own."""
        own = float(ml_dtypes.finfo(self.node.dtype).eps) if is_float(self.node.dtype) else 0.0
        shadow = np.float64 if self.node.is_doubtful else shadow_type(self.node.dtype)
        return max(8 * float(np.finfo(shadow).eps), min(1e-5 * own, 1e-12))

    def computes(self, *functions: Function) -> bool:
        """Whether its primitive applies one of these element by element."""
        function = self.node.function
        return function is not None and self.node.role.is_elementwise and function.is_one_of(*functions)

    @cached_property
    def operands(self) -> list["Element"]:
        """As `elementwise_operands`, but none if one is complex, since `computed` is only its modulus."""
        is_complex = any(each.dtype.kind == "c" for each in self.node.operands)
        return [] if is_complex else self.elementwise_operands()

    def elementwise_operands(self) -> list["Element"]:
        """Of a primitive that works element by element; else none."""
        if not self.node.role.is_elementwise or self.node.role is Role.BITCAST:
            return []
        return [self.of(each, before_broadcast(each.shape, self.at)) for each in self.node.operands]

    def exactly(self, values: Sequence[Number]) -> Number:
        """What the primitive gives for these operands without rounding; NaN if that is not known."""
        types = (BOOL if each.dtype == BOOL else LONG for each in self.node.operands)
        result = exactly(self.node, [np.asarray(value, dtype) for value, dtype in zip(values, types)])
        return Number(np.nan if result is None or result.size != 1 else result.reshape(()))

    def exactly_with(self, position: int, value: Number | float) -> Number:
        """As `exactly`, on the computed operands but for one."""
        values = [each.computed for each in self.operands]
        return self.exactly([*values[:position], Number(value), *values[position + 1 :]])

    @cached_property
    def unrounded(self) -> Number:
        """What the computed operands give without rounding."""
        return self.exactly([each.computed for each in self.operands])

    def _before(self) -> "Element | None":
        """The same element before this node moved it; None if the node does something else."""
        node, cache = self.node, self.machine.cache
        if node.is_forgotten or not node.only_moves:
            return None
        if node.role is Role.CAST or (len(node.operands) == 1 and node.operands[0].size == 1):
            return self.of(node.operands[0], before_broadcast(node.operands[0].shape, self._padded()))
        if node.is_update:
            at = self.in_update()
            return self.of(node.operands[0], self.at) if at is None else self.of(node.operands[1], at)
        assert node.primitive is not None
        cache.spend(sum(each.size for each in node.operands))
        indices = {at: cache.computed(node.operands[at]) for at in node.indices}
        position, at = before_move(node.primitive, [each.shape for each in node.operands], indices, self.at)
        return self.of(node.operands[position], at)

    def in_update(self) -> Index | None:
        """Its index in the block that an update writes. A loop's stack is too large to number each time."""
        _, block, *starts = self.node.operands
        room = (size - own for size, own in zip(self.node.shape, block.shape))
        first = (min(max(int(self.machine.cache.computed(x)), 0), most) for x, most in zip(starts, room))
        at = tuple(index - start for index, start in zip(self.at, first))
        return at if all(0 <= index < size for index, size in zip(at, block.shape)) else None

    def _padded(self) -> Index:
        return (0,) * (len(self.node.operands[0].shape) - len(self.at)) + self.at

    @cached_property
    def moves(self) -> list["Element"]:
        """Itself, and then each earlier place of the element. The last is where it was made."""
        elements = [self]
        while (before := elements[-1]._before()) is not None:
            elements.append(before)
        return elements

    @property
    def source(self) -> "Element":
        return self.moves[-1]

    @cached_property
    def uncast(self) -> "Element":
        """The source, also through the casts that leave the element as it is."""
        element = self.source
        while (
            element.node.role is Role.CAST
            and element.operands
            and element.operands[0].computed == element.computed
        ):
            element = element.operands[0].source
        return element

    @cached_property
    def given(self) -> "Element | None":
        """The element of an argument or a constant that it is, perhaps rounded to another type."""
        element = self.source
        while element.node.role is Role.CAST and element.operands and not _truncates(element):
            element = element.operands[0].source
        return element if element.node.argument is not None or element.node.role is Role.CONSTANT else None

    @property
    def is_literal(self) -> bool:
        """Whether it is one number that the program spells out."""
        if self.given is None or self.given.node.argument is not None:
            return False
        if any(len(each.node.operands) - len(each.node.indices) > 1 for each in self.moves[:-1]):
            return False  # it has been put among other values, as padding is
        return self.given.is_splat

    @property
    def is_splat(self) -> bool:
        """Whether its whole array is one element, repeated."""
        return compact(self.machine.cache.computed(self.node)).size == 1


def _truncates(cast: Element) -> bool:
    source, target = cast.operands[0].node.dtype, cast.node.dtype
    return not is_float(target) and (is_float(source) or bit_width(source) > bit_width(target))
