"""Puts what the tracer found into words: why an op made a bad element and where it went."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import BlockArgument

from nanpass.interpreter.parameters import attributes_of, is_parameter
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir import metadata
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.origins.findings import Arrival, Evidence, Finding, Link, Selects
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.ledger import Fate
from nanpass.origins.marks import Event, Origin
from nanpass.origins.overflows import overflowed
from nanpass.origins.samples import Sample, occurrence, sample
from nanpass.origins.stack_indices import stack_indices
from nanpass.report.numbers import number, tidy
from nanpass.report.spoilt import result_words
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import FLOATS, DType, is_float, is_integer, mlir_name
from nanpass.scalars.scan import all_finite
from nanpass.semantics.arithmetic import MULTIPLY, SUBTRACT
from nanpass.semantics.facts import Control
from nanpass.semantics.function import Function, Reason
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.semantics.roles import Role

_POSITIVE_POWERS = "f8E8M0FNU holds only positive powers of two"
_PROBLEMS = {Reason.POLE: Problem.POLE, Reason.DOMAIN: Problem.DOMAIN}


def _largest(dtype: DType) -> str:
    largest = float(ml_dtypes.finfo(dtype).max)
    return f"{largest:g}" if largest < 1e6 else tidy(f"{largest:.2g}")


def _overflows(dtype: DType) -> str:
    return f"overflows {mlir_name(dtype)}, whose maximum is {_largest(dtype)}"


def spelled(value: str) -> str:
    return "NaN" if value == Fault.NAN else value


def diagnose(origin: Origin, element: Sample) -> Diagnosis:
    value, dtype, op = spelled(origin.fault), origin.result.dtype, origin.site.op
    if origin.site.argument is not None:
        return _argument(origin.site.argument, origin.fault)
    if (words := decoded(op, metadata.MESSAGE, None)) is not None:
        stated = decoded(op, metadata.PROBLEM, None)
        return Diagnosis(
            str(words).replace("{value}", value), next((it for it in Problem if it == stated), None)
        )
    own = origin.primitive and origin.primitive.diagnose
    if origin.role in (Role.EMPTY, Role.SELECT) and own and (stated := own((), origin.result, element.at)):
        return stated
    if origin.fault is Fault.UNDEFINED:
        return Diagnosis(
            f"an element of this {origin.site.name} is used before it is written", Problem.UNWRITTEN
        )
    if origin.primitive is None and facts_of(op).control is Control.TESTED_LOOP:
        return Diagnosis(
            f"the compiled loop gives {value} in this iteration, and its replay on the interpreter does not"
        )
    if origin.role is Role.CONSTANT:
        if origin.fault is Fault.NAN and (key := origin.site.stated(metadata.NAN_SETTING)):
            return _nan_setting(key)
        return Diagnosis(f"a constant holds {value}")
    if origin.role is Role.SELECT:
        return Diagnosis("a select picks a NaN constant")
    if origin.role is Role.CAST and element.operands:
        return _cast(element.operands[0], origin)
    if origin.role is Role.BITCAST:
        return Diagnosis(f"the bits are those of {value} in {mlir_name(dtype)}")
    if element.operands and origin.primitive and origin.primitive.function:
        return _elementwise(origin.primitive.function, origin, element)
    return (own and own(origin.operands, origin.result, element.at)) or _across(origin)


def _nan_setting(key: str) -> Diagnosis:
    name = "learning rate, `lr`," if key == "lr" else f"`{key}`"
    return Diagnosis(f"the optimizer's {name} is NaN", Problem.SETTING)


def _argument(argument: BlockArgument, fault: Fault) -> Diagnosis:
    """The position of a model's parameter among the arguments is nanpass's own doing."""
    name, is_nan = location_name(argument.location), fault is Fault.NAN
    if is_nan and (key := attributes_of(argument).get(metadata.NAN_SETTING)):
        return _nan_setting(key)
    if name and is_parameter(argument):
        return Diagnosis(f"the parameter `{name}` holds {spelled(fault)}", Problem.SPOILT_PARAMETER)
    text = f"argument {argument.index}{f' (`{name}`)' if name else ''} holds {spelled(fault)}"
    return Diagnosis(text, Problem.GIVEN_NAN if is_nan else None)


def _cast(operand: Any, origin: Origin) -> Diagnosis:
    dtype, shown = origin.result.dtype, number(operand)
    name = mlir_name(dtype)
    if is_integer(dtype):
        name = "u" + name if origin.primitive and origin.primitive.unsigned else name
        return Diagnosis(f"{shown} is out of range for {name}", Problem.OUT_OF_RANGE)
    wide = np.asarray(operand).astype(np.complex128).real
    if dtype == FLOATS["f8E8M0FNU"] and wide <= 0:
        return Diagnosis(f"{_POSITIVE_POWERS}, so {shown} becomes NaN", None if wide else Problem.NO_ZERO)
    if np.isinf(wide):
        return Diagnosis(f"{name} has no inf, so {shown} becomes NaN", Problem.NO_INF)
    no_inf = " and which has no inf" if origin.fault is Fault.NAN else ""
    return Diagnosis(f"{shown} {_overflows(dtype)}{no_inf}", Problem.OUT_OF_RANGE)


def _elementwise(function: Function, origin: Origin, element: Sample) -> Diagnosis:
    text, dtype = function.written([number(operand) for operand in element.operands]), origin.result.dtype
    equation = f"{text} is {spelled(origin.fault)}"
    if not all(all_finite(np.asarray(operand)) for operand in element.operands):
        if function is SUBTRACT and masked_axis(origin, element) is not None:
            where = " in this block" if origin.site.kernel else ""
            return Diagnosis(f"{text}: every element of this row is masked{where}", Problem.ROW_MASKED)
        if function is SUBTRACT and origin.site.kernel and all(it == -np.inf for it in element.operands):
            return Diagnosis(equation, Problem.ROW_MASKED)  # of two running maxima
        return Diagnosis(equation, Problem.INF_TIMES_ZERO if function is MULTIPLY else None)
    reason = function.why_bad(element.operands, dtype)
    if reason is Reason.OVERFLOW:
        return Diagnosis(f"{text} {_overflows(dtype)}", Problem.OVERFLOW)
    if reason is Reason.NOT_IN_TYPE and dtype == FLOATS["f8E8M0FNU"]:
        return Diagnosis(f"{equation}, since {_POSITIVE_POWERS}")
    return Diagnosis(equation, _PROBLEMS.get(reason))


def masked_axis(origin: Origin, element: Sample) -> int | None:
    """Of a difference: an axis along which the left is all -inf, and the right is broadcast; or the last."""
    lhs, rhs = (np.broadcast_to(operand, origin.result.shape) for operand in origin.operands)
    axes = [axis for axis, size in enumerate(rhs.shape) if size > 1]
    if origin.programs is None:
        axes = [axis for axis in axes if rhs.strides[axis] == 0] or axes[-1:]
    else:
        axes = [axis for axis in axes if rhs.strides[axis] == 0 and axis >= rhs.ndim - len(element.shape)]
    rows = {axis: np.moveaxis(lhs, axis, -1)[element.at[:axis] + element.at[axis + 1 :]] for axis in axes}
    return next((axis for axis, row in rows.items() if (widen(row) == -np.inf).all()), None)


def _across(origin: Origin) -> Diagnosis:
    value = spelled(origin.fault)
    if not origin.role.folds_elements:
        from nanpass.interpreter.tables.stablehlo import host_callbacks  # it loads the whole table

        target = decoded(origin.site.op, "call_target_name", None)
        target = "a Python callback" if target in host_callbacks.TARGETS else target
        return Diagnosis(f"{target or origin.site.name} gives {value}")
    what = "a sum of products" if origin.role is Role.CONTRACT else "a reduction"
    if origin.role is Role.REDUCE and not origin.operands[0].size:
        return Diagnosis(f"a reduction of no elements is {value}", Problem.NO_ELEMENTS)
    if not overflowed(origin):
        return Diagnosis(f"{what} meets 0 × inf or inf − inf")
    operands = [widen(operand) for operand in origin.operands if is_float(operand.dtype) and operand.size]
    peaks = [np.abs(operand[np.isfinite(operand)]).max(initial=0) for operand in operands]
    peaks = [*peaks[:2], *filter(None, peaks[2:])] if origin.role is Role.CONTRACT else sorted(peaks)[-1:]
    sizes = f" (operands up to {' and '.join(map(number, peaks))})" if peaks else ""
    return Diagnosis(f"{what}{sizes} {_overflows(origin.result.dtype)}", Problem.OVERFLOW)


# For each kind of event: what the element is afterwards (None: as before), and the words.
_EVENTS: dict[EventKind, tuple[str | None, str]] = {
    EventKind.BECOMES_NAN: ("nan", "{value} becomes NaN in {op}"),
    EventKind.PICKS_NAN: ("nan", "{op} picks a NaN because of it"),
    EventKind.PICKS_INF: ("{detail}", "{op} puts {detail} in its place, so it has not been dealt with"),
    EventKind.UNSELECTED: ("nan", "a `where` drops the branch, but its zero gradient does not stop the NaN"),
    EventKind.MIXED: (None, "{op} mixes it with good data"),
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
_INFS = (Fault.POSITIVE_INF, Fault.NEGATIVE_INF)
_VALUES = {"finite": "that value", Fault.OUT_OF_RANGE: "that value", Fault.UNDEFINED: "an undefined value"}


def links(value: str, events: Sequence[Event]) -> list[Link]:
    steps = []
    for event in events:
        after, words = _EVENTS[event.kind]
        if event.held is not None and value in _INFS:
            words = "the inf meets a NaN on its way to {detail}" if event.held is Fault.NAN else words
            value = event.held.value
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
    diagnosis = diagnose(origin, element)
    events = [origin.mixed_in] if origin.mixed_in and _is_missing_data(fate) else []
    zeros = []
    for event in fate.chain:
        if event.zero is None:
            events.append(event)
        else:
            zeros.append((len(events), event.zero))
    is_worded = metadata.MESSAGE in site.op.attributes or (origin.primitive and origin.primitive.diagnose)
    picks = origin.role is Role.SELECT and not is_worded
    picked = occurrence(origin, element) if picks else None
    return Finding.at(
        site,
        severity=fate.severity.value,
        value=origin.fault.value,
        message=diagnosis.message,
        problem=diagnosis.problem,
        argument_name=None if site.argument is None else location_name(site.argument.location),
        index=element.index,
        chain=tuple(links(origin.fault.value, events)),
        type=mlir_name(origin.result.dtype),
        shape=element.shape,
        count=element.count,
        iterations=origin.iterations,
        stack_indices=stack_indices(site, origin.iterations),
        hint=decoded(site.op, metadata.HINT, None),
        allowed=fate.severity is Severity.NOTE and any(event.kind is EventKind.RESULT for event in events),
        is_recomputed=site.is_recomputed,
        device=site.rank if origin.device is None else origin.device,
        program=element.program,
        evidence=Evidence(origin, element),
        selects=Selects(picked, tuple(zeros)) if picked or zeros else None,
        arrival=_arrival(fate),
    )


def _is_missing_data(fate: Fate) -> bool:
    """Whether a NaN that was given may mark a gap. A weight that meets its inputs tells nothing."""
    site, mixed = fate.origin.site, fate.origin.mixed_in
    if fate.severity is Severity.NOTE or mixed is None or metadata.MESSAGE in site.op.attributes:
        return False
    return site.argument is None or (
        role_of(mixed.site.op) is Role.REDUCE and not is_parameter(site.argument)
    )


def _arrival(fate: Fate) -> Arrival | None:
    """Of what may be a mask. An inf among data is the fault itself."""
    origin = fate.origin
    is_given = origin.site.argument is not None or origin.role is Role.CONSTANT
    if not is_given or origin.fault not in _INFS or fate.severity is Severity.NOTE or not fate.chain:
        return None
    first = fate.chain[0]
    if first.kind is EventKind.RESULT and first.held in _INFS:
        return Arrival(None, first.position, first.index)
    return Arrival(first.site) if first.kind is EventKind.SUMMED else None
