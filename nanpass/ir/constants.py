"""Constant attributes as arrays and back, bit for bit."""

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.errors import UnsupportedError
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import BOOL, Array


def to_array(attr: Attribute) -> Array:
    """A dense, dense_resource, float or integer attribute as a read-only array. A splat is a broadcast view."""
    match attr:
        case builtin.DenseIntOrFPElementsAttr():
            dtype, shape = dtype_of(attr.type), shape_of(attr.type)
            flat = np.frombuffer(attr.data.data, np.uint8 if dtype == BOOL else dtype).astype(
                dtype, copy=False
            )
            return np.broadcast_to(flat.reshape(() if flat.size == 1 else shape), shape)
        case builtin.FloatAttr():
            return np.asarray(attr.value.data).astype(dtype_of(attr.type))
        case builtin.IntegerAttr():
            return np.asarray(attr.value.data).astype(dtype_of(attr.type))
    raise UnsupportedError(f"cannot read the constant {attr.name}")


def from_array(array: Array, type_: Attribute) -> Attribute:
    """The attribute of a scalar, tensor or vector type that holds `array`. A 0-d array gives a splat."""
    array = np.asarray(array, dtype_of(type_))
    if isinstance(type_, builtin.TensorType | builtin.VectorType):
        data = np.broadcast_to(array, shape_of(type_)).tobytes()
        return builtin.DenseIntOrFPElementsAttr(type_, builtin.BytesAttr(data))
    if isinstance(type_, builtin.IntegerType | builtin.IndexType):
        return builtin.IntegerAttr(int(array), type_)
    assert isinstance(type_, builtin.AnyFloat)
    return builtin.FloatAttr(float(array), type_)
