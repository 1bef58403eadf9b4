"""All that each of PyTorch's random operators can give."""

from collections.abc import Mapping
from typing import Any

import torch

from nanpass.interpreter.primitives import Draw
from nanpass.torch.operators import Operator
from nanpass.torch.record.memory import View

# Both are made from uniform numbers, none of which is below 2 ** -64 unless it is 0.
_MOST_DEVIATIONS, _MOST_MEANS = 10, 45


def support(operator: Operator, arguments: Mapping[str, Any], dtype: Any) -> list[Draw] | None:
    """Of each result. None if it is not known, as where a tensor gives a parameter."""
    if not operator.name.startswith("aten.") or dtype.is_complex:
        return None
    base = operator.base.removesuffix("_like")
    given = vars(operator.with_defaults(arguments))
    tensors = [name for name, value in given.items() if type(value) is View and name not in operator.unread]
    if base == "native_dropout":
        return [Draw(0, 1 if given["p"] == 1 else 1 / (1 - given["p"]), scales=True), Draw(0, 1)]
    if base == "bernoulli":
        return [Draw(0, 1, is_whole=True)]
    if base == "multinomial":
        return [Draw(0, given["self"].layout.shape[-1] - 1)]
    if tensors:
        return None
    match base:
        case "rand" | "uniform":
            low, high = given.get("from", 0), given.get("to", 1)
            is_open = (low, high) == (0, 1) and dtype.itemsize >= 4
            return [Draw(low, 1 - torch.finfo(dtype).eps / 2 if is_open else high)]
        case "randn" | "normal":
            mean, reach = given.get("mean", 0), _MOST_DEVIATIONS * given.get("std", 1)
            return [Draw(mean - reach, mean + reach)]
        case "exponential":
            return [Draw(0, _MOST_MEANS / given["lambd"])]
        case "randint":
            return [Draw(given.get("low", 0), given["high"] - 1)]
        case "randperm":
            return [Draw(0, given["n"] - 1)]
    return None
