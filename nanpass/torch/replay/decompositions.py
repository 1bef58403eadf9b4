"""Ways to write a fused operator with simpler ones. Ours are for where PyTorch has none or a vague one."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from nanpass.torch import internals
from nanpass.torch.arrays import widened
from nanpass.torch.attention import CUDA_ATTENTIONS, attention
from nanpass.torch.operators import leaves
from nanpass.torch.stored_calls import StoredCall

# From the arguments by name to the op's results, with None for one that it does not compute.
Decomposition = Callable[[Mapping[str, Any]], list[Any]]


def decompositions(call: StoredCall, first: Callable[[Any], Any] | None = None) -> Iterator[Decomposition]:
    """`first` is one more of our own."""
    operator = call.operator
    if (own := first or _OWN.get(operator.base)) is not None:
        yield partial(_own, call, own)
    if (theirs := internals.decomposition(operator.overload)) is not None and not operator.outs:
        yield partial(_theirs, call, theirs)
    yield from plain_form(call)


def plain_form(call: StoredCall) -> Iterator[Decomposition]:
    operator = call.operator
    if operator.in_place or operator.is_foreach or operator.outs:
        yield partial(_plain_form, call)


def _theirs(call: StoredCall, decomposition: Callable[..., Any], arguments: Mapping[str, Any]) -> list[Any]:
    args, kwargs = call.operator.unbind(arguments)
    returned = decomposition(*args, **kwargs)
    return call.results(arguments, list(returned) if isinstance(returned, tuple) else returned)


def _plain_form(call: StoredCall, arguments: Mapping[str, Any]) -> list[Any]:
    """`lerp` for `lerp_`, `_foreach_lerp_` and `lerp(out=)`."""
    args, kwargs = call.operator.unbind(_inputs(call, arguments))
    return list(leaves(getattr(torch.ops.aten, call.operator.base)(*args, **kwargs)))


def _own(call: StoredCall, decomposition: Callable[..., Any], arguments: Mapping[str, Any]) -> list[Any]:
    results = decomposition(call.operator.with_defaults(_inputs(call, arguments)))
    return call.written(arguments) if results is None else list(leaves(results))


def _inputs(call: StoredCall, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A `_foreach` op has been cut down to lists of one."""
    inputs = {name: value for name, value in arguments.items() if name not in call.operator.outs}
    if call.operator.is_foreach:
        return {name: value[0] if isinstance(value, list) else value for name, value in inputs.items()}
    return inputs


def _times(tensor: Any, factor: Any) -> Any:
    return tensor if not torch.is_tensor(factor) and factor == 1 else tensor * factor


def _adding(product: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The product stays in its own type, so that an overflow is said to be the product's."""

    def decomposition(given: Any) -> Any:
        scaled = _times(product(given), given.alpha)
        return scaled if given.beta == 0 else scaled + _times(given.self, given.beta)

    return decomposition


def _adding_scaled(combine: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    def decomposition(given: Any) -> Any:
        factor = given.scalars if hasattr(given, "scalars") else given.value
        return widened(given.self) + _times(combine(widened(given.tensor1), widened(given.tensor2)), factor)

    return decomposition


def spread_of(given: Any, *, root: bool, with_mean: bool) -> Any:
    values = widened(given.self)
    mean = values.mean(given.dim, keepdim=True)
    squares = (values - mean).abs().square().sum(given.dim, keepdim=given.keepdim)
    count = values.numel() / max(mean.numel(), 1) - (1 if given.correction is None else given.correction)
    variance = squares / max(count, 0)
    spread = variance.sqrt() if root else variance
    return (spread, mean.reshape(spread.shape)) if with_mean else spread


def _test_and_unscale(given: Any) -> None:
    for gradient in given.self:
        given.found_inf.copy_(torch.where(gradient.isfinite().all(), given.found_inf, 1))
        gradient.mul_(given.inv_scale.reshape(()))


def _fused_adam(given: Any, *, decoupled: bool) -> None:
    if given.found_inf is not None and given.found_inf.item():
        return
    step = given.state_steps[0].item()
    stored = given.self[0], given.exp_avgs[0], given.exp_avg_sqs[0]
    if given.grad_scale is not None:
        given.grads[0].div_(given.grad_scale)
    (weight, mean, square), gradient = map(widened, stored), widened(given.grads[0])
    gradient = -gradient if given.maximize else gradient
    if given.weight_decay and decoupled:
        weight = weight * (1 - given.lr * given.weight_decay)
    elif given.weight_decay:
        gradient = gradient + weight * given.weight_decay
    mean = mean * given.beta1 + gradient * (1 - given.beta1)
    square = peak = square * given.beta2 + gradient * (1 - given.beta2) * gradient
    if given.amsgrad:
        peak = torch.maximum(widened(given.max_exp_avg_sqs[0]), square)
        given.max_exp_avg_sqs[0].copy_(peak)
    divisor = peak.sqrt() / math.sqrt(1 - given.beta2**step) + given.eps
    weight = weight - mean * (given.lr / (1 - given.beta1**step)) / divisor
    for target, value in zip(stored, (weight, mean, square)):
        target.copy_(value)


def _norm(given: Any) -> Any:
    order = getattr(given, "ord", getattr(given, "p", None))
    options = {name: getattr(given, name) for name in ("dim", "keepdim") if hasattr(given, name)}
    return torch.linalg.vector_norm(widened(given.self), 2 if order is None else order, **options)


_OWN: dict[str, Callable[[Any], Any]] = {
    "addmm": _adding(lambda given: given.mat1 @ given.mat2),
    "addmv": _adding(lambda given: given.mat @ given.vec),
    "baddbmm": _adding(lambda given: given.batch1 @ given.batch2),
    "addbmm": _adding(lambda given: (given.batch1 @ given.batch2).sum(0)),
    "addcmul": _adding_scaled(torch.mul),
    "addcdiv": _adding_scaled(torch.div),
    "var": partial(spread_of, root=False, with_mean=False),
    "std": partial(spread_of, root=True, with_mean=False),
    "var_mean": partial(spread_of, root=False, with_mean=True),
    "std_mean": partial(spread_of, root=True, with_mean=True),
    "norm": _norm,
    **dict.fromkeys(("_scaled_dot_product_flash_attention_for_cpu", *CUDA_ATTENTIONS), attention),
    "_amp_foreach_non_finite_check_and_unscale": _test_and_unscale,
    "_fused_adam": partial(_fused_adam, decoupled=False),
    "_fused_adamw": partial(_fused_adam, decoupled=True),
}
