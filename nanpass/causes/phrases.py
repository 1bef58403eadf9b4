"""Says in words what a cause did."""

import ml_dtypes
import numpy as np

from nanpass.causes import growth
from nanpass.causes.cells import Cell, Number
from nanpass.causes.decisions import Blame, CauseKind, Trouble
from nanpass.causes.local_losses import follows_overflow, sigmoid_operand, unrounded
from nanpass.causes.shadows import as_type
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.report.diagnostic import counted
from nanpass.report.numbers import number, tidy
from nanpass.scalars.elements import BOOL, FLOATS, is_float, mlir_name
from nanpass.semantics.arithmetic import MULTIPLY, POWER
from nanpass.semantics.roles import Role

_OUTLIER = 10
_USUAL_MASK = 1e9
_MOST_STEPS_TO_ARGUMENT = 4


def shown(cell: Cell) -> str:
    return str(bool(cell.real)).lower() if cell.node.dtype == BOOL else number(cell.stored)


def roughly(value: Number | float, digits: int = 3) -> str:
    """A long double may lie outside a float's range."""
    size = float(np.abs(value))
    if value == 0 or 1e-300 < size < 1e300:
        return tidy(f"{float(value):.{max(digits, 6 * (1 <= size < 1e6))}g}")
    return tidy(np.format_float_scientific(value, digits - 1))


def written(cell: Cell) -> str:
    """What the element's op computed, as `2 × 3` or `a sum of 4 products`."""
    node, function = cell.node, cell.node.function
    if (operand := sigmoid_operand(cell)) is not None:
        return f"sigmoid({shown(operand)})"
    operands = [shown(each) for each in cell.operands]
    if function is not None and operands:
        return function.written(operands)
    if node.role is Role.CAST and operands:
        return f"the cast of {operands[0]}"
    if node.role is Role.SELECT and operands:
        return f"select({', '.join(operands)})"
    if node.role is Role.COMPARE and len(operands) == 2:
        return f"the comparison of {operands[0]} with {operands[1]}"
    if (terms := terms_of(cell)) is not None and (function is not None or is_sum(cell)):
        if node.role is Role.CONTRACT:
            return f"a sum of {counted(terms.count, 'product')}"
        return f"the {_fold(terms)} of {counted(terms.count, 'value')}"
    return _routine(cell) + (f"({', '.join(operands)})" if operands else "")


def _routine(cell: Cell) -> str:
    return str(decoded(cell.site.op, "call_target_name", cell.site.name))


def _fold(terms: Terms) -> str:
    function = terms.cell.node.function
    if function is None or is_sum(terms.cell):
        return "mean" if np.any(terms.groups[0].coefficients != 1) else "sum"
    if function.is_one_of(MULTIPLY):
        return "product"
    return f"`{function.name}`" if terms.cell.node.dtype == BOOL else function.name


def step_message(cell: Cell) -> str:
    text = written(cell)
    return f"{text} {'gives' if text == _routine(cell) else 'is'} {shown(cell)}"


def cause_message(blame: Blame) -> str:
    cell, kind = blame.cell, blame.kind
    if kind is CauseKind.EXACT:
        return _exact(blame)
    what, real, dtype = written(cell), shown(cell), mlir_name(cell.node.dtype)
    if not cell.node.operands:
        return f"{_name(cell, indexed=True)} is {real}, which is subnormal in {dtype} and is flushed to 0"
    if kind is CauseKind.CONSTANT:
        verb = "adds" if is_sum(cell) else "takes a power of" if cell.computes(POWER) else "clamps at"
        literal = f"{verb} a literal {real}"
        if blame.lost is not None:
            return f"{what} {literal}, which is what {shown(blame.lost)} becomes in {dtype}"
        meant = "a small epsilon" if cell.real == 0 else f"a number very near {real}"
        return f"{what} {literal}, which is what {meant} becomes in {dtype}"
    if kind is CauseKind.WRAPAROUND:
        return f"{what} wraps around to {real} in {dtype}; it is {_exactly(cell):.0f}"
    if kind is CauseKind.CANCELLATION:
        return f"{what} cancels to {real} in {dtype}{_true_difference(cell)}"
    if kind is CauseKind.UNDERFLOW:
        return _underflow(cell, what, dtype)
    if blame.lost is not None and (terms := terms_of(cell)) is not None:
        return f"{what} rounds to {real} in {dtype}, which loses the {roughly(abs(terms.rest), 2)}"
    if cell.node.role is Role.CAST:
        return f"{what} rounds to {real} in {dtype}"
    if cell.true == cell.real:
        return f"{what} rounds to {real} in {dtype}; it never quite gets there"
    if cell.operands and abs(_exactly(cell) - cell.true) <= abs(cell.real - cell.true) / 8:
        return f"{what} rounds to {real} in {dtype}; it is {_beside(cell)}"
    return f"{what} comes to {real} by rounding in {dtype}; the true value is {_beside(cell)}"


def _exactly(cell: Cell) -> Number:
    exact = unrounded(cell, terms_of(cell))
    return exact if np.isfinite(exact) and sigmoid_operand(cell) is None else cell.true


def _underflow(cell: Cell, what: str, dtype: str) -> str:
    info, value = ml_dtypes.finfo(cell.node.dtype), _exactly(cell) or cell.true
    if follows_overflow(cell):
        return f"{what} is 0 after an overflow; the true value is {roughly(cell.true)}"
    is_subnormal = abs(value) > float(info.smallest_subnormal) / 2
    if is_subnormal and cell.machine.flush_subnormals:
        return f"{what} is flushed to 0, since {roughly(value, 2)} is subnormal in {dtype}"
    if not value or any(each.real == value for each in cell.operands):
        smallest = roughly(float(info.smallest_subnormal), 2)
        return f"{what} underflows to 0 in {dtype}, whose smallest number is {smallest}"
    return f"{what} underflows to 0 in {dtype}; it is {roughly(value, 2)}"


def _true_difference(cell: Cell) -> str:
    terms = terms_of(cell)
    noise = cell.shadow_noise * (np.abs(terms.real).max() if terms else 0)
    if abs(cell.true) >= noise:
        return f"; the true value is {roughly(cell.true)}"
    return "; the true value is 0" if noise < 1e-3 * abs(cell.real) else ", which is only rounding error"


def _beside(cell: Cell) -> str:
    """The true value, as `1 − 2.1e-9` where it lies next to a whole number."""
    whole = np.rint(cell.true)
    gap = cell.true - whole
    if abs(cell.true) < 1e-6 * abs(cell.real):
        return "0"
    if not whole or abs(gap) > 1e-3:
        return roughly(cell.true, 2 + min(max(int(-np.log10(cell.error)), 1), 15))
    if abs(gap) < 1e-6 * abs(cell.real - cell.true):
        return roughly(whole)
    return f"{roughly(whole)} {'−' if gap < 0 else '+'} {roughly(abs(gap), 2)}"


def _exact(blame: Blame) -> str:
    cell = blame.cell
    if cell.node.argument is not None or cell.node.role is Role.CONSTANT:
        return _given(cell, blame.trouble)
    if blame.is_unreached:
        return (
            f"no update goes to element {list(cell.at)}, so it keeps the {shown(cell)} that it started with"
        )
    if cell.node.role is Role.SELECT:
        return f"a select picks the constant {shown(cell)}"
    text = step_message(cell)
    if blame.earlier is not None:
        now, then = growth.iteration(cell), growth.iteration(blame.earlier)
        course = f"{shown(blame.earlier)} in iteration {then:,} to {shown(cell)} in iteration {now:,}"
        return f"this value grows with each iteration, from {course}{_from_arguments(cell)}"
    if blame.trouble is Trouble.LARGE:
        if not np.isfinite(cell.real) and (terms := terms_of(cell)) is not None:
            return f"{written(cell)} is too large, although none is above {roughly(np.abs(terms.real).max())}"
        return f"the value grows large here: {text}{_from_arguments(cell)}"
    if part := _uniform_part(cell):
        text += ", and so is every element" if part == "all" else f", and so is all of {part}"
    return text + _from_arguments(cell)


def _from_arguments(cell: Cell) -> str:
    """Names the operands that are arguments' elements."""
    terms = None if cell.operands else terms_of(cell)
    operands = terms.factors(int(np.argmax(np.abs(terms.real)))) if terms else cell.operands
    givens = [each.given for each in operands if each.given and each.given.node.argument is not None]
    names = dict.fromkeys(_name(each, indexed=terms is None) for each in givens)
    if names:
        return f" (from {' and '.join(names)})"
    # As in `1 - 0.9 ** t`, where all else is a literal.
    for _ in range(_MOST_STEPS_TO_ARGUMENT):
        variables = [each.source for each in cell.operands if not each.is_literal]
        if len(variables) != 1:
            break
        if (cell := variables[0]).node.argument is not None:
            return f", since {_name(cell, indexed=True)} is {shown(cell)}"
    return ""


def _name(cell: Cell, *, indexed: bool = False) -> str:
    index = str(list(cell.at)) if indexed and cell.at else ""
    if (argument := cell.node.argument) is None:
        return f"element {index} of a constant" if index else "a constant"
    name = location_name(argument.location) or argument.name_hint
    if name and name != f"arg{argument.index}":
        return f"`{name}{index}`"
    return f"element {index} of argument {argument.index}" if index else f"argument {argument.index}"


def _uniform_part(cell: Cell) -> str | None:
    """The largest part around the element in which all have its value: `all`, `row 1` or `[2, :, :]`."""
    array, at = cell.machine.cache.real(cell.node), cell.at
    parts = [at[:count] + (slice(None),) * (len(at) - count) for count in range(len(at))]
    parts += [at[:axis] + (slice(None),) + at[axis + 1 :] for axis in reversed(range(len(at) - 1))]
    for part in parts:
        if (values := array[part]).size > 1 and (values == cell.stored).all():
            if values.size == array.size:
                return "all"
            if len(at) == 2:
                return f"row {at[0]}" if part[0] == at[0] else f"column {at[1]}"
            return f"[{', '.join(':' if isinstance(each, slice) else str(each) for each in part)}]"
    return None


def _given(cell: Cell, trouble: Trouble) -> str:
    name, value = _name(cell), shown(cell)
    if cell.node.argument is None and (cell.node.size == 1 or _uniform_part(cell) == "all"):
        text = f"the {value} is a constant of the program"
        if np.isinf(cell.real) and (largest := float(ml_dtypes.finfo(cell.node.dtype).max)) < _USUAL_MASK:
            text += f", which is what a literal beyond {largest:g} becomes in {mlir_name(cell.node.dtype)}"
        return text
    if part := _uniform_part(cell):
        values = "zeros" if cell.real == 0 and cell.node.dtype != BOOL else value
        return f"{'' if part == 'all' else f'{part} of '}{name} is all {values}"
    text = f"{_name(cell, indexed=True)} is {value}"
    if trouble is Trouble.LARGE and cell.node.size > 1 and is_float(cell.node.dtype):
        sizes = np.abs(as_type(cell.machine.cache.real(cell.node), FLOATS["f64"]))
        sizes = sizes[np.isfinite(sizes)]
        median = roughly(float(f"{np.median(sizes):.3g}"))
        if abs(cell.real) > _OUTLIER * np.median(sizes):
            return f"{text}, where the median size is {median}"
        return f"{name} holds large values: up to {roughly(sizes.max())}, with a median size of {median}"
    return text
