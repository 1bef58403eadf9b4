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
from nanpass.torch.loop.sizes import Largest
from nanpass.torch.record.objects import parameters_of
from nanpass.torch.record.scans import Summaries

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

# How often each of an optimizer's tensors has been written, by its id.
Versions = dict[int, int]
# From before and after an optimizer's last unrecorded step.
_versions: WeakKeyDictionary[Any, tuple[Versions, Versions]] = WeakKeyDictionary()


def state_of(optimizer: Any) -> list[tuple[str, Any]]:
    tables = (table for table in optimizer.state.values() if isinstance(table, Mapping))
    return [(key, value) for table in tables for key, value in table.items() if torch.is_tensor(value)]


def takes_gradients_as_they_are(optimizer: Any) -> bool:
    """Another may clean them first, or skip its step."""
    is_stock = type(optimizer).__module__.startswith("torch.optim.") and type(optimizer) is not optim.LBFGS
    return is_stock and not internals.has_step_hooks(optimizer)


def cannot_fail(optimizer: Any, largest: Largest) -> bool:
    if type(optimizer) not in _BOUNDED or not takes_gradients_as_they_are(optimizer):
        return False
    updated = [parameter for parameter in parameters_of(optimizer) if parameter.grad is not None]
    scale = getattr(optimizer, "grad_scale", None)  # a fused step divides by it
    return (
        max(largest) < _LARGEST
        and all(parameter.dtype in _WIDE for parameter in updated)
        and all(map(_has_usual_settings, optimizer.param_groups))
        and (scale is None or 1 <= float(scale) < math.inf)
        and (_has_own_state(optimizer) or _has_usual_state(optimizer))
    )


def versions_of(optimizer: Any) -> Versions:
    tensors = (it for _, it in state_of(optimizer))
    return {
        id(it): internals.version_of(it) or 0
        for it in (*filter(optimizer.state.get, parameters_of(optimizer)), *tensors)
    }


def note_unrecorded_step(optimizer: Any, before: Versions) -> None:
    _versions[optimizer] = before, versions_of(optimizer)


def _has_own_state(optimizer: Any) -> bool:
    """Whether only the optimizer's steps have written it since. Then finite parameters vouch for it."""
    (before, after), now = _versions.get(optimizer, ({}, {})), versions_of(optimizer)
    if now == after or not now.keys() == after.keys() == before.keys():
        return now == after
    # Where only some steps are checked, each of the others has left the same, uneven, pattern of writes.
    writes = {(after[key] - before[key], now[key] - after[key]) for key in now}
    return len(writes) > 1 and min(writes)[0] > 0 and len({since / each for each, since in writes}) == 1


def _has_usual_settings(group: Mapping[str, Any]) -> bool:
    return all(
        least <= float(value) <= greatest
        for name, (least, greatest) in _SETTINGS.items()
        if name in group
        for value in (group[name] if name == "betas" else [group[name]])
    )


def _has_usual_state(optimizer: Any) -> bool:
    summaries = Summaries()
    for key, tensor in state_of(optimizer):
        for part in internals.inner_tensors(tensor):
            if part.dtype not in _WIDE or part.layout != torch.strided:
                return False
            if part.numel():
                least, greatest = part.aminmax()
                summaries.add(least.sqrt() if key in _NEVER_NEGATIVE else least, greatest)
    return summaries.largest() < _LARGEST


def gradients_of(optimizer: Any) -> list[Any]:
    return [parameter.grad for parameter in parameters_of(optimizer) if parameter.grad is not None]
