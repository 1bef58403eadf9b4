"""Fused attention and its derivative in simple operators, from the arguments of any of PyTorch's kernels."""

import math
from typing import Any

import torch

from nanpass.torch.arrays import widened

CUDA_ATTENTIONS = [f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")]


def attention(given: Any) -> tuple[Any, Any]:
    """The result, and the logsumexp of each row of scores."""
    query, key, value = _inputs(given)
    weights, logsumexp = _weights(given, query, key)
    return weights @ value, logsumexp


def attention_backward(given: Any) -> list[Any]:
    """The gradients of the query, the key, the value and the bias."""
    query, key, value = _inputs(given)
    weights, _ = _weights(given, query, key)
    gradient = widened(given.grad_out if hasattr(given, "grad_out") else given.grad_out_)
    by_weight = gradient @ value.mT
    by_score = weights * (by_weight - (gradient * widened(given.out)).sum(-1, keepdim=True))
    by_product = by_score * _scale(given)
    shared = (by_product.mT @ query, weights.mT @ gradient)
    groups = (given.key.shape[-3], -1)
    return [by_product @ key, *(each.unflatten(-3, groups).sum(-3) for each in shared), by_score]


def _inputs(given: Any) -> tuple[Any, Any, Any]:
    query, key, value = map(widened, (given.query, given.key, given.value))
    if (group := query.shape[-3] // key.shape[-3]) > 1:
        key, value = key.repeat_interleave(group, -3), value.repeat_interleave(group, -3)
    return query, key, value


def _scale(given: Any) -> float:
    return 1 / math.sqrt(given.query.shape[-1]) if given.scale is None else float(given.scale)


def _weights(given: Any, query: Any, key: Any) -> tuple[Any, Any]:
    scores = query @ key.mT * _scale(given)
    if given.is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    if (mask := getattr(given, "attn_mask", getattr(given, "attn_bias", None))) is not None:
        scores = scores + mask
    # These kernels give zeros for a row that is wholly masked.
    is_empty = scores.isneginf().all(-1, keepdim=True)
    scores = scores.masked_fill(is_empty, 0)
    logsumexp = scores.logsumexp(-1).masked_fill(is_empty[..., 0], 0)
    return scores.softmax(-1).masked_fill(is_empty, 0), logsumexp
