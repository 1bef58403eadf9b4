"""`checked`: a step that is recorded as it runs, and replayed only if it went wrong."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from nanpass.errors import InputError, UnsupportedError, warn_user
from nanpass.report.policy import OnError, Policy
from nanpass.torch.cleanup import cleans_up, finish_cleanup
from nanpass.torch.explaining import add_report, report_on
from nanpass.torch.record.recorder import active_recorder
from nanpass.torch.record.recording import RARE_COLLECTIONS, Recording
from nanpass.torch.record.screening import Screening
from nanpass.torch.refusals import refuse_lazy_function, refuse_lazy_result, refuse_transformation


def checked(
    step: Callable[..., Any] | None = None,
    /,
    *,
    allow: str | Iterable[str] = (),
    fail_on: str = "error",
    on_error: OnError = "raise",
    save: str | os.PathLike[str] | None = None,
) -> Any:
    """Wraps or decorates a step, which then raises `NanCheckError` with the report if it goes wrong.

    The step is called once, and gives the values that it would give unwrapped. The options are those of
    `nanpass.jax.checked`.
    """
    policy = Policy(allow, fail_on, on_error, save)

    def wrap(step: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(step):
            raise InputError(f"checked takes the step to check, not {step!r}")
        refuse_lazy_function("checked", step)

        @functools.wraps(step, updated=())
        def checked_step(*args: Any, **kwargs: Any) -> Any:
            return _run(step, args, kwargs, policy)

        return checked_step

    return wrap if step is None else wrap(step)


@torch.compiler.disable
def _run(step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], policy: Policy) -> Any:
    finish_cleanup()
    if active_recorder() is not None:  # an outer `checked` or `explain` sees the whole
        return step(*args, **kwargs)
    refuse_transformation("checked")
    returned = _check(step, args, kwargs, policy)
    refuse_lazy_result("checked", returned)
    return returned


@cleans_up
def _check(step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], policy: Policy) -> Any:
    RARE_COLLECTIONS.hold()
    screening = Screening(every_operand=policy.fail_on == "warning")
    recording = Recording(step, args, kwargs, screening)
    recording.run()
    is_suspect = recording.may_have_failed(screening)
    if recording.error is not None:
        if is_suspect:
            add_report(recording.error, recording)
        raise recording.take_error()
    if is_suspect:
        try:
            report = report_on(recording, policy.allow)
        except UnsupportedError as error:  # the step has run, and left nothing bad
            warn_user(f"nanpass could not check this step in full: {error}")
        else:
            policy.handle(report)
    return recording.returned
