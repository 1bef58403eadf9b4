"""`checked`: a step that is recorded as it runs, and replayed only if it went wrong."""

import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

from nanpass.errors import InputError
from nanpass.report.policy import OnError, Policy
from nanpass.torch import internals
from nanpass.torch.cleanup import cleans_up, defer, finish_cleanup
from nanpass.torch.loop.monitor import Loop, Monitor
from nanpass.torch.loop.ranks import State, Verdict
from nanpass.torch.record.intercepting import RARE_COLLECTIONS
from nanpass.torch.record.objects import Search, arguments_by_name, parameters_of
from nanpass.torch.record.recorder import active_recorder
from nanpass.torch.record.recording import Choice, record_call
from nanpass.torch.refusals import refuse_lazy_function, refuse_lazy_result, refuse_transformation
from nanpass.torch.reporting import with_outputs

_MOST_OBJECTS = 2_000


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

    The step is called once, and gives the values that it would give unwrapped. One that raises is undone.
    The options are those of `nanpass.jax.checked`, and `on_error="skip"` undoes the step and goes on.
    """
    policy = Policy(allow, fail_on, on_error, save, may_skip=True)

    def wrap(step: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(step):
            raise InputError(f"checked takes the step to check, not {step!r}")
        refuse_lazy_function("checked", step)
        loop = Loop(policy)

        @functools.wraps(step, updated=())
        def checked_step(*args: Any, **kwargs: Any) -> Any:
            return _run(step, args, kwargs, loop)

        return checked_step

    return wrap if step is None else wrap(step)


@torch.compiler.disable
def _run(step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], loop: Loop) -> Any:
    finish_cleanup()
    if active_recorder() is not None:  # an outer `checked` or `explain` sees the whole
        return step(*args, **kwargs)
    refuse_transformation("checked")
    returned = _check(step, args, kwargs, loop)
    refuse_lazy_result("checked", returned)
    return returned


@cleans_up
def _check(step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], loop: Loop) -> Any:
    RARE_COLLECTIONS.hold()
    monitor = Monitor(loop, step, arguments_by_name(step, args, kwargs))
    defer(monitor.close)
    if loop.policy.undoes:
        if not monitor.step:
            loop.parameters.update((id(parameter), parameter) for parameter in _parameters_in_reach(monitor))
        monitor.undo.keep_gradients([*loop.parameters.values()])
    returned, error = record_call(monitor.recorder, functools.partial(step, *args, **kwargs))
    monitor.recording.returned, monitor.recording.error, error = returned, error, None
    if monitor.recording.error is not None:
        monitor.note_on_error()
        raise monitor.recording.take_error()
    monitor.fail_if(monitor.guards.end_round())
    if loop.scaled:
        monitor.hold_reports_for_scaler()
    recording = monitor.chosen(Choice())
    recording.finite = internals.unobserved(loop.sizes.at_return)(monitor.step, recording)
    report = monitor.failure or monitor.judge(recording)
    state, monitor.failure = monitor.agree(Verdict(State.CLEAN if report is None else State.FAILED, report))
    if state is State.FAILED:
        monitor.end_step(functools.partial(with_outputs, recording=recording))
    else:
        loop.skips = 0
        monitor.remember_parameters()
    return returned


@internals.unobserved
def _parameters_in_reach(monitor: Monitor) -> list[Any]:
    """For the first step, which may drop their gradients before any op has shown them."""
    found: list[Any] = []
    for _, value in Search(_MOST_OBJECTS)([*monitor.recording.arguments, ("", monitor.recording.function)]):
        if isinstance(value, torch.optim.Optimizer):
            found += parameters_of(value)
        else:
            found += value.parameters() if isinstance(value, torch.nn.Module) else [value]
    return [tensor for tensor in found if tensor.is_leaf and tensor.requires_grad]
