"""Ordering elements, and choosing between them."""

import numpy as np

from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import FLOATS, Array, bit_width, is_float
from nanpass.semantics.bits import as_signed, as_unsigned, native

RELATIONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


# From this size on, masking bits beats the branch that `np.where` takes for each element.
_BRANCHLESS_SIZE = 4096


def total_order_key(array: Array) -> Array:
    """Integers that are ordered as IEEE's totalOrder orders the floats: -NaN < -inf < -0 < +0 < inf < NaN."""
    if not is_float(array.dtype):
        return native(array)
    if array.dtype == FLOATS["f8E8M0FNU"]:
        return as_unsigned(array)
    bits, magnitude = as_signed(array), (1 << (bit_width(array.dtype) - 1)) - 1
    keys = np.where(bits < 0, bits ^ magnitude, bits)
    # The one NaN of an FNUZ type has the bits of -0.
    return np.where(np.isnan(array), ~magnitude, keys) if array.dtype.name.endswith("fnuz") else keys


def select(condition: Array, if_true: Array, if_false: Array) -> Array:
    """`np.where`, bit for bit on any dtype."""
    mask, first, second = compact(condition), compact(if_true), compact(if_false)
    if mask.size == 1:
        result = if_true if mask.item() else if_false
    elif max(mask.size, first.size, second.size) < _BRANCHLESS_SIZE or first.itemsize > 8:
        result = np.where(mask, first, second)
    else:
        bits = f"u{first.itemsize}"
        result = np.bitwise_xor(first.view(bits), second.view(bits))
        in_place = result.shape == np.broadcast_shapes(result.shape, mask.shape)
        result = np.multiply(result, mask, out=result if in_place else None)
        result = np.bitwise_xor(result, second.view(bits), out=result).view(first.dtype)
    return spread(result, condition, if_true, if_false)


def spread(result: Array, *operands: Array) -> Array:
    """The result at the shape that the operands broadcast to."""
    if all(operand.shape == result.shape for operand in operands):
        return result
    return np.broadcast_to(result, np.broadcast_shapes(*(operand.shape for operand in operands)))
