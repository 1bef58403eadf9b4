"""Sees `tolist`, `numpy` and DLPack, which read a tensor without the dispatcher.

The methods are replaced while any thread records. A `TorchFunctionMode` would see them too, but it turns
off fast paths, and so changes values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.cleanup import Override
from nanpass.torch.record.recorder import active_recorder


def _telling(name: str, own: Callable[..., Any] | None) -> Callable[..., Any]:
    method = own or getattr(torch.Tensor, name)

    def replacement(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(tensor, *args, **kwargs)
        if (recorder := active_recorder()) is not None and not internals.dispatches_itself(type(tensor)):
            recorder.read_out(tensor, exposes=name != "tolist")
        return result

    return replacement


def _set_method(name: str, method: Callable[..., Any] | None) -> None:
    """None uncovers the base class's."""
    if method is None:
        delattr(torch.Tensor, name)
    else:
        setattr(torch.Tensor, name, method)


_METHODS = [
    Override(partial(vars(torch.Tensor).get, name), partial(_set_method, name), partial(_telling, name))
    for name in ("tolist", "numpy", "__dlpack__")
]


def see_readouts() -> None:
    """Until the end of the innermost function that `cleans_up`."""
    for method in _METHODS:
        method.hold()
