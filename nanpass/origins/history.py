"""The last few steps of a run, from which a report can say why a select chose as it did.

Marks go forward from a bad element, and a condition or a gradient of 0 is none. So the steps that gave those
are kept for a short while, and walked backward from one element when a finding needs it. What has been
forgotten by then is not said.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.origins.backward import before_broadcast, before_move, unravelled
from nanpass.origins.sites import Site
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

# Each step keeps its operands alive, and those of a gradient are large.
_MOST_CONDITIONS, _MOST_GRADIENTS = 64, 16
_MOST_BYTES, _LEAST_STEPS = 32 << 20, 8


class Applied(NamedTuple):
    primitive: Primitive
    operands: Sequence[Array]
    result: Array
    op: Operation
    calls: tuple[Operation, ...]


class Element(NamedTuple):
    array: Array
    at: tuple[int, ...]

    @staticmethod
    def under(array: Array, index: tuple[int, ...]) -> "Element":
        """The element that broadcasting puts at `index`."""
        return Element(array, before_broadcast(array.shape, index))

    @staticmethod
    def numbered(array: Array, position: int) -> "Element":
        return Element(array, unravelled(position, array.shape))

    @property
    def value(self) -> Array:
        return np.asarray(self.array[self.at])


class Trail:
    """Steps, by the `id` of the array that each gave. The oldest is forgotten first."""

    def __init__(self, most: int, steps: dict[int, Applied] | None = None) -> None:
        self._most, self.steps = most, steps or {}
        self._bytes = sum(map(_bytes, self.steps.values()))

    def add(self, step: Applied) -> None:
        # An array that is written in place comes again, and the walk back must not go in a circle.
        if id(step.result) not in self.steps and id(step.result) not in map(id, step.operands):
            self.steps[id(step.result)] = step
            self._bytes += _bytes(step)
            while len(self.steps) > (_LEAST_STEPS if self._bytes > _MOST_BYTES else self._most):
                self._bytes -= _bytes(self.steps.pop(next(iter(self.steps))))

    def copy(self) -> "Trail":
        return Trail(self._most, dict(self.steps))

    def source(self, element: Element) -> tuple[Element, Applied | None]:
        """The element as it was before it was moved, and the step that computed it."""
        for _ in range(self._most):
            step = self.steps.get(id(element.array))
            if step is None or step.primitive.role is not Role.MOVE:
                return element, step
            element = _before_move(step, element.at)
        return element, None


def _bytes(step: Applied) -> int:
    """A broadcast counts in full, which is quicker to tell."""
    return step.result.nbytes + step.operands[0].nbytes


def operands_at(step: Applied, element: Element) -> list[Element]:
    """Of a step that works element by element."""
    return [Element.under(operand, element.at) for operand in step.operands]


def _before_move(step: Applied, index: tuple[int, ...]) -> Element:
    shapes = [operand.shape for operand in step.operands]
    indices = {position: step.operands[position] for position in step.primitive.indices}
    position, at = before_move(step.primitive, shapes, indices, index)
    return Element(step.operands[position], at)


class History:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.conditions = Trail(_MOST_CONDITIONS)
        """The steps that gave truth values and integers."""
        self._gradients = Trail(_MOST_GRADIENTS)
        """The selects of a backward pass, and what has been worked out from them element by element."""
        self._is_backward = lru_cache(None)(lambda op, calls: Site(op, calls).is_backward)

    def note(self, primitive: Primitive, operands: Sequence[Array], results: Sequence[Array]) -> None:
        machine, role, gradients = self._machine, primitive.role, self._gradients
        for result in results:
            if result.dtype.kind in "biu":
                self.conditions.add(Applied(primitive, operands, result, machine.step.op, machine.calls))
            elif (role is Role.SELECT and self._is_backward(machine.step.op, machine.calls)) or (
                gradients.steps
                and (role is Role.MOVE or role.is_elementwise)
                and self.follows_select(operands)
            ):
                gradients.add(Applied(primitive, operands, result, machine.step.op, machine.calls))

    def follows_select(self, arrays: Sequence[Array]) -> bool:
        return not self._gradients.steps.keys().isdisjoint(map(id, arrays))

    def zeroing_select(self, gradient: Element) -> Site | None:
        """The select that made this gradient 0, because the forward pass had not taken its branch."""
        pending = [gradient]
        for _ in range(_MOST_GRADIENTS):
            pending = [element for element in pending if element.value == 0]
            if not pending:
                break
            element, step = self._gradients.source(pending.pop())
            if step is None or step.primitive.role is Role.BITCAST:
                continue
            operands = operands_at(step, element)
            if step.primitive.role is Role.SELECT:
                operands = [operands[1 if operands[0].value else 2]]
                taken = operands[0].array
                if compact(taken).size == 1 and not self.follows_select([taken]):
                    return Site(step.op, step.calls)
            pending += operands
        return None
