"""Runs xDSL's verifiers on the ops that have one, with errors that point into the file."""

from xdsl.dialects.builtin import UnregisteredOp
from xdsl.ir import Operation

from nanpass.ir.attributes import attribute
from nanpass.ir.ops import Symbols, op_name


def first_fault(module: Operation) -> tuple[Operation, str] | None:
    symbols = Symbols()
    for op in module.walk(region_first=True):
        if op_name(op) == "func.call":  # xDSL's own look-up stops at any op that it does not know
            reason = _call_fault(op, symbols)
        elif isinstance(op, UnregisteredOp):
            continue
        else:
            reason = _own_fault(op)
        if reason is not None:
            return op, f"'{op_name(op)}' op {reason}"
    return None


def _own_fault(op: Operation) -> str | None:
    try:
        op.verify(verify_nested_ops=False)
    except MemoryError:
        raise
    except Exception as error:  # xDSL's verifiers raise anything on odd input
        return str(error).removeprefix("Operation does not verify: ") or "is not valid"
    return None


def _call_fault(op: Operation, symbols: Symbols) -> str | None:
    from xdsl.dialects.builtin import FunctionType, SymbolRefAttr

    name = attribute(op, "callee")
    callee = symbols.lookup(op, name) if isinstance(name, SymbolRefAttr) else None
    type_ = None if callee is None else attribute(callee, "function_type")
    if not isinstance(type_, FunctionType):
        return f"calls {name}, which is not a function in this module"
    if (type_.inputs.data, type_.outputs.data) != (op.operand_types, op.result_types):
        return f"does not match the type of {name}, {type_}"
    return None
