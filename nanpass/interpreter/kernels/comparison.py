"""Comparing, testing and selecting, element by element."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels.bits import as_signed, as_unsigned, native
from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.rows import Row, elementwise, primitive, rounded
from nanpass.interpreter.values import compact
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, FLOATS, Array, bit_width, is_float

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


def comparison(
    op: Operation, relation: str, key: Callable[[Array], Array] = native, *, negated: bool = False
) -> Primitive:
    """Compares the keys of `op`'s two operands. Only "ne" is true of a NaN, before any negation."""
    ufunc = RELATIONS[relation]

    def kernel(lhs: Array, rhs: Array) -> Array:
        result = ufunc(widen(key(compact(lhs))), widen(key(compact(rhs))))
        return _spread(np.asarray(~result if negated else result), lhs, rhs)

    # A float is compared with itself only to find a NaN.
    is_test = op.operands[0] is op.operands[1] and dtype_of(op.operands[0].type).kind not in "biu"
    return Primitive(Role.TEST if is_test else Role.COMPARE, kernel, equality=relation in ("eq", "ne"))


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
    return _spread(result, condition, if_true, if_false)


def _spread(result: Array, *operands: Array) -> Array:
    """The result at the shape that the operands broadcast to."""
    if all(operand.shape == result.shape for operand in operands):
        return result
    return np.broadcast_to(result, np.broadcast_shapes(*(operand.shape for operand in operands)))


def float_test(function: Callable[..., Any]) -> Primitive:
    return Primitive(Role.TEST, rounded(function, BOOL))


def _is_normal(op: Operation) -> Primitive:
    smallest = float(ml_dtypes.finfo(dtype_of(op.operands[0].type)).smallest_normal)
    return float_test(lambda x: np.isfinite(x) & (np.abs(x) >= smallest))


SELECT = primitive(Role.SELECT, lambda op: select, lanewise=True)
IS_FINITE = elementwise(Role.TEST, np.isfinite)
IS_NAN = elementwise(Role.TEST, np.isnan)
IS_INF = elementwise(Role.TEST, np.isinf)
IS_POSITIVE_INF = elementwise(Role.TEST, np.isposinf)
IS_NEGATIVE_INF = elementwise(Role.TEST, np.isneginf)
IS_NORMAL = Row(Role.TEST, _is_normal, lanewise=True)
