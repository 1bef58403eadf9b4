"""The casts to an integer that an operator makes by itself, as in `x.sum(dtype=torch.int32)`."""

from collections.abc import Mapping
from typing import Any

import torch

from nanpass.torch.arrays import INTEGER_TYPES
from nanpass.torch.operators import Operator


def with_operand_cast(operator: Operator, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """Arguments that give the same result, with the cast made first. None if the call casts no float."""
    assert operator.cast_operand is not None
    operand = given[operator.cast_operand]
    dtype = given.get("dtype") or given.get("out", given["self"]).dtype
    if dtype not in INTEGER_TYPES or not operand.is_floating_point() or operand.layout != torch.strided:
        return None
    if operator.base == "nansum":
        operand = operand.masked_fill(operand.isnan(), 0)
    return {**given, operator.cast_operand: operand.to(dtype)}


def before_result_cast(operator: Operator, given: Mapping[str, Any]) -> Any:
    """The floats that the call computes and then casts."""
    args, kwargs = operator.unbind({**given, "dtype": torch.float64})
    return operator.overload(*args, **kwargs)
