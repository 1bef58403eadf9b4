"""The `cf` dialect."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.semantics.roles import Role

_FIRST = np.asarray(0)


def _assert(op: Operation) -> Routine:
    message = decoded(op, "msg")

    def routine(machine: Machine, condition: Tensor) -> Sequence[Value]:
        if not machine.use(condition).all():
            raise ProgramError(f"assertion failed: {message}")
        return ()

    return routine


def _multiway(op: Operation, successors: dict[int, int]) -> Routine:
    """The first operand picks a successor, by default the first; the others are each one's arguments."""
    starts = [0, *accumulate(len(block.args) for block in op.successors)]

    def routine(machine: Machine, flag: Tensor, *arguments: Value) -> Sequence[Value]:
        chosen = successors.get(int(machine.use(flag)), 0)
        return [np.asarray(chosen), *arguments[starts[chosen] : starts[chosen + 1]]]

    return routine


def _switch(op: Operation) -> Routine:
    return _multiway(op, {int(case): 1 + n for n, case in enumerate(decoded(op, "case_values", ()))})


ROWS = {
    "cf.assert": Row(Role.EFFECT, _assert, lanewise=True),
    "cf.br": Row(Role.CONTROL, lambda op: lambda machine, *arguments: [_FIRST, *arguments]).having(
        branches=True
    ),
    "cf.cond_br": Row(Role.CONTROL, lambda op: _multiway(op, {False: 1})).having(branches=True),
    "cf.switch": Row(Role.CONTROL, _switch).having(branches=True),
}
