"""Tensors as NumPy arrays and back, sharing memory and keeping strides where they can."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from nanpass.scalars.elements import Array, DType

_IN_NUMPY = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
)
_IN_ML_DTYPES = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"

_NARROW = {getattr(torch, name): np.dtype(getattr(ml_dtypes, name)) for name in _IN_ML_DTYPES.split()}
NUMPY_TYPES: dict[Any, DType] = {getattr(torch, name): np.dtype(name) for name in _IN_NUMPY.split()} | _NARROW
INTEGER_TYPES = frozenset(theirs for theirs, ours in NUMPY_TYPES.items() if ours.kind in "iu")
TORCH_TYPES: dict[DType, Any] = {ours: theirs for theirs, ours in NUMPY_TYPES.items()}

_ALIGNMENT = 16  # elements

_as_numpy = torch.Tensor.numpy  # a recording replaces the method for a while


def copy_of(tensor: Any) -> Array:
    """For a tensor of the user's."""
    return to_array(tensor.to("cpu", copy=True, memory_format=torch.contiguous_format))


def to_array(tensor: Any) -> Array:
    """PyTorch will never again resize a storage that NumPy has seen, so the tensor must be nanpass's own."""
    narrow = _NARROW.get(tensor.dtype)
    if narrow is None:
        return _as_numpy(tensor, force=True)  # type: ignore[no-any-return]
    bits = tensor.resolve_neg().view(torch.int16 if narrow.itemsize == 2 else torch.int8)
    return _as_numpy(bits, force=True).view(narrow)  # type: ignore[no-any-return]


def to_tensor(array: Array) -> Any:
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = np.array(array)
    dtype = TORCH_TYPES[array.dtype]
    if dtype in _NARROW:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
    return torch.from_numpy(array)


def widened(tensor: Any) -> Any:
    """PyTorch's kernels compute 16-bit floats in f32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def placed(tensor: Any, strides: Sequence[int], device: Any) -> Any:
    """A copy with these strides. `to` drops padding, which some kernels demand of their rows."""
    strides = list(strides)
    for axis, size in enumerate(tensor.shape):
        if size > 1 and not strides[axis] and tensor.stride(axis):  # a probe has made its elements differ
            span = 1 + sum((extent - 1) * stride for extent, stride in zip(tensor.shape, strides))
            strides[axis] = -(-span // _ALIGNMENT) * _ALIGNMENT
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=device)
    copy_elements(copy, tensor)
    return copy


def copy_elements(target: Any, source: Any) -> None:
    """`copy_`, but the target may be expanded."""
    distinct = tuple(slice(None) if stride else slice(1) for stride in target.stride())
    target[distinct].copy_(source[distinct])
