"""How much memory an ATen call will take. In a file, its arguments may ask for more than its types admit."""

import math
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from xdsl.ir import Attribute, Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.rows import Allocation
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.torch import internals
from nanpass.torch.arrays import TORCH_TYPES
from nanpass.torch.operators import leaves
from nanpass.torch.stored_calls import CALL, StoredCall, named, stored_call


def allocations(op: Operation) -> Sequence[Allocation]:
    return _allocations(stored_call(op_name(op), decoded(op, CALL)), tuple(op.operand_types))


@lru_cache(4096)
@internals.unobserved
def _allocations(call: StoredCall, operands: tuple[Attribute, ...]) -> list[Allocation]:
    """The call is made on the `meta` device, whose tensors have no memory."""

    def tensor(stored: dict[str, Any], name: str, device: Any) -> Any:
        if "like" in stored:
            shape, dtype = stored["shape"], named(stored["like"])
        else:
            type_ = operands[stored["operand"]]
            shape, dtype = shape_of(type_), TORCH_TYPES[dtype_of(type_)]
        if "number" in stored:
            return torch.ones((), dtype=dtype, device="cpu").item()
        if "strides" in stored:
            return torch.empty_strided(shape, stored["strides"], dtype=dtype, device=device)
        return torch.empty(shape, dtype=dtype, device=device)

    try:
        arguments = call.decoded(tensor, "meta")
    except RuntimeError as error:
        raise UnsupportedError(f"PyTorch refuses an argument: {str(error).partition(chr(10))[0]}") from None
    if "device" in call.operator.names:
        arguments = call.operator.bind((), arguments | {"device": torch.device("meta")})
    found = _sizes([*arguments.values()])
    args, kwargs = call.operator.unbind(arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            return [*found, *_sizes(call.operator.overload(*args, **kwargs))]
    except Exception:  # most often the size depends on the elements, and is at most the operands'
        if call.operator.composite is not None:
            raise UnsupportedError("the size of this operator's result cannot be told") from None
        return found


def _sizes(value: Any) -> list[Allocation]:
    tensors = filter(torch.is_tensor, leaves(list(value) if isinstance(value, tuple) else value))
    return [
        ([tensor.untyped_storage().nbytes() // tensor.itemsize], tensor.itemsize)
        if tensor.untyped_storage().nbytes() > tensor.nbytes
        else (tuple(tensor.shape), tensor.itemsize)
        for tensor in tensors
        if tensor.layout == torch.strided
    ]


def refuse_unexpected_size(
    call: StoredCall, arrays: Sequence[Array], shapes: Sequence[tuple[int, ...]]
) -> None:
    """For the operators whose operand's elements can ask for any size."""
    if call.operator.base == "bincount":
        size = max(int(arrays[0].max(initial=-1)) + 1, call.get("minlength"))
    elif call.operator.base == "repeat_interleave":
        size = sum(arrays[0].ravel().tolist())
    else:
        return
    if size != math.prod(shapes[0]):
        raise UnsupportedError(f"the operator now gives the shape [{size}], not what it gave in the real run")
