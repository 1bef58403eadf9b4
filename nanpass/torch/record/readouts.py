"""Sees `tolist`, `numpy` and DLPack, which read a tensor without the dispatcher.

The methods are replaced while any thread records. A `TorchFunctionMode` would see them too, but it turns
off fast paths, and so changes values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.cleanup import wrapping
from nanpass.torch.record.recorder import active_recorder


def _telling(exposes: bool, method: Callable[..., Any]) -> Callable[..., Any]:
    @internals.never_compiled
    def replacement(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(tensor, *args, **kwargs)
        if (recorder := active_recorder()) is not None and not internals.dispatches_itself(type(tensor)):
            recorder.read_out(tensor, exposes=exposes)
        return result

    return replacement


READOUTS = [
    wrapping(torch.Tensor, name, partial(_telling, name != "tolist"))
    for name in ("tolist", "numpy", "__dlpack__")
]
# With no call around it, what a script prints is all that it gives.
PRINTING = wrapping(torch.Tensor, "__repr__", partial(_telling, False))
