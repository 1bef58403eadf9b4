"""Puts the bodies of called functions in the place of their calls."""

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.ir.extract import reachable
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import children, op_name, walk


def inline_calls(function: Operation) -> dict[Operation, tuple[Operation, ...]]:
    """In place, and at any depth. Gives each op of the function with the calls that had led to it.

    A recursive call stays, and so does that of a function with several blocks. The other functions go.
    """
    module = function.parent_op()
    assert module is not None
    references = References(walk(module))
    callees = {op: references.callee(op) for op in references.targets if op_name(op) == "func.call"}
    paths: dict[Operation, tuple[Operation, ...]] = {}
    pending: list[tuple[Operation, tuple[Operation, ...]]] = [(op, ()) for op in children(function)]
    while pending:
        op, calls = pending.pop()
        callee = callees.get(op)
        if (
            callee is None
            or len(callee.regions[0].blocks) > 1
            or callee in (function, *map(callees.get, calls))
        ):
            paths[op] = calls
            pending += ((inner, calls) for inner in children(op))
            continue
        body, block = callee.regions[0].block, op.parent
        assert block is not None
        copies: dict[SSAValue, SSAValue] = dict(zip(body.args, op.operands))
        *inner_ops, terminator = body.ops
        for inner in inner_ops:
            block.insert_op_before(copy := inner.clone(copies), op)
            callees.update((new, callees[old]) for old, new in zip(walk(inner), walk(copy)) if old in callees)
            pending.append((copy, (*calls, op)))
        Rewriter.replace_op(op, [], [copies[value] for value in terminator.operands])
    needed = reachable(walk(function), References(walk(module)).functions)
    for other in list(children(module)):
        if is_function(other) and other is not function and other not in needed:
            Rewriter.erase_op(other)
    return paths
