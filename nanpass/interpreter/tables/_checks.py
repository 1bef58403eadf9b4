"""The rows of `nanpass.check` and `nanpass.held`."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.dialects.checks import CheckOp
from nanpass.errors import NanCheckError
from nanpass.interpreter.kernels.buffers import contents
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.redundancy import never_fails
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import Shaped, Tensor, peek
from nanpass.scalars.blocks import compact
from nanpass.scalars.scan import Bad, bad_kinds, first_bad, scan_enabled
from nanpass.semantics.roles import Role


def _held(machine: Machine, value: Shaped) -> Bad:
    array = compact(peek(contents(machine, value)))
    if array.dtype == np.int8:
        return Bad(int(array))
    return bad_kinds(array)


def _prepare_check(op: Operation) -> Routine:
    assert isinstance(op, CheckOp)
    if never_fails(op):
        return lambda machine, *operands: ()
    label, nan, inf = op.label.data, op.finds_nan, op.finds_inf

    def check(machine: Machine, value: Shaped, *reads: Shaped) -> Sequence[Tensor]:
        if not scan_enabled():
            return ()
        value = contents(machine, value)
        hit = first_bad(peek(value), nan=nan, inf=inf)
        if hit and reads:
            held = Bad.NONE
            for read in reads:
                held |= _held(machine, read)
            hit = first_bad(peek(value), nan=nan and not held & Bad.NAN, inf=inf and not held & Bad.INF)
        if hit:
            machine.fail_check(NanCheckError(*hit, label), value)
        return ()

    return check


def _record_held(machine: Machine, value: Shaped) -> Sequence[Tensor]:
    return (np.array(_held(machine, value) if scan_enabled() else 0, np.int8),)


ROWS = {
    "nanpass.check": Row(Role.EFFECT, _prepare_check),
    "nanpass.held": Row(Role.EFFECT, lambda op: _record_held),
}
