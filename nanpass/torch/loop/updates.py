"""Tells whether an optimizer's step can be left unrecorded: whether it is sure to give finite values.

With all magnitudes under 1e10 and the settings below, the largest number that any of these optimizers forms
is under 1e35, which f32 and bf16 hold.
"""

import math
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import optim

from nanpass.torch import internals
from nanpass.torch.record.scans import largest

_BOUNDED = (optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.Adagrad, optim.RMSprop)
_WIDE = (torch.float32, torch.bfloat16, torch.float64)
_LARGEST = 1e10
_SETTINGS = {
    "lr": (0, 1e3),
    "eps": (1e-15, 1e3),
    "weight_decay": (0, 1e2),
    "betas": (0, 0.99999),
    "momentum": (0, 1),
    "dampening": (0, 1),
    "alpha": (0, 1),
    "lr_decay": (0, 1e3),
    "centered": (0, 0),
    "differentiable": (0, 0),
}
_NEVER_NEGATIVE = ("step", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "sum")

# Each optimizer's state as its last unrecorded step left it. Unless it has changed, it needs no scan.
_left: WeakKeyDictionary[Any, list[tuple[int, int | None]]] = WeakKeyDictionary()


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def state_of(optimizer: Any) -> list[tuple[str, Any]]:
    tables = (table for table in optimizer.state.values() if isinstance(table, Mapping))
    return [(key, value) for table in tables for key, value in table.items() if torch.is_tensor(value)]


def takes_gradients_as_they_are(optimizer: Any) -> bool:
    """Another may clean them first, or skip its step."""
    is_stock = type(optimizer).__module__.startswith("torch.optim.") and type(optimizer) is not optim.LBFGS
    return is_stock and not internals.has_step_hooks(optimizer)


def cannot_fail(optimizer: Any, largest_gradient: float) -> bool:
    if type(optimizer) not in _BOUNDED or not takes_gradients_as_they_are(optimizer):
        return False
    updated = [parameter for parameter in parameters_of(optimizer) if parameter.grad is not None]
    scale = getattr(optimizer, "grad_scale", None)  # a fused step divides by it
    return (
        largest_gradient < _LARGEST
        and all(parameter.dtype in _WIDE for parameter in updated)
        and all(map(_has_usual_settings, optimizer.param_groups))
        and (scale is None or 1 <= float(scale) < math.inf)
        and largest(updated) < _LARGEST
        and (_left.get(optimizer) == _versions(optimizer) or _has_usual_state(optimizer))
    )


def note_unrecorded_step(optimizer: Any) -> None:
    _left[optimizer] = _versions(optimizer)


def _versions(optimizer: Any) -> list[tuple[int, int | None]]:
    return [(id(tensor), internals.version_of(tensor)) for _, tensor in state_of(optimizer)]


def _has_usual_settings(group: Mapping[str, Any]) -> bool:
    return all(
        least <= float(value) <= greatest
        for name, (least, greatest) in _SETTINGS.items()
        if name in group
        for value in (group[name] if name == "betas" else [group[name]])
    )


def _has_usual_state(optimizer: Any) -> bool:
    state = state_of(optimizer)
    squares = (part for key, it in state if key in _NEVER_NEGATIVE for part in internals.inner_tensors(it))
    if largest(tensor for _, tensor in state) >= _LARGEST or any(it.dtype not in _WIDE for _, it in state):
        return False
    return all(part.layout == torch.strided and (not part.numel() or part.amin() >= 0) for part in squares)


def gradients_of(optimizer: Any) -> list[Any]:
    return [parameter.grad for parameter in parameters_of(optimizer) if parameter.grad is not None]
