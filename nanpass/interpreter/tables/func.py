"""The `func` dialect."""

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.control import runs_on_lanes
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables._runner_utils import library_function
from nanpass.ir.attributes import attribute
from nanpass.ir.functions import is_defined_function
from nanpass.ir.ops import Symbols
from nanpass.semantics.roles import Role


def _function(op: Operation, name: str) -> SymbolRefAttr:
    function = attribute(op, name)
    if not isinstance(function, SymbolRefAttr):
        raise UnsupportedError("the op names no function")
    return function


def _call(op: Operation) -> Routine:
    callee = _function(op, "callee")
    if "nanpass_runtime" in op.attributes:
        from nanpass.interpreter.tables._runtime import runtime_call

        return runtime_call(op, callee)
    if (stand_in := library_function(callee.root_reference.data)) is not None:
        function = Symbols().lookup(op, callee)
        if function is None or not is_defined_function(function):
            return stand_in
    return lambda machine, *arguments: machine.call(callee, arguments)


def _constant(op: Operation) -> Routine:
    function = _function(op, "value")
    return lambda machine: [function]


ROWS = {
    "func.call": Row(Role.CONTROL, _call, lanewise=runs_on_lanes, stand_in=library_function).having(
        callee="callee"
    ),
    "func.constant": Row(Role.CONTROL, _constant),
    "func.call_indirect": Row(
        Role.CONTROL, lambda op: lambda machine, f, *values: machine.call(f, values)
    ).having(may_call_indirectly=True),
    "func.return": YIELD,
}
