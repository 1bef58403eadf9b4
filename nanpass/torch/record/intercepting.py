"""Sets up all by which a recorder sees a run: its mode, and hooks for what the dispatcher does not see."""

import gc
import sys
import threading
from collections.abc import Callable
from traceback import walk_stack
from typing import Any

import torch

from nanpass.errors import NanCheckError, UnsupportedError, warn_user
from nanpass.torch import internals
from nanpass.torch.cleanup import Override, defer, wrapping
from nanpass.torch.record.readouts import READOUTS
from nanpass.torch.record.recorder import CallRecorder, active_recorder
from nanpass.torch.record.regions import call_region

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

# A recording is many small objects without cycles. Counting them would bring on full collections.
RARE_COLLECTIONS = Override(
    gc.get_threshold,
    lambda thresholds: gc.set_threshold(*thresholds),
    lambda usual: (usual[0] and max(usual[0], _OBJECTS_BETWEEN_COLLECTIONS), *usual[1:]),
)


def intercept(recorder: CallRecorder) -> None:
    """Until the end of the innermost function that `cleans_up`."""
    for override in _OVERRIDES:
        override.hold()
    recorder.turn_on()
    defer(setattr, _paused, "modes", None)


class _Paused(threading.local):
    modes: list[Any] | None = None


_paused = _Paused()


def pause_for_optimizer(recorder: CallRecorder) -> None:
    """Until the optimizer's step returns or raises. Even a mode that passes ops on would slow it down."""
    _paused.modes = internals.active_modes()
    internals.set_modes([mode for mode in _paused.modes if mode is not recorder])


def _resume() -> None:
    if _paused.modes is not None:
        internals.set_modes(_paused.modes)
        _paused.modes = None


def _is_inner_step() -> bool:
    """An optimizer may call another, or its base class's `step`."""
    return sum(frame.f_code is internals.OPTIMIZER_STEP for frame, _ in walk_stack(sys._getframe())) > 1


@torch.compiler.disable
def _before_optimizer(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (recorder := active_recorder()) is None:
        return None
    recorder.note_optimizer(optimizer)
    if recorder.listener is None or _is_inner_step():
        return None
    is_positional = len(args) > 1 and callable(args[1])
    closure = args[1] if is_positional else kwargs.get("closure")
    if (ours := recorder.listener.before_optimizer(optimizer, closure)) is closure:
        return None
    return ((args[0], ours, *args[2:]), kwargs) if is_positional else (args, kwargs | {"closure": ours})


@torch.compiler.disable
def _after_optimizer(optimizer: Any, *_: Any) -> None:
    if _is_inner_step():
        return
    _resume()
    if (recorder := active_recorder()) is not None and recorder.listener is not None:
        recorder.listener.after_optimizer(optimizer)


def _telling_scaler(step: Callable[..., Any]) -> Callable[..., Any]:
    @torch.compiler.disable(recursive=False)
    def scaler_step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if (recorder := active_recorder()) is None or recorder.listener is None or not scaler.is_enabled():
            return step(scaler, optimizer, *args, **kwargs)
        recorder.listener.before_scaler(scaler)
        try:
            result = step(scaler, optimizer, *args, **kwargs)
            recorder.listener.after_scaler(optimizer)
        except NanCheckError:
            internals.forget_step(scaler, optimizer)
            raise
        return result

    return scaler_step


def _refuse_compiled() -> None:
    if active_recorder() is not None:
        raise UnsupportedError(
            f"nanpass cannot follow torch.compile or torch.cond on PyTorch {torch.__version__}. Upgrade to "
            '2.10 or later, or turn compilation off with torch.compiler.set_stance("force_eager")'
        )


def _launches() -> list[Override]:
    """PyTorch's compiler has imported Triton by now, if that is installed and works."""
    if getattr(sys.modules.get("triton"), "knobs", None) is None:  # it came with Triton 3.4
        return []
    try:
        from nanpass.torch.record.launch_hooks import LAUNCHES
    except (ImportError, AttributeError) as error:
        warn_user(f"nanpass cannot follow the kernels of this release of Triton: {error}")
        return []
    return LAUNCHES


_OVERRIDES = [
    *READOUTS,
    *_launches(),
    internals.optimizer_hooks(_before_optimizer, _after_optimizer),
    internals.when_optimizer_raises(_resume),
    wrapping(torch.amp.GradScaler, "step", _telling_scaler),
    internals.around_inductor_calls(call_region)
    if internals.COMPILES_UNDER_MODES
    else internals.before_compiled_functions(_refuse_compiled),
]
