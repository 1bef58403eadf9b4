"""Puts what the tracer found into words: why an op made a bad element, where it went, and what to try."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from nanpass.interpreter.primitives import Words
from nanpass.interpreter.rows import facts_of
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.origins.findings import Evidence, Finding, Link, Selects
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.ledger import Fate
from nanpass.origins.marks import Event, Origin
from nanpass.origins.samples import Sample, occurrence, sample
from nanpass.origins.stack_indices import stack_indices
from nanpass.report.numbers import number, tidy
from nanpass.report.spoilt import result_words
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import FLOATS, DType, is_float, is_integer, mlir_name
from nanpass.scalars.scan import all_finite
from nanpass.semantics.arithmetic import SUBTRACT
from nanpass.semantics.facts import Control
from nanpass.semantics.function import WIDEN_HINT, Function, Reason
from nanpass.semantics.roles import Role

_POSITIVE_POWERS = "f8E8M0FNU holds only positive powers of two"
# What is said of a select where its condition tells no more.
_PICKED = (
    "a select picks a NaN constant",
    "libraries mark an index out of range, a failed factorisation or a bad argument this way",
)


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
    if (words := decoded(origin.site.op, metadata.MESSAGE, None)) is not None:
        return str(words).replace("{value}", value), decoded(origin.site.op, metadata.HINT, None)
    if origin.fault is Fault.UNDEFINED:
        hint = "write every element first; an op that accumulates, such as a matmul, needs its output filled"
        return f"an element of this {origin.site.name} is used before it is written", hint
    if origin.primitive is None and facts_of(origin.site.op).control is Control.TESTED_LOOP:
        return (
            f"the compiled loop gives {value} in this iteration, and its replay on the interpreter does not",
            None,
        )
    if origin.role is Role.CONSTANT:
        hint = "if it is a mask, or a maximum or minimum starts from it, look for an empty row or segment"
        return f"a constant holds {value}", None if origin.fault is Fault.NAN else hint
    if origin.role is Role.SELECT:
        return _PICKED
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
    return f"{text} is {value}", decoded(origin.site.op, metadata.HINT, function.hint(reason))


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
    peaks = [np.abs(operand[np.isfinite(operand)]).max(initial=0) for operand in operands]
    peaks = [*peaks[:2], *filter(None, peaks[2:])] if origin.role is Role.CONTRACT else sorted(peaks)[-1:]
    sizes = f" (operands up to {' and '.join(map(number, peaks))})" if peaks else ""
    return f"{what}{sizes} {_overflows(origin.result.dtype)}", WIDEN_HINT


# For each kind of event: what the element is afterwards (None: as before), and the words.
_EVENTS: dict[EventKind, tuple[str | None, str]] = {
    EventKind.BECOMES_NAN: ("nan", "{value} becomes NaN in {op}"),
    EventKind.PICKS_NAN: ("nan", "{op} picks a NaN because of it"),
    EventKind.PICKS_INF: ("{detail}", "{op} puts {detail} in its place, so it has not been dealt with"),
    EventKind.UNSELECTED: ("nan", "a `where` drops the branch, but its zero gradient does not stop the NaN"),
    EventKind.SUMMED: (None, "{op} sums it with other elements, so it is no mask"),
    EventKind.MULTIPLIED: (None, "{op} multiplies it by data, so it is no mask"),
    EventKind.TURNS_FINITE: ("finite", "{op} turns {value} finite"),
    EventKind.SATURATES: ("finite", "it only saturates in {op}"),
    EventKind.LIMIT: ("finite", "it is exact, and {op} gives the true limit"),
    EventKind.TESTED: ("finite", "{op} tests it on purpose"),
    EventKind.CAST: ("finite", "{op} casts {value} to {detail}, which cannot hold it"),
    EventKind.RANKED: ("finite", "{op} ranks the NaN, so its index is arbitrary"),
    EventKind.ORDERS: ("finite", "{op} ranks the NaN, and its rank decides which values are used"),
    EventKind.FASTMATH: ("poison", "{op} is flagged `{detail}`, so {value} makes its result poison"),
    EventKind.SPREADS: (None, "it seems to spread through its array, in iterations that were not traced"),
    EventKind.RESULT: (None, "{value} reaches {detail}"),
    EventKind.ARGUMENT: (None, "{value} is left in argument {detail}"),
    EventKind.INDEX: (None, "{value} is an index of {op}"),
    EventKind.CONTROL: (None, "{value} is used by {op}"),
    EventKind.CHECK: (None, "{value} fails the check `{detail}`"),
}
_VALUES = {"finite": "that value", Fault.OUT_OF_RANGE: "that value", Fault.UNDEFINED: "an undefined value"}


def links(value: str, events: Sequence[Event]) -> list[Link]:
    steps = []
    for event in events:
        after, words = _EVENTS[event.kind]
        shown = _VALUES.get(value) or spelled(value)
        text = words.format(value=shown, op=event.site.name, detail=_detail(event))
        value = value if after is None else after.format(detail=event.detail)
        steps.append(Link.at(event.site, event=event.kind.value, value=value, message=text))
    return steps


def _detail(event: Event) -> str:
    if event.kind is not EventKind.RESULT:
        return event.detail
    return result_words(event.detail) + (f" at {list(event.index)}" if event.index else "")


def finding(fate: Fate) -> Finding:
    origin, site = fate.origin, fate.origin.site
    element = sample(origin, fate.number)
    words, hint = message(origin, element)
    events: list[Event] = []
    zeros = []
    for event in fate.chain:
        if event.zero is None:
            events.append(event)
        else:
            zeros.append((len(events), event.zero))
    picks = origin.role is Role.SELECT and decoded(site.op, metadata.MESSAGE, None) is None
    picked = occurrence(origin, element) if picks else None
    return Finding.at(
        site,
        severity=fate.severity.value,
        value=origin.fault.value,
        message=words,
        index=element.index,
        chain=tuple(links(origin.fault.value, events)),
        type=mlir_name(origin.result.dtype),
        shape=element.shape,
        count=element.count,
        iterations=origin.iterations,
        stack_indices=stack_indices(site, origin.iterations),
        hint=hint,
        allowed=fate.severity is Severity.NOTE and any(event.kind is EventKind.RESULT for event in events),
        is_recomputed=site.is_recomputed,
        device=site.rank if origin.device is None else origin.device,
        evidence=Evidence(origin, element),
        selects=Selects(picked, tuple(zeros)) if picked or zeros else None,
    )
