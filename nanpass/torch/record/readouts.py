"""Sees `tolist` and `numpy`, which read a tensor without the dispatcher.

The two methods are replaced while any thread records. A `TorchFunctionMode` would see them too, but it turns
off fast paths, and so changes values.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.record.recorder import CallRecorder

_thread = threading.local()
_lock = threading.Lock()
_replaced: dict[str, Any] = {}
_recorders: list[CallRecorder] = []


def is_recording() -> bool:
    return getattr(_thread, "recorder", None) is not None


def _telling(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def replacement(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(tensor, *args, **kwargs)
        if is_recording() and not internals.dispatches_itself(type(tensor)):
            with internals.unobserved():
                _thread.recorder.read_out(tensor, exposes=name == "numpy")
        return result

    return replacement


@contextmanager
def seeing_readouts(recorder: CallRecorder) -> Iterator[None]:
    outer, _thread.recorder = getattr(_thread, "recorder", None), recorder
    with _lock:
        for name in ("tolist", "numpy") if not _recorders else ():
            _replaced[name] = vars(torch.Tensor).get(name)
            setattr(torch.Tensor, name, _telling(name, getattr(torch.Tensor, name)))
        _recorders.append(recorder)
    try:
        yield
    finally:
        _thread.recorder = outer
        with _lock:
            _recorders.remove(recorder)
            for name, own in _replaced.items() if not _recorders else ():
                delattr(torch.Tensor, name) if own is None else setattr(torch.Tensor, name, own)
