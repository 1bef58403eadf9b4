"""The `func` dialect."""

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.ir.attributes import attribute


def _call(op: Operation) -> Routine:
    callee = attribute(op, "callee")
    if not isinstance(callee, SymbolRefAttr):
        raise UnsupportedError("the call names no function")
    return lambda machine, *arguments: machine.call(callee, arguments)


ROWS = {
    "func.call": Row(Role.CONTROL, _call),
    "func.return": YIELD,
}
