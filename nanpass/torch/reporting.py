"""The report on a recording."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nanpass import api
from nanpass.errors import LimitError, NanpassError, UnsupportedError
from nanpass.interpreter.run import Run
from nanpass.origins.kinds import Fault, Severity
from nanpass.report.carried import with_history
from nanpass.report.report import Report, with_sources
from nanpass.report.spoilt import Spoilt
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite
from nanpass.torch import internals
from nanpass.torch.arrays import NUMPY_TYPES, copy_of
from nanpass.torch.blame import blamed_call
from nanpass.torch.build.module import build_module, results_alone
from nanpass.torch.expand.expansion import expand_regions
from nanpass.torch.free_memory import LIMITS, free_bytes
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import View
from nanpass.torch.record.recording import Recording
from nanpass.torch.record.scans import any_bad
from nanpass.torch.room import Guard, bytes_to_trace, need

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|bad_alloc")
# After one of these, the real run may hold anything.
_ARBITRARY = (Fault.UNDEFINED, Fault.OUT_OF_BOUNDS)
_NO_ROOM = "there is too little memory"
_NEEDS_COMPILED_BITS = "the fault needs the values that torch.compile gives; eager PyTorch rounds otherwise"


def add_report(error: Exception, recording: Recording, allow: Sequence[str] = ()) -> Report | None:
    try:
        error.add_note(f"nanpass, on the run up to here:\n{(report := report_on(recording, allow))}")
    except NanpassError as failure:
        error.add_note(f"nanpass could not replay the run: {failure}")
        return None
    return report


@internals.unobserved
def report_on(recording: Recording, allow: Sequence[str] = ()) -> Report:
    guard = Guard()
    report = _traced(recording, guard, allow).allowing(allow)
    if report.fails("warning") and not _has_room_for_causes(report, guard):
        failing = (it if it.severity == "note" else replace(it, no_cause=_NO_ROOM) for it in report.findings)
        report = replace(report, findings=tuple(failing))
    else:
        report = api.with_causes(report)
    return with_outputs(with_sources(report), recording)


def _has_room_for_causes(report: Report, guard: Guard) -> bool:
    """The search holds many values of the largest size, and their shadows in a wider type."""
    largest = max([guard.largest, *(array.nbytes for array in (report.run.arrays if report.run else ()))])
    return not largest or min(32 * largest, 2 << 30) + 8 * largest < free_bytes()


@internals.unobserved
def with_outputs(report: Report, recording: Recording) -> Report:
    returned = [(name, tensor) for name, tensor in recording.outputs if not tensor.is_meta]
    outputs = tuple(_output(tensor) for _, tensor in returned) if recording.error is None else None
    return replace(report, outputs=outputs, output_names=tuple(name for name, _ in returned))


def _traced(recording: Recording, guard: Guard, allow: Sequence[str]) -> Report:
    """Replays the run under the tracer. Where the two differ in what is bad, the real run stands."""
    if not recording.recorder.is_whole:
        return _without_replay(recording, "its random draws and collectives were too large to keep")
    recorded = recording.recorder.calls
    calls: Sequence[Call] = recorded
    try:
        need(bytes_to_trace(recorded) // 3 * any(call.kind is CallKind.COMPILED for call in recorded))
        calls, remarks = expand_regions(recorded, recording.names)
        report, differing = _replayed(recording, calls, guard, allow)
        if differing and any(call.kind is CallKind.COMPILED for call in recorded):
            exact, _ = expand_regions(recorded, recording.names, exactly=True)
            if not (again := _replayed(recording, exact, guard, allow))[1]:
                (report, differing), remarks = again, [*remarks, _NEEDS_COMPILED_BITS]
        if differing:
            del report
            report = _trace(recording, calls, differing, guard)
        return replace(report, remarks=(*report.remarks, *remarks))
    except (UnsupportedError, LimitError, MemoryError) as error:
        reason = str(error) or "it is out of memory"
        is_too_large = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(reason) is not None
    # Here the exception, and so all that the attempt held, is gone.
    return (is_too_large and _on_one_call(recording, calls, reason)) or _without_replay(recording, reason)


def _trace(recording: Recording, calls: Sequence[Call], real: dict[int, Array], guard: Guard) -> Report:
    need(bytes_to_trace(calls))
    run = Run(*build_module(recording, calls, real), limits=LIMITS, output=None, observers=(guard,))
    report = api.trace(with_history(run, recording.history(recording.names)), causes=False)
    if report.outputs is None and _OUT_OF_MEMORY.search(str(report.failure)):
        raise MemoryError
    return report


def _on_one_call(recording: Recording, calls: Sequence[Call], reason: str) -> Report | None:
    with suppress(NanpassError, MemoryError, RuntimeError):
        bad = [(name, view) for name, view in recording.results if any_bad([view])]
        if (blamed := blamed_call(calls, [view for _, view in bad])) is None:
            return None
        results = [(f"a tensor of shape {list(view.layout.shape)}", view) for view in blamed[-1].results]
        report = _trace(recording.ending_in(results), blamed, {}, Guard())
        remark = f"the step is too large to trace: {reason}. Its bad results go back to this op"
        spoilt = Spoilt.of([name for name, _ in bad], [*recording.names.parameters])
        if report.fails():
            return replace(report, remarks=(remark,), spoilt=spoilt, run=None)
    return None


def _replayed(
    recording: Recording, calls: Sequence[Call], guard: Guard, allow: Sequence[str]
) -> tuple[Report, dict[int, Array]]:
    """With the real results that have other bad elements than the replay's, by position."""
    report = _trace(recording, calls, {}, guard)
    if any(
        it.severity == Severity.ERROR and it.value in _ARBITRARY for it in report.allowing(allow).findings
    ):
        return report, {}
    pairs = enumerate(zip((view for _, view in recording.results), report.outputs or ()))
    return report, {at: copy_of(view.now()) for at, (view, replayed) in pairs if not _alike(view, replayed)}


def _without_replay(recording: Recording, reason: str) -> Report:
    views = {at: view for at, (_, view) in enumerate(recording.results) if any_bad([view])}
    sizes = {at: view.layout.size * view.layout.dtype.itemsize for at, view in views.items()}
    fitting = sizes if 16 * sum(sizes.values()) < free_bytes() else sorted(sizes, key=sizes.__getitem__)[:1]
    bad = {at: copy_of(views[at].now()) for at in fitting}
    run = Run(*results_alone(recording, bad), limits=LIMITS)
    report = api.trace(with_history(run, recording.history(recording.names)), causes=False)
    if not report.fails():
        raise UnsupportedError(f"the run cannot be replayed: {reason}")
    names = [recording.results[at][0] for at in views]
    spoilt = report.spoilt if fitting is sizes else Spoilt.of(names, [*recording.names.parameters])
    remark = f"the run could not be replayed, so no origin is known: {reason}"
    return replace(report, remarks=(remark,), spoilt=spoilt)


def _alike(view: View, replayed: Array) -> bool:
    if not any_bad([view]):
        return all_finite(replayed)
    real, replayed = widen(copy_of(view.now())), widen(replayed)
    return all(np.array_equal(test(real), test(replayed)) for test in (np.isnan, np.isinf))


def _output(tensor: Any) -> Array:
    if tensor.is_nested:
        tensor = torch.nested.to_padded_tensor(tensor, 0.0)
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype not in NUMPY_TYPES:
        tensor = tensor.to(torch.complex64) if tensor.is_complex() else tensor.view(torch.uint8)
    return copy_of(tensor if internals.holds_data(tensor) else tensor.clone())
