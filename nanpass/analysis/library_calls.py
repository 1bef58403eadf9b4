"""Calls of functions whose meaning is fixed by their name: intrinsics, the C library, MLIR's runner."""

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation

from nanpass.ir.attributes import attribute
from nanpass.ir.ops import op_name

# The attribute that names the function.
_CALLS = {
    **dict.fromkeys(("func.call", "llvm.call", "spirv.FunctionCall"), "callee"),
    **dict.fromkeys(("emitc.call", "emitc.call_opaque"), "callee"),
    "llvm.call_intrinsic": "intrin",
}


def is_call(op: Operation) -> bool:
    return op_name(op) in _CALLS


def called_name(op: Operation) -> str:
    """The name of the function that the op calls, without C++'s `std::`. Empty for any other op."""
    key = _CALLS.get(op_name(op))
    callee = None if key is None else attribute(op, key)
    if isinstance(callee, SymbolRefAttr):
        return callee.root_reference.data
    return callee.data.removeprefix("std::") if isinstance(callee, StringAttr) else ""


def only_reads(call: Operation) -> bool:
    """Whether the function is one of the runner's that look at a memref, and leave it as it is."""
    return called_name(call).removeprefix("_mlir_ciface_").startswith(("printMemref", "verifyMemRef"))
