"""The report on a recording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nanpass import api
from nanpass.errors import LimitError, NanpassError, UnsupportedError
from nanpass.interpreter.run import Run
from nanpass.report.report import Report, with_sources
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite
from nanpass.torch import internals
from nanpass.torch.arrays import NUMPY_TYPES, copy_of
from nanpass.torch.build.module import build_module, results_alone
from nanpass.torch.expand.expansion import expand_regions
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import View
from nanpass.torch.record.recording import Recording
from nanpass.torch.record.scans import any_bad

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
    report = with_sources(api.with_causes(_traced(recording).allowing(allow)))
    return with_outputs(report, recording)


@internals.unobserved
def with_outputs(report: Report, recording: Recording) -> Report:
    returned = [(name, tensor) for name, tensor in recording.outputs if not tensor.is_meta]
    outputs = tuple(_output(tensor) for _, tensor in returned) if recording.error is None else None
    return replace(report, outputs=outputs, output_names=tuple(name for name, _ in returned))


def _traced(recording: Recording) -> Report:
    """Replays the run under the tracer. Where the two differ in what is bad, the real run stands."""
    recorded = recording.recorder.calls
    try:
        calls, remarks = expand_regions(recorded, recording.names)
        report, differing = _replayed(recording, calls)
        if differing and any(call.kind is CallKind.COMPILED for call in recorded):
            exact, _ = expand_regions(recorded, recording.names, exactly=True)
            if not (again := _replayed(recording, exact))[1]:
                (report, differing), remarks = again, [*remarks, _NEEDS_COMPILED_BITS]
    except (UnsupportedError, LimitError) as error:
        return _without_replay(recording, error)
    if differing:
        report = api.trace(Run(*build_module(recording, calls, differing)), causes=False)
    return replace(report, remarks=(*report.remarks, *remarks))


def _replayed(recording: Recording, calls: Sequence[Call]) -> tuple[Report, dict[int, Array]]:
    """With the real results that have other bad elements than the replay's, by position."""
    report = api.trace(Run(*build_module(recording, calls, {})), causes=False)
    pairs = enumerate(zip((view for _, view in recording.results), report.outputs or ()))
    return report, {at: copy_of(view.now()) for at, (view, replayed) in pairs if not _alike(view, replayed)}


def _without_replay(recording: Recording, error: NanpassError) -> Report:
    bad = {at: copy_of(view.now()) for at, (_, view) in enumerate(recording.results) if any_bad([view])}
    report = api.trace(Run(*results_alone(recording, bad)), causes=False)
    if not report.fails():
        raise UnsupportedError(f"the run cannot be replayed: {error}") from error
    return replace(report, remarks=(f"the run could not be replayed, so no origin is known: {error}",))


def _alike(view: View, replayed: Array) -> bool:
    if not any_bad([view]):
        return all_finite(replayed)
    real = copy_of(view.now())
    return all(np.array_equal(test(widen(real)), test(widen(replayed))) for test in (np.isnan, np.isinf))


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
