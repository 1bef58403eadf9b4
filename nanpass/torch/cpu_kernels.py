"""Runs on the CPU a call that was made on an accelerator, whose operators and types the CPU may lack."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import widened
from nanpass.torch.attention import CUDA_ATTENTIONS, attention, attention_backward
from nanpass.torch.operators import Operator

_CPU_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def _convolution(given: Any) -> list[Any]:
    is_transposed = hasattr(given, "output_padding")
    options = (
        given.stride,
        given.padding,
        given.dilation,
        is_transposed,
        getattr(given, "output_padding", [0]),
    )
    return [torch.convolution(given.self, given.weight, None, *options, given.groups)]


# Each gives the first results. The others serve only the backward kernel, whose stand-in needs none.
_STAND_INS: dict[str, Callable[[Any], list[Any]]] = {
    **dict.fromkeys(CUDA_ATTENTIONS, lambda given: [attention(given)[0]]),
    **{f"{name}_backward": attention_backward for name in CUDA_ATTENTIONS},
    **dict.fromkeys(("cudnn_convolution", "cudnn_convolution_transpose"), _convolution),
    "log_sigmoid_forward": lambda given: [torch.nn.functional.logsigmoid(given.self)],
    "log_sigmoid_backward": lambda given: [given.grad_output * torch.sigmoid(-given.self)],
}
# Their other results differ in shape between devices only where the backward kernel does not read them.
_UNREAD_EXTRAS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


def runs_on_cpu(operator: Operator, arguments: Mapping[str, Any]) -> bool:
    """If not, a recording keeps the call's results. No other device can draw attention's dropout again."""
    return _has_form_for_cpu(operator) and not arguments.get("dropout_p")


@cache
def _has_form_for_cpu(operator: Operator) -> bool:
    has_other = operator.base in _STAND_INS or internals.decomposition(operator.overload) is not None
    return has_other or _has_kernel(operator)


def _has_kernel(operator: Operator) -> bool:
    return any(internals.has_kernel(operator.overload, key) for key in _CPU_KEYS)


def may_lack_extras(operator: Operator) -> bool:
    """Whether zeros may stand for a result that the CPU does not give in the accelerator's shape."""
    return operator.base in (*_STAND_INS, *_UNREAD_EXTRAS)


def call_on_cpu(operator: Operator, arguments: Mapping[str, Any]) -> Any:
    """The results may be of a wider type than the accelerator's."""
    if operator.base in _STAND_INS and not arguments.get("dropout_p"):
        return _STAND_INS[operator.base](operator.with_defaults(arguments))
    args, kwargs = operator.unbind(arguments)
    with suppress(RuntimeError):
        return operator.overload(*args, **kwargs)
    if (decomposition := internals.decomposition(operator.overload)) is not None:
        with suppress(RuntimeError, AssertionError):
            results = decomposition(*args, **kwargs)
            return tuple(results) if isinstance(results, tuple) else results  # it may be a named one
    if not operator.written(arguments):
        args = [widened(it) if torch.is_tensor(it) and it.is_floating_point() else it for it in args]
    return operator.overload(*args, **kwargs)
