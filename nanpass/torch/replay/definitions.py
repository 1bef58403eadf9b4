"""How a proof takes a fused operator apart, where a trace's way is missing or hides what bounds it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from nanpass.scalars.elements import Array, DType, is_float
from nanpass.torch.arrays import widened
from nanpass.torch.attention import CUDA_ATTENTIONS, attention_backward
from nanpass.torch.replay.decompositions import Decomposition, decompositions, plain_form, spread_of
from nanpass.torch.stored_calls import StoredCall

# The operators whose usual decomposition fails wherever their kernel does. Not all do: the kernel of
# `soft_margin_loss_backward` divides inf by inf. tests/proofs/test_pytorch_operators.py tries them.
_FAITHFUL = """
    add addcdiv addcmul addmm addmv addr baddbmm batch_norm_backward _batch_norm_with_update
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits celu col2im
    count_nonzero deg2rad dist elu elu_backward _euclidean_dist frac _fused_rms_norm
    _fused_rms_norm_backward gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh_backward heaviside huber_loss huber_loss_backward leaky_relu
    leaky_relu_backward lerp linalg_cross linalg_vector_norm log_sigmoid_backward log_sigmoid_forward
    _log_softmax _log_softmax_backward_data logit logit_backward mish mish_backward mse_loss
    mse_loss_backward nan_to_num nansum native_batch_norm native_batch_norm_backward
    _native_batch_norm_legit _native_batch_norm_legit_no_training native_dropout_backward
    native_group_norm_backward native_layer_norm native_layer_norm_backward nll_loss2d_backward
    nll_loss2d_forward nll_loss_backward nll_loss_forward norm _prelu_kernel _prelu_kernel_backward rad2deg
    renorm round rsub _safe_softmax sgn sigmoid_backward silu_backward sinc smooth_l1_loss
    smooth_l1_loss_backward _softmax _softmax_backward_data softplus softplus_backward softshrink
    special_entr special_xlog1py sub tanh_backward threshold threshold_backward trace unfold_backward
    _unsafe_masked_index _unsafe_masked_index_put_accumulate upsample_bicubic2d _weight_norm_interface xlogy
"""
# The kernels that keep 16-bit floats in f32 from their first step to their last. On a CPU many do not:
# `log_softmax` of 70,000 equal values is -inf in f16, since it rounds their sum.
_WIDE = """
    addcdiv addcmul addmm addmv baddbmm gelu gelu_backward silu silu_backward lerp linalg_vector_norm norm
    var std var_mean std_mean _softmax _safe_softmax _softmax_backward_data native_layer_norm
    native_layer_norm_backward native_group_norm _fused_rms_norm _fused_rms_norm_backward softplus
    softplus_backward
"""


def definitions(call: StoredCall) -> Iterator[Decomposition]:
    base = call.operator.base
    if base in _DEFINITIONS or base in (*_FAITHFUL.split(), *_ATTENTIONS):
        return decompositions(call, _DEFINITIONS.get(base))
    return plain_form(call)


def narrowest(call: StoredCall, results: Sequence[Array]) -> DType | None:
    """The type to which the kernel may round its steps. One of mixed precision has a result in f32."""
    floats = [it.dtype for it in results if is_float(it.dtype)]
    is_wide = (
        call.operator.base.removesuffix("_backward") in _ATTENTIONS or call.operator.base in _WIDE.split()
    )
    return None if is_wide or not floats or any(it.itemsize > 2 for it in floats) else floats[0]


def _clamped(value: Any, low: Any, high: Any) -> Any:
    value = value if low is None else value.clamp_min(low)
    return value if high is None else value.clamp_max(high)


def _logsumexp(given: Any) -> Any:
    values = given.self if given.self.is_floating_point() else widened(given.self)
    peak = values.amax(given.dim, keepdim=True)
    peak = peak.masked_fill(peak.isinf(), 0)
    result = (values - peak).exp().sum(given.dim, keepdim=True).log() + peak
    return result if given.keepdim else result.squeeze(given.dim)


def _spread(given: Any, *, root: bool, with_mean: bool) -> Any:
    """Welford's method gives a NaN where the squares overflow."""
    variance, mean = spread_of(given, root=False, with_mean=True)
    variance = variance + (variance * 0)
    spread = variance.sqrt() if root else variance
    if root:  # it is taken in f64, so it may be nearer to 0 than the root of any f32
        spread = spread + spread * 0
    return (spread, mean) if with_mean else spread


def _gelu(given: Any) -> Any:
    """The kernel halves last. A range alone would not show how little below 0 it goes."""
    x = widened(given.self)
    step = (
        (x / math.sqrt(2)).erf()
        if given.approximate == "none"
        else (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()
    )
    return (x * (1 + step) / 2).clamp_min(-0.18)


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


def _max_pool(given: Any, *, rank: int) -> Any:
    """The positions that it gives are only within the image."""
    values = given.self
    options = (given.kernel_size, given.stride or given.kernel_size, given.padding, given.dilation)
    for axis, size, stride, padding, dilation in zip(range(-rank, 0), *(it * rank for it in options)):
        span, length = dilation * (size - 1) + 1, values.shape[axis]
        count = (length + 2 * padding - span + (stride - 1) * given.ceil_mode) // stride + 1
        count -= (count - 1) * stride >= length + padding
        padded = functional.pad(values.movedim(axis, -1), (padding, padding + stride), value=-math.inf)
        values = padded.unfold(-1, span, stride)[..., :count, ::dilation].amax(-1).movedim(-1, axis)
    anywhere = given.self.flatten(-rank).argmax(-1)
    return values, anywhere[(..., *[None] * rank)].expand(values.shape).clone()


def _division(given: Any) -> Any:
    mode = getattr(given, "rounding_mode", "floor")
    if mode is None:
        return torch.div(given.self, given.other)
    quotient = torch.as_tensor(given.self).double() / given.other
    if mode == "trunc" and torch.result_type(given.self, given.other).is_floating_point:
        return (given.self / given.other).trunc()
    return quotient.trunc() if mode == "trunc" else quotient.floor()


def _multi_head_attention(given: Any, x: Any, parts: Sequence[Any], out: Sequence[Any], heads: int) -> Any:
    """Unlike the other kernels, this one gives NaN for a row that is wholly masked."""
    query, key, value = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip(x, *(it.chunk(3) for it in parts))
    )
    scores = query / math.sqrt(query.shape[-1]) @ key.mT
    if (mask := given.mask) is not None:
        is_padding = given.mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    return functional.linear((weights @ value).transpose(1, 2).flatten(2), *out), weights


def _attention_layer(given: Any) -> Any:
    inputs, parts = (given.query, given.key, given.value), (given.qkv_weight, given.qkv_bias)
    result, weights = _multi_head_attention(
        given, inputs, parts, (given.proj_weight, given.proj_bias), given.num_head
    )
    return result, weights.mean(1) if given.average_attn_weights else weights


def _encoder_layer(given: Any) -> Any:
    def attend(x: Any) -> Any:
        parts, out = (given.qkv_weight, given.qkv_bias), (given.proj_weight, given.proj_bias)
        return _multi_head_attention(given, [x] * 3, parts, out, given.num_heads)[0]

    def feed(x: Any) -> Any:
        hidden = functional.linear(x, given.ffn_weight_1, given.ffn_bias_1)
        hidden = functional.gelu(hidden) if given.use_gelu else hidden.relu()
        return functional.linear(hidden, given.ffn_weight_2, given.ffn_bias_2)

    x = given.src
    for block, *affine in (
        (attend, given.norm_weight_1, given.norm_bias_1),
        (feed, given.norm_weight_2, given.norm_bias_2),
    ):
        if given.norm_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], *affine, given.eps))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], *affine, given.eps)
    return x


_ATTENTIONS = ("_scaled_dot_product_flash_attention_for_cpu", *CUDA_ATTENTIONS)

_DEFINITIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda given: given.self.clamp_min(0),
    "clamp": lambda given: _clamped(given.self, given.min, given.max),
    "hardtanh": lambda given: _clamped(given.self, given.min_val, given.max_val),
    "logsumexp": _logsumexp,
    "aminmax": lambda given: [it(given.self, given.dim, given.keepdim) for it in (torch.amin, torch.amax)],
    "gelu": _gelu,
    "silu": lambda given: (widened(given.self) * widened(given.self).sigmoid()).clamp_min(-0.28),
    **{
        name + "_mean" * with_mean: partial(_spread, root=name == "std", with_mean=with_mean)
        for name in ("var", "std")
        for with_mean in (False, True)
    },
    "div": _division,
    "floor_divide": _division,
    "max_pool2d_with_indices": partial(_max_pool, rank=2),
    "max_pool3d_with_indices": partial(_max_pool, rank=3),
    "_cdist_forward": lambda given: torch.linalg.vector_norm(
        given.x1[..., None, :] - given.x2[..., None, :, :], given.p, -1
    ),
    "_native_multi_head_attention": _attention_layer,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "native_group_norm": _group_norm,
    **{f"{name}_backward": attention_backward for name in _ATTENTIONS},
}
