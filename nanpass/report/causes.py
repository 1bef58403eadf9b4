"""Says in words why an op made a bad element, and what usually mends it."""

import re
from typing import Any

import ml_dtypes
import numpy as np

from nanpass.interpreter.primitives import Role
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.origins.marks import Birth
from nanpass.origins.samples import Sample
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import DType, is_float, is_integer, mlir_name

_ALIASES = {
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    **dict.fromkeys(("add", "addf"), "+"),
    **dict.fromkeys(("sub", "subf", "subtract"), "−"),
    **dict.fromkeys(("mul", "mulf", "multiply"), "×"),
    **dict.fromkeys(("div", "divf", "divide"), "/"),
    **dict.fromkeys(("rem", "remf", "remainder"), "%"),
    **dict.fromkeys(("power", "powf", "fpowi"), "pow"),
}
_LOGS = ("log", "log2", "log10", "log1p")
_HAVE_POLES = (*_LOGS, "atanh", "erf_inv", "digamma", "polygamma", "zeta")

_WIDER = "compute this step in a wider type, or scale the values down first"
_DOMAIN_HINTS = {
    **dict.fromkeys(_LOGS, "keep the argument positive: clamp it or add a small epsilon"),
    **dict.fromkeys(
        ("sqrt", "rsqrt"), "clamp the argument at 0; a variance taken as E[x²] − E[x]² can be negative"
    ),
    **dict.fromkeys(("asin", "acos", "atanh", "erf_inv"), "rounding can push the argument past ±1; clip it"),
    "pow": "a negative base has no real fractional power; clamp it or take its abs",
}


def number(value: Any) -> str:
    """The shortest text that gives the value back in its own type, without needless zeros."""
    value = np.asarray(value)
    if value.dtype.kind == "c":
        return f"({number(value.real)}{'' if value.imag < 0 else '+'}{number(value.imag)}i)"
    if not is_float(value.dtype):
        return str(value.item())
    exact = float(widen(value))
    if np.isnan(exact):
        return "NaN"
    with np.errstate(all="ignore"):
        texts = (f"{exact:.{digits}g}" for digits in range(6, 18))
        text = next(text for text in texts if np.asarray(float(text)).astype(value.dtype) == value)
    return _tidy(text)


def _tidy(text: str) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def _largest(dtype: DType) -> str:
    largest = float(ml_dtypes.finfo(dtype).max)
    return f"{largest:g}" if largest < 1e6 else _tidy(f"{largest:.2g}")


def _overflows(dtype: DType) -> str:
    return f"overflows {mlir_name(dtype)}, whose maximum is {_largest(dtype)}"


def spelled(value: str) -> str:
    return "NaN" if value == "nan" else value


def cause(birth: Birth, element: Sample) -> tuple[str, str | None]:
    """The cause and a hint."""
    value, dtype = spelled(birth.value), birth.result.dtype
    if (argument := birth.site.argument) is not None:
        name = location_name(argument.location)
        hint = "the fault is upstream of this program, in whatever made the input" if value == "NaN" else None
        return f"argument {argument.index}{f' (`{name}`)' if name else ''} holds {value}", hint
    if birth.role is Role.CONSTANT:
        return f"a constant holds {value}", None
    if birth.role is Role.SELECT:
        hint = "libraries mark an index out of range, a failed factorisation or a bad argument this way"
        return "a select picks a NaN constant", hint
    if birth.role is Role.CAST and element.operands:
        return _cast(element.operands[0], birth)
    if birth.role is Role.BITCAST:
        return f"the bits are those of {value} in {mlir_name(dtype)}", None
    if element.operands:
        return _elementwise(birth, element)
    return _across(birth)


def _cast(operand: Any, birth: Birth) -> tuple[str, str | None]:
    dtype, shown = birth.result.dtype, number(operand)
    name = mlir_name(dtype)
    if is_integer(dtype):
        name = "u" + name if birth.site.name.endswith("toui") else name
        hint = "clip before the cast; nanpass-guard-casts{mode=saturate} does that to every cast"
        return f"{shown} is out of range for {name}", hint
    wide = np.asarray(operand).astype(np.complex128).real
    if name == "f8E8M0FNU" and wide <= 0:
        hint = "give an all-zero block the smallest scale, 2^-127"
        return f"{name} holds only positive powers of two, so {shown} becomes NaN", hint
    hint = "scale or clip the values into range before the cast"
    if np.isinf(wide):
        return f"{name} has no inf, so {shown} becomes NaN", "use a finite value for the mask"
    return f"{shown} {_overflows(dtype)}" + (" and which has no inf" if birth.value == "nan" else ""), hint


def _elementwise(birth: Birth, element: Sample) -> tuple[str, str | None]:
    name = birth.site.name.partition(".")[2]
    name = _ALIASES.get(name, name)
    shown = [number(operand) for operand in element.operands]
    text = f"{name}({', '.join(shown)})" if name[0].isalpha() else f" {name} ".join(shown)
    values = [complex(widen(np.asarray(operand))) for operand in element.operands]
    value = spelled(birth.value)
    if any(np.isinf(operand) for operand in values):
        if name == "−" and shown == ["-inf", "-inf"] and _row_is_masked(birth, element):
            hint = "leave one element of each row unmasked, or mask with a large finite number"
            return f"{text}: every element of this row is masked", hint
        return f"{text} is {value}", "apply a mask with a select, not with arithmetic on an inf"
    divides = name in ("/", "%", "reciprocal") and values[-1] == 0
    if divides and birth.site.is_backward and values[0] == 0:
        hint = (
            "a `where` does not shield the gradient of its unused branch; make that branch's input safe too"
        )
        return f"{text} is {value}", hint
    if divides:
        return f"{text} is {value}", "keep the divisor away from zero: add an epsilon or take a maximum"
    if name in ("rsqrt", "pow") and values[0] == 0:
        return f"{text} is {value}", "add a small epsilon to the argument"
    if value == "NaN" and name not in ("+", "−", "×", "/", "exp", "square"):
        return f"{text} is NaN", _DOMAIN_HINTS.get(name)
    if name in _HAVE_POLES or (name == "lgamma" and values[0].real <= 0):
        return f"{text} is {value}", _DOMAIN_HINTS.get(name)
    stable = "subtract the maximum first, or use a stable form such as logaddexp, softplus or tanh"
    return f"{text} {_overflows(birth.result.dtype)}", stable if name in ("exp", "expm1") else _WIDER


def _row_is_masked(birth: Birth, element: Sample) -> bool:
    """Whether the left operand is -inf all along an axis on which the right is broadcast, or the last."""
    lhs, rhs = (np.broadcast_to(operand, birth.result.shape) for operand in birth.operands)
    axes = [axis for axis, size in enumerate(rhs.shape) if size > 1]
    axes = [axis for axis in axes if rhs.strides[axis] == 0] or axes[-1:]
    rows = (np.moveaxis(lhs, axis, -1)[element.at[:axis] + element.at[axis + 1 :]] for axis in axes)
    return any(bool(np.isneginf(widen(row)).all()) for row in rows)


def _across(birth: Birth) -> tuple[str, str | None]:
    value = spelled(birth.value)
    if birth.role not in (Role.CONTRACT, Role.REDUCE):
        target = decoded(birth.site.op, "call_target_name", None)
        return f"{target or birth.site.name} gives {value}", None
    what = "a sum of products" if birth.role is Role.CONTRACT else "a reduction"
    operands = [widen(operand) for operand in birth.operands if is_float(operand.dtype) and operand.size]
    if value == "NaN" and any(np.isinf(operand).any() for operand in operands):
        return f"{what} meets 0 × inf or inf − inf", "mask with a select, or with a large finite number"
    peaks = [number(np.abs(operand[np.isfinite(operand)]).max(initial=0)) for operand in operands]
    sizes = (
        f" (operands up to {' and '.join(peaks[: 2 if birth.role is Role.CONTRACT else 1])})" if peaks else ""
    )
    return f"{what}{sizes} {_overflows(birth.result.dtype)}", _WIDER
