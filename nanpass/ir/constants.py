"""Constant attributes as arrays and back, bit for bit."""

import math

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from nanpass.errors import LimitError, UnsupportedError
from nanpass.ir.exact import Dense, ExactFloat, Resource
from nanpass.ir.types import dtype_of, is_quantised, shape_of
from nanpass.scalars.elements import Array, DType, bit_width, is_float


def to_array(attr: Attribute) -> Array:
    """A dense, dense_resource, float or integer attribute as a read-only array; a splat is a view."""
    match attr:
        case ExactFloat():
            return attr.element
        case Dense():
            return _shaped(attr.stored(), attr.type)
        case Resource():
            return _shaped(from_bytes(attr.stored().view(np.uint8), dtype_of(attr.type)), attr.type)
        case builtin.DenseIntOrFPElementsAttr():
            return _shaped(from_bytes(attr.data.data, dtype_of(attr.type)), attr.type)
        case builtin.DenseResourceAttr():
            return _shaped(from_bytes(_stock_blob(attr), dtype_of(attr.type)), attr.type)
        case builtin.FloatAttr():
            with np.errstate(all="ignore"):
                return _shaped(np.array([attr.value.data]).astype(dtype_of(attr.type)), attr.type)
        case builtin.IntegerAttr():
            dtype = dtype_of(attr.type)
            data = (attr.value.data % 256**dtype.itemsize).to_bytes(dtype.itemsize, "little")
            return _shaped(from_bytes(data, dtype), attr.type)
    text = str(attr)
    raise UnsupportedError(f"cannot read the constant {text if len(text) < 80 else text[:77] + '...'}")


def from_array(array: Array, type_: Attribute) -> Attribute:
    """The attribute of a scalar, tensor or vector type that holds `array`. A 0-d array gives a splat."""
    if is_quantised(type_):
        raise UnsupportedError(f"no constant can be written in the quantised type {type_}")
    array = np.asarray(array, dtype_of(type_))
    if isinstance(type_, builtin.ShapedType):
        whole = np.broadcast_to(array, shape_of(type_)) if array.ndim else array
        return Dense.of(type_, (whole if any(whole.strides) else whole.flat[:1]).tobytes())
    if isinstance(type_, builtin.IntegerType | builtin.IndexType):
        return builtin.IntegerAttr(int(array), type_)
    if not is_float(array.dtype):
        raise UnsupportedError(f"no builtin attribute holds one {type_}")
    return ExactFloat.of(array.reshape(()), type_)


def from_bytes(data: bytes | Array, dtype: DType) -> Array:
    """Little-endian elements, a sub-byte one in the low bits of its own byte."""
    if dtype.itemsize > 1:
        return np.frombuffer(data, dtype)
    width = bit_width(dtype)
    flat = np.frombuffer(data, np.uint8)
    return (flat if width == 8 else flat & np.uint8(2**width - 1)).view(dtype)


def _shaped(flat: Array, type_: Attribute) -> Array:
    shape = shape_of(type_)
    if flat.size not in (1, math.prod(shape)):
        raise UnsupportedError(f"a constant of type {type_} holds {flat.size} elements")
    try:
        return np.broadcast_to(flat.reshape(() if flat.size == 1 else shape), shape)
    except ValueError:
        raise LimitError(f"a constant of type {type_} is too large for NumPy") from None


def _stock_blob(attr: builtin.DenseResourceAttr) -> bytes:
    """xDSL's own parser leaves the hex text, alignment first, in its builtin dialect."""
    from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface

    storage = builtin.Builtin.get_interface(OpAsmDialectInterface)
    text = storage.lookup(attr.resource_handle.data) if storage else None
    if not text:
        raise UnsupportedError(
            f"the weights `dense_resource<{attr.resource_handle.data}>` are not in the file"
        )
    return bytes.fromhex(text[10:])
