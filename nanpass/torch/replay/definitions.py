"""How a proof takes a fused operator apart, where a trace's way is missing or hides what bounds it."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from nanpass.torch.arrays import widened
from nanpass.torch.attention import CUDA_ATTENTIONS, attention_backward
from nanpass.torch.replay.decompositions import Decomposition, decompositions
from nanpass.torch.stored_calls import StoredCall


def definitions(call: StoredCall) -> Iterator[Decomposition]:
    return decompositions(call, _DEFINITIONS.get(call.operator.base))


def _clamped(value: Any, low: Any, high: Any) -> Any:
    value = value if low is None else value.clamp_min(low)
    return value if high is None else value.clamp_max(high)


def _logsumexp(given: Any) -> Any:
    values = widened(given.self)
    peak = values.amax(given.dim, keepdim=True)
    peak = peak.masked_fill(peak.isinf(), 0)
    result = (values - peak).exp().sum(given.dim, keepdim=True).log() + peak
    return result if given.keepdim else result.squeeze(given.dim)


def _group_norm(given: Any) -> Any:
    groups = widened(given.input).reshape(given.N, given.group, -1)
    if given.input.is_contiguous():
        variance, mean = torch.var_mean(groups, -1, correction=0, keepdim=True)
    else:  # the kernel for channels that come last goes by moments
        mean = groups.mean(-1, keepdim=True)
        variance = (groups.square().mean(-1, keepdim=True) - mean.square()).clamp_min(0)
    scale = (variance + given.eps).rsqrt()
    result = ((groups - mean) * scale).reshape(given.N, given.C, -1)
    result = result if given.weight is None else result * given.weight[:, None]
    result = result if given.bias is None else result + given.bias[:, None]
    return result.reshape(given.input.shape), mean[..., 0], scale[..., 0]


_ATTENTIONS = ("_scaled_dot_product_flash_attention_for_cpu", *CUDA_ATTENTIONS)

_DEFINITIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda given: given.self.clamp_min(0),
    "clamp": lambda given: _clamped(given.self, given.min, given.max),
    "hardtanh": lambda given: _clamped(given.self, given.min_val, given.max_val),
    "logsumexp": _logsumexp,
    "native_group_norm": _group_norm,
    **{f"{name}_backward": attention_backward for name in _ATTENTIONS},
}
