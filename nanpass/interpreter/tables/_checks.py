"""The rows of `nanpass.check` and `nanpass.held`."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.dialects.checks import HELD_INF, HELD_NAN, CheckOp
from nanpass.errors import NanCheckError
from nanpass.interpreter.kernels.buffers import contents
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.redundancy import never_fails
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import Value, compact, peek
from nanpass.scalars.scan import first_bad, scan_enabled


def _held(machine: Machine, value: Value) -> int:
    array = compact(peek(contents(machine, value)))
    if array.dtype == np.int8:
        return int(array)
    return (HELD_NAN if first_bad(array, inf=False) else 0) | (HELD_INF if first_bad(array, nan=False) else 0)


def _prepare_check(op: Operation) -> Routine:
    assert isinstance(op, CheckOp)
    if never_fails(op):
        return lambda machine, *operands: ()
    label, nan, inf = op.label.data, op.finds_nan, op.finds_inf

    def check(machine: Machine, value: Value, *reads: Value) -> Sequence[Value]:
        if not scan_enabled():
            return ()
        value = contents(machine, value)
        hit = first_bad(peek(value), nan=nan, inf=inf)
        if hit and reads:
            held = 0
            for read in reads:
                held |= _held(machine, read)
            hit = first_bad(peek(value), nan=nan and not held & HELD_NAN, inf=inf and not held & HELD_INF)
        if hit:
            machine.fail_check(NanCheckError(*hit, label), value)
        return ()

    return check


def _record_held(machine: Machine, value: Value) -> Sequence[Value]:
    return (np.array(_held(machine, value) if scan_enabled() else 0, np.int8),)


ROWS = {
    "nanpass.check": Row(Role.EFFECT, _prepare_check),
    "nanpass.held": Row(Role.EFFECT, lambda op: _record_held),
}
