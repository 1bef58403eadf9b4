"""Tries a claim: changes one array of the run, and computes again what lies between it and an element."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import ml_dtypes
import numpy as np

from nanpass.causes.decisions import Blame, CauseKind, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.nodes import TapeNode
from nanpass.causes.shadows import as_type
from nanpass.causes.terms import terms_of
from nanpass.errors import NanpassError
from nanpass.interpreter.body import MALFORMED
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, is_float
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role

# No function has a pole at these distances from a whole number, and sums of them are exact.
_SHIFTS = (0.375, -0.375, 2.25, 2**-10)
_SIZES = (1.0, 1e-3)
_OTHERS = (0.0, 1.0, 0.375, 1e3, -1e3)


class Trial:
    """It takes the branches and the orders of the real run, and the results of its callbacks."""

    def __init__(self, node: TapeNode, target: Element, fused: Sequence[Element] = ()) -> None:
        """`node` is to be changed. It may lie inside one of the `fused` operators."""
        self._node, self._target, self._machine = node, target, target.machine
        calls = () if node.place is None else node.place.calls
        outer = [it.node for it in fused if it.node.place and it.node.place.step.op in calls]
        self._insides = {it: inner for it in outer if (inner := self._machine.inside(it)) is not None}
        self._slice = self._dependent(min(it.number for it in (node, *outer)))

    def mends(self, arrays: Iterable[Array]) -> bool:
        """Whether the target is good with one of these in the node's place."""
        return any((value := self.value(array)) is not None and all_finite(value) for array in arrays)

    def moves(self, arrays: Iterable[Array]) -> bool:
        return any((value := self.value(it)) is not None and value != self._target.stored for it in arrays)

    def value(self, array: Array) -> Array | None:
        """The target's. None if a kernel refuses what it is now given."""
        arrays = {self._node: array}
        uses = Counter(operand for node in self._slice for operand in self._operands(node))
        try:
            for node in self._slice:
                operands = self._operands(node)
                given = [arrays[it] if it in arrays else self._machine.cache.computed(it) for it in operands]
                arrays[node] = given[0] if node in self._insides else self._computed(node, given)
                uses.subtract(operands)
                for each in operands:
                    if not uses[each]:
                        arrays.pop(each, None)
        except (NanpassError, *MALFORMED):
            return None
        result = arrays.get(self._target.node)
        return self._target.stored if result is None else np.asarray(result[self._target.at])

    def _computed(self, node: TapeNode, operands: list[Array]) -> Array:
        assert node.primitive is not None
        self._machine.cache.spend(node.size)
        if node.is_update:  # it may write in place
            operands[0] = np.array(operands[0])
        if node is self._target.node and node.primitive.holds is not None:
            return np.where(node.primitive.holds(operands[0]), 0.0, np.nan)
        return self._machine.compute(node.primitive, operands)[node.result]

    def _operands(self, node: TapeNode) -> Sequence[TapeNode]:
        if node in self._insides:
            return (self._insides[node],)
        is_unique = node.role is Role.OPAQUE and not (
            node.is_foreign or node.primitive and node.primitive.reach
        )
        return () if is_unique else node.operands

    def _dependent(self, earliest: int) -> list[TapeNode]:
        """The nodes that the target comes of and that come of the changed one, each after its operands."""
        order: dict[TapeNode, None] = {}
        seen, pending = {self._node}, [(self._target.node, False)]
        while pending:
            node, is_done = pending.pop()
            if is_done and any(it is self._node or it in order for it in self._operands(node)):
                order[node] = None
            elif not is_done and node not in seen and node.number >= earliest:
                seen.add(node)
                pending += [(node, True), *((it, False) for it in self._operands(node))]
        return list(order)


def values_of(element: Element) -> Array:
    """The element's whole array, in a type that holds any change to it."""
    array = element.machine.cache.computed(element.node)
    return array if array.dtype.kind == "c" else as_type(array, FLOATS["f64"])


def stored_as(values: Array, dtype: DType) -> Array:
    if is_float(dtype):
        return np.asarray(round_to(np.asarray(values), dtype))
    return np.asarray(values if dtype.kind == "c" else np.sign(values) * np.ceil(np.abs(values))).astype(
        dtype
    )


def with_value(element: Element, *numbers: float) -> Iterator[Array]:
    """The element's array with each of these in turn, wherever it has the element's value."""
    values = values_of(element)
    alike = values == values[element.at]
    return (stored_as(np.where(alike, number, values), element.node.dtype) for number in numbers)


def remedies(blame: Blame) -> Iterator[Array]:
    """Arrays of the blamed op that lack what the cause says of it."""
    element, symptom = blame.element, blame.symptom
    value, dtype = float(element.computed), element.node.dtype
    if dtype == BOOL:
        yield from with_value(element, 1 - value)
    elif blame.kind is not CauseKind.EXACT:
        yield from _restored(blame)
    elif symptom in (Symptom.ZERO, Symptom.EDGE):
        # All move alike, so a 0 that is only the difference of two equal values stays.
        yield from with_value(element, *(value + shift for shift in _SHIFTS))
    elif symptom is Symptom.NEGATIVE:
        yield stored_as(np.abs(values := values_of(element)), dtype)
        yield stored_as(np.where(values < 0, 1, values), dtype)
    elif symptom in (Symptom.LARGE, Symptom.OUTSIDE):
        yield from (stored_as(np.clip(values_of(element), -size, size), dtype) for size in _SIZES)
        yield from with_value(element, 0.37, 2.3)
    elif symptom is Symptom.SMALL:
        yield stored_as(np.where(np.abs(values := values_of(element)) < 1, 1, values), dtype)
    else:
        yield from with_value(
            element, *_OTHERS, *([-value, value + 1, value - 1] if np.isfinite(value) else ())
        )


def _restored(blame: Blame) -> Iterator[Array]:
    """The true values. Where the type cannot hold those, values that lie further on the same side."""
    element, dtype = blame.element, blame.element.node.dtype
    value, side = float(element.computed), np.sign(element.shadow - element.computed)
    if blame.lost is not None and (terms := terms_of(element)) is not None:
        side = np.sign(terms.rest)  # the error that the other addend brings along may be larger
    shadow = as_type(element.machine.cache.shadow(element.node), FLOATS["f64"])
    if not is_float(dtype):
        values, info = values_of(element), ml_dtypes.iinfo(dtype)
        yield stored_as(np.clip(shadow, info.min // 2, info.max // 2), dtype)
        yield stored_as(np.where(shadow == values, values, np.sign(shadow)), dtype)
        return
    true = stored_as(shadow, dtype)
    if true[element.at] != element.stored:
        yield true
        if abs(element.shadow) <= element.shadow_noise * abs(value):
            return
    step = float(ml_dtypes.finfo(dtype).eps) * abs(value)
    steps = [4 * step, 64 * step] if step else []
    yield from with_value(
        element, *(value + it * size for size in (*steps, 1e-2, 0.37) for it in _sides(side))
    )


def _sides(side: float) -> Sequence[float]:
    return (float(side),) if side else (1.0, -1.0)
