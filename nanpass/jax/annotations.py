"""Writes into a module what JAX knows of its ops and does not export, so that a report can say it."""

import ast
import linecache
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice, takewhile
from types import CodeType
from typing import Any

import jax
import numpy as np
from xdsl.dialects.builtin import ArrayAttr, FloatAttr, ModuleOp, StringAttr, UnitAttr, f64
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import Place, is_in_library, source_places
from nanpass.ir.ops import op_name, walk
from nanpass.ir.types import dtype_of
from nanpass.jax import internals
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import is_float
from nanpass.semantics.arithmetic import ADD, POWER
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role

_JAX = os.path.join(os.path.dirname(jax.__file__), "")
_LIBRARIES = tuple(
    os.path.join(_JAX, *folder.split("/"), "")
    for folder in ("experimental", "_src/nn", "_src/cudnn", "_src/numpy", "_src/scipy", "_src/third_party")
)
_UNSEEN = (_JAX, os.path.join(os.path.dirname(__file__), ""))  # no location has a frame in these
_VJP, _JVP, _PALLAS = "custom_vjp", "custom_jvp", "pallas_call"
_CALLS_OF_RULES = ("custom_vjp.__call__", "custom_jvp.__call__")
# A newer JAX gives the ops of a backward rule their own lines, and an older one the line of the call.
_BACKWARD_RULE = "backward rule"
_RUNS_OF_RULES = {"_flatten_jvp": _JVP, "_flatten_bwd": _BACKWARD_RULE}
_UNSET = {
    Problem.UNWRITTEN: "an output or a scratch buffer of a Pallas kernel is used before it is written",
    Problem.PADDING: "a Pallas kernel uses the unwritten part of a block, beyond the end of its array",
}
_ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)

# None where the explained function is itself the call, so that no line of the user's makes it.
_Start = tuple[str, int | None, int | None] | None


def annotate(module: ModuleOp, jaxpr: Any) -> None:
    """`jaxpr` is what the module was lowered from."""
    kinds, literals = _kinds_by_place(jaxpr), cache(_literals)
    has_kernels = _PALLAS in kinds.values()

    def kind_of(op: Operation) -> str | None:
        place = _place(op)
        return None if place is None else kinds.get((place.file, place.line, place.column), kinds.get(None))

    for op in walk(module):
        if (place := _place(op)) is not None and not is_in_library(place):
            if (kind := kind_of(op)) in (_VJP, _JVP):
                op.attributes[metadata.RULE] = StringAttr(str(kind))
            if kind == _JVP:
                op.attributes[metadata.BACKWARD] = UnitAttr()
            if _may_lose_literal(op) and (numbers := literals(place)) is not None:
                op.attributes[metadata.LITERALS] = ArrayAttr(FloatAttr(number, f64) for number in numbers)
        if has_kernels and _is_nan(op):
            users = [use.operation for use in op.results[0].uses]
            if users and all(kind_of(user) == _PALLAS for user in users):
                problem = Problem.UNWRITTEN if all(len(it.operands) == 1 for it in users) else Problem.PADDING
                op.attributes[metadata.MESSAGE] = StringAttr(_UNSET[problem])
                op.attributes[metadata.PROBLEM] = StringAttr(problem.value)


def _place(op: Operation) -> Place | None:
    return next(source_places(op.location), None)


def _kinds_by_place(jaxpr: Any) -> dict[_Start, str]:
    """The expressions that call a `custom_vjp` or a Pallas kernel, or only run in a `custom_jvp` rule."""
    kinds: dict[_Start, set[str | None]] = {}
    start_of = cache(_start)
    for equation in internals.equations(jaxpr):
        frames = internals.frames_of(equation)
        owns = (at for at, (code, _) in enumerate(frames) if not code.co_filename.startswith(_UNSEEN))
        own = next(owns, len(frames))
        names = [code.co_qualname for code, _ in frames]
        outer = (name for name in names[own:] if name in (*_CALLS_OF_RULES, *_RUNS_OF_RULES))
        kind: str | None
        if equation.primitive.name == _PALLAS:
            kind = _PALLAS
        elif _CALLS_OF_RULES[0] in names[:own] and _is_only_transformed(frames[:own]):
            kind = _VJP
        elif any(name in _CALLS_OF_RULES for name in names[:own]):
            kind = None
        else:
            kind = _RUNS_OF_RULES.get(next(outer, ""))
        start = start_of(frames[own][0].co_filename, *frames[own]) if frames[own:] else None
        kinds.setdefault(start, set()).add(kind)
    return {start: _kind(found) for start, found in kinds.items()}


def _is_only_transformed(frames: Sequence[tuple[CodeType, int]]) -> bool:
    """Whether no function of JAX's own libraries has made the call, which `grad` or `vmap` may have."""
    outer = takewhile(lambda frame: frame[0].co_qualname != _CALLS_OF_RULES[0], reversed(frames))
    return not any(code.co_filename.startswith(_LIBRARIES) for code, _ in outer)


def _kind(found: set[str | None]) -> str:
    only = _JVP if found == {_JVP} else _VJP if found == {_BACKWARD_RULE} else ""
    return next((kind for kind in (_PALLAS, _VJP) if kind in found), only)


def _start(file: str, code: CodeType, offset: int) -> _Start:
    line, _, column, _ = next(islice(code.co_positions(), offset // 2, None))
    return file, line, column


def _is_nan(op: Operation) -> bool:
    """Pallas's interpreter fills with NaN what a device would leave as it is."""
    if role_of(op) is not Role.CONSTANT or not op_name(op).endswith(".constant") or not _float_width(op):
        return False
    value = decoded(op, "value")
    return value.size == 1 and bool(np.isnan(widen(value)).all())


def _float_width(op: Operation) -> int:
    """In bytes; 0 if it gives no float."""
    with suppress(UnsupportedError):
        if op.results and is_float(dtype := dtype_of(op.results[0].type)):
            return dtype.itemsize
    return 0


def _may_lose_literal(op: Operation) -> bool:
    return (function_of(op) in (ADD, POWER) or role_of(op) is Role.PICK) and 0 < _float_width(op) < 4


def _literals(place: Place) -> list[float] | None:
    """The operands of the expression that are spelled as numbers. None if its source is not at hand."""
    lines = [line.encode() for line in linecache.getlines(place.file)[place.line - 1 : place.end_line]]
    if not lines or place.end_column is None:
        return None
    lines[-1] = lines[-1][: place.end_column]
    lines[0] = lines[0][place.column :]
    for text in (b"(%s)" % b"".join(lines), b"".join(lines)):  # an expression, or a statement such as `+=`
        with suppress(SyntaxError, ValueError, ArithmeticError, TypeError, IndexError):
            return list(_numbers(ast.parse(text).body[0]))
    return None


def _numbers(statement: ast.stmt) -> Iterator[float]:
    for child in ast.iter_child_nodes(statement.value if isinstance(statement, ast.Expr) else statement):
        operand = child.value if isinstance(child, ast.keyword) else child
        if isinstance(operand, ast.expr) and all(isinstance(it, _ARITHMETIC) for it in ast.walk(operand)):
            value = eval(compile(ast.Expression(operand), "", "eval"), {})  # it has no name and no call
            if isinstance(value, int | float):
                yield float(value)
