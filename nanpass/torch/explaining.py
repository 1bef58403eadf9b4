"""`explain`: one real call, and the report on it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nanpass.report.report import Report
from nanpass.torch.cleanup import always, cleans_up, finish_cleanup
from nanpass.torch.record.intercepting import RARE_COLLECTIONS
from nanpass.torch.record.objects import arguments_by_name
from nanpass.torch.record.recorder import CallRecorder, active_recorder
from nanpass.torch.record.recording import Recording, record_call
from nanpass.torch.refusals import refuse_lazy_function, refuse_lazy_result, refuse_transformation
from nanpass.torch.reporting import add_report, report_on
from nanpass.torch.restoring import Originals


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
    if (outer := active_recorder()) is not None and outer.listener is not None:
        outer.turn_off()  # to explain a fault is not to fail the step around it
    recording = Recording(CallRecorder(), model, arguments_by_name(model, args, kwargs))
    return always(lambda: _run(recording, partial(model, *args, **kwargs)), Originals(recording).restore)


def _run(recording: Recording, call: Callable[[], Any]) -> Report:
    recording.returned, recording.error = record_call(recording.recorder, call)
    recording.recorder.close()
    if recording.error is not None:
        add_report(recording.error, recording)
        raise recording.take_error()
    refuse_lazy_result("explain", recording.returned)
    return report_on(recording)
