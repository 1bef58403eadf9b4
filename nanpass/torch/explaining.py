"""`explain`: one real call, and the report on it."""

from collections.abc import Callable, Sequence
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
from nanpass.torch.cleanup import always, cleans_up, finish_cleanup
from nanpass.torch.record.memory import View
from nanpass.torch.record.recording import RARE_COLLECTIONS, Recording
from nanpass.torch.record.screening import any_bad
from nanpass.torch.refusals import refuse_lazy_function, refuse_lazy_result, refuse_transformation
from nanpass.torch.restoring import Originals

_RAN_EAGERLY = (
    "code under `torch.compile` was run eagerly, so a NaN that only its compiled form makes is not seen"
)


@torch.compiler.disable
def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `model(*args, **kwargs)` once, and reports where each NaN or inf came from.

    `model` is a function or a `torch.nn.Module`. The call is real, so an optimizer in it does step. But the
    tensors among the arguments, and the parameters and buffers of a module that is `model`, are put back as
    they were. The report's `outputs` are the result's tensors. An exception gets the report as a note.
    """
    finish_cleanup()
    refuse_transformation("explain")
    refuse_lazy_function("explain", model)
    return _explain(model, args, kwargs)


@cleans_up
def _explain(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    RARE_COLLECTIONS.hold()
    recording = Recording(model, args, kwargs)
    return always(lambda: _run(recording), Originals(recording).restore)


def _run(recording: Recording) -> Report:
    recording.run()
    if recording.error is not None:
        add_report(recording.error, recording)
        raise recording.take_error()
    refuse_lazy_result("explain", recording.returned)
    return report_on(recording)


def add_report(error: Exception, recording: Recording) -> None:
    try:
        error.add_note(f"nanpass, on the run up to here:\n{report_on(recording)}")
    except NanpassError as failure:
        error.add_note(f"nanpass could not replay the run: {failure}")


@internals.unobserved
def report_on(recording: Recording, allow: Sequence[str] = ()) -> Report:
    report = api.with_causes(_traced(recording).allowing(allow))
    returned = [(name, tensor) for name, tensor in recording.outputs if not tensor.is_meta]
    outputs = tuple(_output(tensor) for _, tensor in returned)
    report = replace(report, output_names=tuple(name for name, _ in returned))
    remarks = (*report.remarks, *[_RAN_EAGERLY] * recording.ran_compiled_code)
    return with_sources(
        replace(report, outputs=outputs if recording.error is None else None, remarks=remarks)
    )


def _traced(recording: Recording) -> Report:
    """Replays the run under the tracer. Where the two differ in what is bad, the real run stands."""
    real = [view for _, view in recording.results]
    try:
        report = api.trace(Run(*build_module(recording, {})), causes=False)
    except (UnsupportedError, LimitError) as error:
        bad = {at: copy_of(view.now()) for at, view in enumerate(real) if any_bad([view])}
        report = api.trace(Run(*results_alone(recording, bad)), causes=False)
        if not report.fails():
            raise UnsupportedError(f"the run cannot be replayed: {error}") from error
        return replace(report, remarks=(f"the run could not be replayed, so no origin is known: {error}",))
    pairs = enumerate(zip(real, report.outputs or ()))
    differing = {at: copy_of(view.now()) for at, (view, replayed) in pairs if not _alike(view, replayed)}
    return api.trace(Run(*build_module(recording, differing)), causes=False) if differing else report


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
