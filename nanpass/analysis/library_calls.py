"""Calls of functions whose meaning is fixed by their name: intrinsics, the C library, MLIR's runner."""

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation

from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import attribute
from nanpass.semantics.roles import Role


def is_call(op: Operation) -> bool:
    return facts_of(op).callee is not None


def is_plain_call(op: Operation) -> bool:
    """A call that only hands values to its function and back."""
    return is_call(op) and role_of(op) is Role.CONTROL


def called_name(op: Operation) -> str:
    """The name of the function that the op calls, without C++'s `std::`. Empty for any other op."""
    key = facts_of(op).callee
    callee = None if key is None else attribute(op, key)
    if isinstance(callee, SymbolRefAttr):
        return callee.root_reference.data
    return callee.data.removeprefix("std::") if isinstance(callee, StringAttr) else ""


def only_reads(call: Operation) -> bool:
    """Whether the function is one of the runner's that look at a memref, and leave it as it is."""
    return called_name(call).removeprefix("_mlir_ciface_").startswith(("printMemref", "verifyMemRef"))
