"""Gives each call a body of its own: in its place, or as a copy of the function."""

import itertools

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.ir.attributes import decoded
from nanpass.ir.extract import reachable
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import Symbols, children, op_name, walk


def inline_calls(function: Operation) -> None:
    """In place, and at any depth.

    A recursive call stays, and so does that of a function with several blocks. The other functions go.
    """
    module = function.parent_op()
    assert module is not None
    references = References(walk(module))
    callees = {op: references.callee(op) for op in references.targets if op_name(op) == "func.call"}
    pending: list[tuple[Operation, tuple[Operation, ...]]] = [(op, ()) for op in children(function)]
    while pending:
        op, calls = pending.pop()
        callee = callees.get(op)
        if (
            callee is None
            or len(callee.regions[0].blocks) > 1
            or callee in (function, *map(callees.get, calls))
        ):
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
    _drop_unreached(function)


def specialise_calls(function: Operation) -> dict[Operation, tuple[Operation, ...]]:
    """Makes each call the only one of its function. Gives each op with the calls that lead to it."""
    module = function.parent_op()
    assert module is not None
    symbols, numbers = dict(Symbols().table(module)), itertools.count()
    paths: dict[Operation, tuple[Operation, ...]] = {}
    pending: list[tuple[Operation, tuple[Operation, ...], tuple[str, ...]]] = [(function, (), ())]
    while pending:
        holder, calls, names = pending.pop()
        for op in list(walk(holder))[1:]:
            paths[op] = calls
            name = decoded(op, "callee").root_reference.data if op_name(op) == "func.call" else None
            if name in symbols and name not in names:
                copy = symbols[name].clone()
                fresh = next(it for number in numbers if (it := f"{name}.{number}") not in symbols)
                copy.properties["sym_name"], op.properties["callee"] = StringAttr(fresh), SymbolRefAttr(fresh)
                module.regions[0].block.add_op(copy)
                pending.append((copy, (*calls, op), (*names, name)))
    _drop_unreached(function)
    return paths


def _drop_unreached(function: Operation) -> None:
    module = function.parent_op()
    assert module is not None
    needed = reachable(walk(function), References(walk(module)).functions)
    for other in list(children(module)):
        if is_function(other) and other is not function and other not in needed:
            Rewriter.erase_op(other)
