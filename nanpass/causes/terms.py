"""The terms of an element that is a sum, a sum of products or another fold."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from nanpass.causes.elements import Element, Number
from nanpass.causes.nodes import TapeNode
from nanpass.causes.shadows import as_type, shadow_type
from nanpass.interpreter.primitives import Primitive
from nanpass.origins.backward import before_broadcast, reduced_axes
from nanpass.scalars.elements import FLOATS, Array, is_float
from nanpass.semantics.arithmetic import ADD, FUSED_MULTIPLY_ADD, MULTIPLY, SUBTRACT
from nanpass.semantics.roles import Role


class Factors(NamedTuple):
    """Some elements of one operand."""

    node: TapeNode
    at: tuple[Array | int, ...]
    """As NumPy takes it. It broadcasts to the shape of its group."""


class TermGroup(NamedTuple):
    """Terms that are each a coefficient times one element of each of `operands`."""

    operands: Sequence[Factors]
    shape: tuple[int, ...] = ()
    coefficients: Array | Number | float = 1.0


@dataclass(frozen=True)
class Terms:
    element: Element
    groups: Sequence[TermGroup]

    @cached_property
    def computed(self) -> Array:
        return self._products(shadow=False)

    @cached_property
    def shadow(self) -> Array:
        return self._products(shadow=True)

    @property
    def count(self) -> int:
        """Without a value that a fold starts from and that makes no difference, and without a bias."""
        if self.element.operands:
            return len(self.computed)
        return self._main + (0 if self.element.node.role is Role.CONTRACT else self.extras)

    @property
    def extras(self) -> int:
        """How many terms beside the first group's make a difference."""
        others, function = self.computed[self._main :], self.element.node.function
        if is_sum(self.element):
            return int(np.count_nonzero(others))
        if function is not None and function.is_one_of(MULTIPLY):
            return int(np.count_nonzero(others != 1))
        return int(
            self.element.computed in others and self.element.computed not in self.computed[: self._main]
        )

    @property
    def _main(self) -> int:
        return int(np.prod(self.groups[0].shape))

    @property
    def rest(self) -> Number:
        """The true sum of all but the largest."""
        return Number(np.delete(self.shadow, np.argmax(np.abs(self.computed))).sum())

    def factors(self, term: int) -> list[Element]:
        group, position = self._group_of(term)
        return [
            self.element.of(
                node, tuple(int(np.broadcast_to(axis, group.shape).flat[position]) for axis in index)
            )
            for node, index in group.operands
        ]

    def norms(self, term: int) -> list[float]:
        """For each factor of the term, the 2-norm of all the factors that come from its operand."""
        group, _ = self._group_of(term)
        return [
            float(np.linalg.norm(self._elements(factors, group, shadow=False))) for factors in group.operands
        ]

    def _group_of(self, term: int) -> tuple[TermGroup, int]:
        for group in self.groups:
            if term < (size := int(np.prod(group.shape))):
                return group, term
            term -= size
        raise IndexError(term)

    def _elements(self, factors: Factors, group: TermGroup, *, shadow: bool) -> Array:
        cache, dtype = self.element.machine.cache, shadow_type(self.element.node.dtype)
        array = np.asarray((cache.shadow if shadow else cache.computed)(factors.node)[factors.at])
        return np.broadcast_to(as_type(array, np.result_type(dtype, np.float64)), group.shape).reshape(-1)

    def _products(self, *, shadow: bool) -> Array:
        parts = (
            reduce(
                np.multiply,
                (self._elements(x, group, shadow=shadow) for x in group.operands),
                group.coefficients,
            )
            for group in self.groups
        )
        return np.concatenate([np.asarray(part) for part in parts])


def terms_of(element: Element) -> Terms | None:
    """None if the element is no fold, or one whose terms are not known."""
    node, primitive = element.node, element.node.primitive
    if primitive is None or node.is_forgotten or node.is_complex:
        return None
    groups: Sequence[TermGroup] = ()
    if element.computes(ADD, SUBTRACT) and len(element.operands) == 2:
        signs = (1.0, 1.0 if element.computes(ADD) else -1.0)
        groups = [TermGroup([Factors(x.node, x.at)], (), sign) for x, sign in zip(element.operands, signs)]
    elif element.computes(FUSED_MULTIPLY_ADD) and element.operands:
        factors = [Factors(x.node, x.at) for x in element.operands]
        groups = [TermGroup(factors[:2]), TermGroup(factors[2:])]
    elif primitive.is_foreign:
        groups = _by_slopes(element, primitive) if is_float(node.dtype) else ()
    elif primitive.labels is not None:
        *operands, result = primitive.labels
        groups = [_by_labels(node.operands, operands, dict(zip(result, element.at)))]
    elif node.role is Role.REDUCE and primitive.reach is not None and node.result == 0:
        groups = _by_axes(element)
    return Terms(element, groups) if groups and all(groups[0].shape) else None


def is_sum(element: Element) -> bool:
    function = element.node.function
    adds = function is not None and function.is_one_of(ADD, SUBTRACT, FUSED_MULTIPLY_ADD)
    return adds or element.node.role is Role.CONTRACT


def _by_labels(
    nodes: Sequence[TapeNode], labels: Sequence[Sequence[Hashable]], at: dict[Hashable, int]
) -> TermGroup:
    sizes = {label: size for node, own in zip(nodes, labels) for label, size in zip(own, node.shape)}
    summed = {label: size for label, size in sizes.items() if label not in at}
    shape = tuple(summed.values())
    index: dict[Hashable, Array | int] = {**at, **dict(zip(summed, np.indices(shape, sparse=True)))}
    return TermGroup([Factors(node, tuple(index[x] for x in own)) for node, own in zip(nodes, labels)], shape)


def _by_axes(element: Element) -> list[TermGroup]:
    array, *starts = element.node.operands
    assert element.node.primitive is not None
    axes = range(len(array.shape))
    folded = reduced_axes(element.node.primitive, len(axes))
    kept = [axis for axis in axes if axis not in folded]
    at: dict[Hashable, int] = dict(
        zip(kept, element.at if len(element.at) == len(kept) else np.take(element.at, kept))
    )
    start = [TermGroup([Factors(each, before_broadcast(each.shape, element.at))]) for each in starts]
    group = _by_labels([array], [axes], at)
    if element.node.primitive.averages and array.size:
        return [group._replace(coefficients=Number(element.node.size) / array.size)]
    return [group, *(start if len(starts) == 1 else ())]


def _by_slopes(element: Element, primitive: Primitive) -> list[TermGroup]:
    """A sum's derivative by an element is that element's coefficient, or in a product the other factor."""
    nodes, cache = element.node.operands, element.machine.cache
    if primitive.pullback is None:
        return []
    cache.spend(4 * sum(each.size for each in nodes))
    ones = [np.ones(x.shape, FLOATS["f64"]) if is_float(x.dtype) else cache.computed(x) for x in nodes]
    weights = np.zeros(element.node.shape)
    weights[element.at] = 1
    slopes = dict(enumerate(primitive.pullback(ones, element.node.result, weights)))
    entering = {at: slope for at, slope in slopes.items() if slope is not None and slope.any()}
    groups = {
        at: TermGroup(
            [Factors(nodes[at], np.nonzero(x) if x.ndim else ())], (int(np.count_nonzero(x)),), x[x != 0]
        )
        for at, x in entering.items()
    }
    if element.node.role is not Role.CONTRACT:
        return sorted(groups.values(), key=lambda group: -group.shape[0])
    if len(groups) < 2 or np.any(next(iter(groups.values())).coefficients != 1):
        return []
    # With its elements' numbers for the second operand, the slopes of the first name their partners.
    (first, own), (second, _), *rest = groups.items()
    ones[second] = np.arange(float(nodes[second].size)).reshape(nodes[second].shape)
    numbers = primitive.pullback(ones, element.node.result, weights)[first]
    assert numbers is not None
    partners = np.unravel_index(np.rint(numbers[own.operands[0].at]).astype(np.intp), nodes[second].shape)
    return [
        TermGroup([*own.operands, Factors(nodes[second], partners)], own.shape),
        *(group for _, group in rest),
    ]
