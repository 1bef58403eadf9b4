"""Tells the ops of a derivative from those of the function, where JAX gives both the same name and place.

JAX works out the factors of a derivative, such as the 0.5 / sqrt(x) of a root, in the forward pass. Where the
function's own value is used, a factor is what feeds nothing but the function's backward ops. Where it is not,
or where a loop or a call stands between the two passes, a factor is known by its form.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile

import numpy as np
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.locations import Place, source_places
from nanpass.origins.name_stacks import function_called, is_differentiated, is_transposed
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, POWER, SQUARE, SUBTRACT
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import CBRT, LOG, RSQRT, SQRT

_DECOMPOSITIONS = ("eigh", "eigvalsh", "svd", "eig", "pinv")
_DEEPEST, _MOST_OPS_OF_A_CALL = 8, 64

# Given a value, and the op in question with the calls around it.
_Form = Callable[[SSAValue, Sequence[Operation]], bool]


def is_derivative(path: Sequence[Operation]) -> bool:
    """Of an op and then the calls around it, innermost first."""
    if is_transposed(path):
        return True
    if len(path[0].results) != 1:
        return False
    if not is_differentiated(path):
        return bool(differentiated_function(path)) and _is_hoisted(path[0], _DEEPEST)
    return bool(differentiated_function(path)) or _is_only_a_factor(path[0])


def differentiated_function(path: Sequence[Operation]) -> str | None:
    """The function whose derivative has a factor of this op's form."""
    op = path[0]
    if len(op.results) != 1 or function_of(op) not in (DIVIDE, POWER, LOG, RSQRT):
        return None
    if function_of(op) is DIVIDE and _comes_of_routine(op.operands[1], _DEEPEST):
        names = ((function_called(call) or "").lstrip("_") for call in path[1:2])
        return next((name for name in names if name in _DECOMPOSITIONS), None)
    return next((name for name, form in _FACTORS if form(op.results[0], path)), None)


def _place(op: Operation) -> Place | None:
    return next(source_places(op.location), None)


def _maker(value: SSAValue, path: Sequence[Operation]) -> Operation | None:
    """Through broadcasts and casts, and out of a loop, since JAX computes what stays the same before it."""
    for _ in range(_DEEPEST):
        if isinstance(value, BlockArgument):
            if (outer := _passed_as(value, path)) is None:
                return None
            value = outer
        elif isinstance(op := value.owner, Operation):
            if role_of(op) not in (Role.MOVE, Role.CAST) or len(op.operands) != 1:
                return op
            value = op.operands[0]
    return None


def _passed_as(argument: BlockArgument, path: Sequence[Operation]) -> SSAValue | None:
    holder, end, at = argument.block.parent_op(), argument.block.last_op, argument.index
    if holder is not None and is_function(holder):
        name = decoded(holder, "sym_name")
        return next((call.operands[at] for call in path[1:] if _callee(call) == name), None)
    is_unchanged = end is not None and tuple(end.operands[at : at + 1]) == (argument,)
    return holder.operands[at] if holder and is_unchanged and at < len(holder.operands) else None


def _callee(call: Operation) -> str | None:
    callee = decoded(call, "callee", None)
    return callee.root_reference.data if isinstance(callee, SymbolRefAttr) else callee


def _any(value: SSAValue, path: Sequence[Operation]) -> bool:
    return True


def _constant(number: float) -> _Form:
    def matches(value: SSAValue, path: Sequence[Operation]) -> bool:
        op = _maker(value, path)
        is_constant = op is not None and role_of(op) is Role.CONSTANT
        return op is not None and is_constant and bool(np.all(decoded(op, "value", None) == number))

    return matches


def _op(what: Function | Role, *operands: _Form) -> _Form:
    """An op of the same call."""

    def matches(value: SSAValue, path: Sequence[Operation]) -> bool:
        op = _maker(value, path)
        if op is None or what not in (function_of(op), role_of(op)) or _place(op) != _place(path[0]):
            return False
        return all(form(operand, path) for form, operand in zip(operands, op.operands))

    return matches


def _either(*forms: _Form) -> _Form:
    return lambda value, path: any(form(value, path) for form in forms)


_ONE = _constant(1)
_SQUARED = _either(_op(SQUARE), _op(MULTIPLY))
_LESS_ONE = _op(SUBTRACT, _any, _ONE)
_FACTORS: list[tuple[str, _Form]] = [
    ("sqrt", _op(DIVIDE, _constant(0.5), _op(SQRT))),
    ("rsqrt", _op(DIVIDE, _either(_op(RSQRT), _op(MULTIPLY, _constant(-0.5), _op(RSQRT))))),
    ("cbrt", _op(DIVIDE, _any, _op(MULTIPLY, _op(CBRT), _op(CBRT)))),
    ("pow", _op(POWER, _any, _either(_LESS_ONE, _op(Role.SELECT, _any, _any, _LESS_ONE)))),
    ("pow", _op(LOG, _op(Role.SELECT, _op(Role.COMPARE, _any, _constant(0)), _ONE))),
    ("arcsin or arccos", _op(RSQRT, _op(SUBTRACT, _ONE, _SQUARED))),
    ("arcsin or arccos", _op(RSQRT, _op(MULTIPLY, _op(ADD, _ONE), _op(SUBTRACT, _ONE)))),
    ("arccosh", _op(RSQRT, _either(_op(SUBTRACT, _any, _ONE), _op(ADD, _any, _ONE)))),
    ("arctan2 or hypot", _op(DIVIDE, _op(MULTIPLY), _op(SQRT, _op(ADD, _op(SQUARE), _op(SQUARE))))),
    ("arctan2", _op(DIVIDE, _ONE, _op(Role.SELECT, _any, _any, _op(MULTIPLY, _op(SQRT))))),
    ("arctan2", _op(DIVIDE, _any, _op(ADD, _op(SQUARE), _op(SQUARE)))),
]


def _comes_of_routine(value: SSAValue, depth: int) -> bool:
    """A decomposition itself does not divide by what it has found."""
    op = value.owner
    if not depth or not isinstance(op, Operation):
        return False
    is_routine = decoded(op, "call_target_name", None) is not None
    return is_routine or any(_comes_of_routine(operand, depth - 1) for operand in op.operands)


def _is_hoisted(op: Operation, depth: int) -> bool:
    """What JAX takes out of a loop loses its name stack."""
    return bool(depth) and any(
        is_differentiated([user]) or (_place(user) == _place(op) and _is_hoisted(user, depth - 1))
        for user in _users(op)
    )


def _is_only_a_factor(op: Operation) -> bool:
    place = _place(op)
    if place is None or place.end_column is None or not _feeds_only_backward(op, place, _DEEPEST):
        return False
    users = (user for each in _same_call(op, place) for user in _users(each))
    return any(_place(user) != place and not is_transposed([user]) for user in users)


def _users(op: Operation) -> list[Operation]:
    return [use.operation for result in op.results for use in result.uses]


def _feeds_only_backward(op: Operation, place: Place, depth: int) -> bool:
    users = _users(op)
    return bool(depth and users) and all(
        _place(user) == place and (is_transposed([user]) or _feeds_only_backward(user, place, depth - 1))
        for user in users
    )


def _same_call(op: Operation, place: Place) -> Iterator[Operation]:
    """The forward ops of one call stand together, with constants between them."""

    def neighbours(step: Callable[[Operation], Operation | None]) -> Iterator[Operation]:
        other = step(op)
        while other is not None:
            if other.operands:
                yield other
            other = step(other)

    for others in (neighbours(lambda it: it.prev_op), neighbours(lambda it: it.next_op)):
        own = takewhile(lambda it: _place(it) == place and not is_transposed([it]), others)
        yield from islice(own, _MOST_OPS_OF_A_CALL)
