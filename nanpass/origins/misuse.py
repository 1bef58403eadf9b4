"""Tells an inf in data from a mask or a bound, by what the program does with it.

A mask is selected, added to one score, scaled and compared. It is never summed with other elements, and a
+inf is never multiplied by data. An intended inf that is used like that becomes an error if it is returned.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nanpass.analysis.dependence import ArgumentDependence
from nanpass.analysis.flow import Flow
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.attributes import decoded
from nanpass.origins.kinds import EventKind, Severity
from nanpass.origins.marks import Event, Mark, Marks, State, Tracked, add, marks_of
from nanpass.origins.sites import Site, host_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.semantics.arithmetic import ADD, FUSED_MULTIPLY_ADD, MULTIPLY
from nanpass.semantics.roles import Role


class Misuse:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def marked(self, primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Sequence[Tensor]:
        """The operands, with the intended infs that this primitive misuses marked as such."""
        marked = list(operands)
        for position, operand in enumerate(operands):
            if not isinstance(operand, Tracked) or not any(map(_is_innocent, operand.marks)):
                continue
            if self._sums(primitive, position, operand, result):
                marked[position] = self._misused(operand, EventKind.SUMMED, np.asarray(True))
            elif _multiplies(primitive, position):
                positive = np.asarray(widen(compact(peek(operand))).real == np.inf)
                if positive.any() and self._depends_on_argument(operands[1 - position], operand):
                    marked[position] = self._misused(operand, EventKind.MULTIPLIED, positive)
        return marked

    def _sums(self, primitive: Primitive, position: int, operand: Tensor, result: Array) -> bool:
        """A sum's start value is only added to, as a mask is. A sum of one element adds nothing."""
        if primitive.role is not Role.REDUCE or primitive.function is not ADD:
            return primitive.role is Role.CONTRACT and position < 2
        # A long running sum is taken in pairs, each of which looks like a sum of one.
        window = decoded(host_of(self._machine.step.op), "window_dimensions", ())
        return (position == 0 and operand.size > result.size) or math.prod(window) > 1

    def _misused(self, operand: Tracked, how: EventKind, where: Array) -> Tracked:
        event = Event(how, Site.running(self._machine))
        marks: Marks = {}
        for mark, mask in marks_of(operand).items():
            if _is_innocent(mark):
                add(marks, mark.then(event, State.INTENDED, Severity.ERROR), mask * where)
                mask = mask * ~where
            add(marks, mark, mask)
        return Tracked(operand.array, marks, operand.saturated)

    def _depends_on_argument(self, factor: Tensor, infinite: Tensor) -> bool:
        """A routine may have derived `factor` itself. Then any other operand of its op may be behind it."""
        machine = self._machine
        held = [(value, machine.frame.get(id(value))) for value in machine.step.op.operands]
        values = [value for value, it in held if it is factor]
        values = values or [value for value, it in held if it is not infinite]
        return any(self._dependence.holds(value, machine.calls) for value in values)

    @cached_property
    def _dependence(self) -> ArgumentDependence:
        entry = self._machine.program.entry
        return ArgumentDependence(entry, Flow(entry.parent_op() or entry))


def _is_innocent(mark: Mark) -> bool:
    return mark.state is State.INTENDED and not mark.is_misused


def _multiplies(primitive: Primitive, position: int) -> bool:
    is_product = primitive.function in (MULTIPLY, FUSED_MULTIPLY_ADD)
    return is_product and primitive.role.is_elementwise and position < 2
