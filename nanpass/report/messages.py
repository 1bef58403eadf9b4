"""Says in words why an op made a bad element, and what usually mends it."""

from typing import Any

import ml_dtypes
import numpy as np

from nanpass.interpreter.primitives import Words
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.origins import stated
from nanpass.origins.kinds import Fault
from nanpass.origins.marks import Origin
from nanpass.origins.samples import Sample
from nanpass.report.numbers import number, tidy
from nanpass.report.selects import picked_nan
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import FLOATS, DType, is_float, is_integer, mlir_name
from nanpass.scalars.scan import all_finite
from nanpass.semantics.arithmetic import SUBTRACT
from nanpass.semantics.function import WIDEN_HINT, Function, Reason
from nanpass.semantics.roles import Role

_POSITIVE_POWERS = "f8E8M0FNU holds only positive powers of two"


def _largest(dtype: DType) -> str:
    largest = float(ml_dtypes.finfo(dtype).max)
    return f"{largest:g}" if largest < 1e6 else tidy(f"{largest:.2g}")


def _overflows(dtype: DType) -> str:
    return f"overflows {mlir_name(dtype)}, whose maximum is {_largest(dtype)}"


def spelled(value: str) -> str:
    return "NaN" if value == Fault.NAN else value


def message(origin: Origin, element: Sample) -> Words:
    """What happened, and a hint."""
    value, dtype = spelled(origin.fault), origin.result.dtype
    if (argument := origin.site.argument) is not None:
        name = location_name(argument.location)
        hint = (
            "the fault is upstream of this program, in whatever made the input"
            if origin.fault is Fault.NAN
            else None
        )
        return f"argument {argument.index}{f' (`{name}`)' if name else ''} holds {value}", hint
    if (words := decoded(origin.site.op, stated.MESSAGE, None)) is not None:
        return str(words).replace("{value}", value), decoded(origin.site.op, stated.HINT, None)
    if origin.fault is Fault.UNDEFINED:
        hint = "write every element first; an op that accumulates, such as a matmul, needs its output filled"
        return f"an element of this {origin.site.name} is used before it is written", hint
    if origin.role is Role.CONSTANT:
        hint = "if it is a mask, or a maximum or minimum starts from it, look for an empty row or segment"
        return f"a constant holds {value}", None if origin.fault is Fault.NAN else hint
    if origin.role is Role.SELECT:
        return picked_nan(origin, element)
    if origin.role is Role.CAST and element.operands:
        return _cast(element.operands[0], origin)
    if origin.role is Role.BITCAST:
        return f"the bits are those of {value} in {mlir_name(dtype)}", None
    if element.operands and origin.primitive and origin.primitive.function:
        return _elementwise(origin.primitive.function, origin, element)
    diagnosis = origin.primitive and origin.primitive.diagnosis
    return (diagnosis and diagnosis(origin.operands, origin.result, element.at)) or _across(origin)


def _cast(operand: Any, origin: Origin) -> Words:
    dtype, shown = origin.result.dtype, number(operand)
    name = mlir_name(dtype)
    if is_integer(dtype):
        name = "u" + name if origin.primitive and origin.primitive.unsigned else name
        hint = "clip before the cast; nanpass-guard-casts{mode=saturate} does that to every cast"
        return f"{shown} is out of range for {name}", hint
    wide = np.asarray(operand).astype(np.complex128).real
    if name == "f8E8M0FNU" and wide <= 0:
        hint = "give an all-zero block the smallest scale, 2^-127"
        return f"{_POSITIVE_POWERS}, so {shown} becomes NaN", hint
    hint = "scale or clip the values into range before the cast"
    if np.isinf(wide):
        return f"{name} has no inf, so {shown} becomes NaN", "use a finite value for the mask"
    return f"{shown} {_overflows(dtype)}" + (
        " and which has no inf" if origin.fault is Fault.NAN else ""
    ), hint


def _elementwise(function: Function, origin: Origin, element: Sample) -> Words:
    shown, dtype = [number(operand) for operand in element.operands], origin.result.dtype
    text, value = function.written(shown), spelled(origin.fault)
    if not all(all_finite(np.asarray(operand)) for operand in element.operands):
        if function is SUBTRACT and shown == ["-inf", "-inf"]:
            if not _row_is_masked(origin, element):
                return f"{text} is {value}", "use a large finite number in the place of -inf"
            remedy = "leave one element of each row unmasked, or mask with a large finite number"
            return f"{text}: every element of this row is masked", remedy
        return f"{text} is {value}", "apply a mask with a select, not with arithmetic on an inf"
    reason = function.why_bad(element.operands, dtype)
    if reason is Reason.OVERFLOW:
        return f"{text} {_overflows(dtype)}", function.hint(reason)
    if reason is Reason.NOT_IN_TYPE and dtype == FLOATS["f8E8M0FNU"]:
        return (
            f"{text} is {value}, since {_POSITIVE_POWERS}",
            "compute this step in a type with a sign and a zero",
        )
    return f"{text} is {value}", decoded(origin.site.op, stated.HINT, function.hint(reason))


def _row_is_masked(origin: Origin, element: Sample) -> bool:
    """Whether the left operand is -inf all along an axis on which the right is broadcast, or the last."""
    lhs, rhs = (np.broadcast_to(operand, origin.result.shape) for operand in origin.operands)
    axes = [axis for axis, size in enumerate(rhs.shape) if size > 1]
    axes = [axis for axis in axes if rhs.strides[axis] == 0] or axes[-1:]
    rows = (np.moveaxis(lhs, axis, -1)[element.at[:axis] + element.at[axis + 1 :]] for axis in axes)
    return any(bool(np.isneginf(widen(row)).all()) for row in rows)


def _across(origin: Origin) -> Words:
    value = spelled(origin.fault)
    if not origin.role.folds_elements:
        from nanpass.interpreter.tables.stablehlo import host_callbacks  # it loads the whole table

        target = decoded(origin.site.op, "call_target_name", None)
        target = "a Python callback" if target in host_callbacks.TARGETS else target
        return f"{target or origin.site.name} gives {value}", None
    what = "a sum of products" if origin.role is Role.CONTRACT else "a reduction"
    if origin.role is Role.REDUCE and not origin.operands[0].size:
        return f"a reduction of no elements is {value}", "check that the selection or the batch is not empty"
    operands = [widen(operand) for operand in origin.operands if is_float(operand.dtype) and operand.size]
    if origin.fault is Fault.NAN and any(np.isinf(operand).any() for operand in operands):
        return f"{what} meets 0 × inf or inf − inf", "mask with a select, or with a large finite number"
    peaks = [number(np.abs(operand[np.isfinite(operand)]).max(initial=0)) for operand in operands]
    sizes = (
        f" (operands up to {' and '.join(peaks[: 2 if origin.role is Role.CONTRACT else 1])})"
        if peaks
        else ""
    )
    return f"{what}{sizes} {_overflows(origin.result.dtype)}", WIDEN_HINT
