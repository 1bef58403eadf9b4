"""Catches the launches of Triton kernels, which the dispatcher does not see."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from nanpass.errors import UnsupportedError
from nanpass.torch import internals
from nanpass.torch.cleanup import cleans_up, defer, wrapping
from nanpass.torch.record.launches import Launching, warn_unseen
from nanpass.torch.record.recorder import CallRecorder, active_recorder
from nanpass.torch.triton import frontend
from nanpass.torch.triton.launches import Kernel

_Method = Callable[..., Any]
_kernels: WeakKeyDictionary[Any, dict[str, Kernel | str]] = WeakKeyDictionary()
"""By a kernel's Python function and a binding's key. Text says why there is no TTIR."""


class _Timing(threading.local):
    recorder: CallRecorder | None = None
    """Until the first of the launches by which the autotuner times a configuration."""


_timing = _Timing()


def _recorder() -> CallRecorder | None:
    return None if internals.is_tracing() else active_recorder()


def runs_here(args: Sequence[Any]) -> bool:
    """Whether nanpass runs the kernel, since Triton cannot."""
    tensors = [*frontend.tensors_in(args)]
    return bool(tensors) and all(torch.is_tensor(it) and it.device.type == "cpu" for it in tensors)


def _launching(run: _Method) -> _Method:
    @internals.never_compiled
    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        usual = partial(run, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        timing, _timing.recorder = _timing.recorder, None
        if warmup or (recorder := timing or _recorder()) is None:
            return usual()
        if runs_here([*args, *kwargs.values()]):
            for hook in kernel.pre_run_hooks:
                hook(*args, **kwargs)
            binding = frontend.Binding.of(kernel, args, kwargs)
            return Launching(recorder, binding, _kernel(binding, tries_again=True), grid).run_here()
        try:
            binding = frontend.Binding.of(kernel, args, kwargs)
            launching = Launching(recorder, binding, _kernel(binding, tries_again=False), grid)
        except Exception as error:  # a kernel that Triton can run must not fail for nanpass's sake
            warn_unseen(kernel.fn.__name__, _reason(error))
            return usual()
        # The user's function for the grid is called once, as it would be.
        return launching.run_on_device(partial(usual, grid=launching.grid), is_timed=timing is not None)

    return launch


def _kernel(binding: frontend.Binding, *, tries_again: bool) -> Kernel:
    known, key = _kernels.setdefault(binding.kernel.fn, {}), binding.key()
    if isinstance(kernel := known.get(key), Kernel):
        return kernel
    if kernel is not None and not tries_again:
        raise UnsupportedError(kernel)
    try:
        known[key] = kernel = Kernel(binding.ttir(), [name for name, _, _ in binding.arguments()])
    except Exception as error:
        known[key] = _reason(error)
        raise
    return kernel


def _reason(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _tuning(run: _Method) -> _Method:
    @internals.never_compiled
    def tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if _recorder() is not None and runs_here([*args, *kwargs.values()]):
            return frontend.run_untuned(run, tuner, args, kwargs)
        return run(tuner, *args, **kwargs)

    return tune


def _timing_unseen(bench: _Method) -> _Method:
    """Its launches are no part of the step, but they do overwrite the tensors, which are saved first."""

    @cleans_up
    def timed(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if (recorder := _recorder()) is not None:
            defer(setattr, _timing, "recorder", None)
            _timing.recorder = recorder
            recorder.turn_off()
        return bench(tuner, *args, **kwargs)

    return timed


def _refusing(run: _Method) -> _Method:
    def interpret(*args: Any, **kwargs: Any) -> Any:
        if _recorder() is not None:
            raise UnsupportedError(
                "nanpass cannot follow a kernel under TRITON_INTERPRET. Unset it: nanpass runs a kernel on "
                "CPU tensors itself"
            )
        return run(*args, **kwargs)

    return interpret


LAUNCHES = [
    wrapping(*frontend.LAUNCH, _launching),
    wrapping(*frontend.TUNE, _tuning),
    wrapping(*frontend.TIME, _timing_unseen),
    wrapping(*frontend.INTERPRET, _refusing),
]
