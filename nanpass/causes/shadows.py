"""A node's shadow: its array as it would be without rounding, flushing or wrapping.

A shadow is computed from the operands' shadows in f64, and that of an f64 in NumPy's long double. The kernels
are the interpreter's own. It takes the branches, indices and random numbers of the actual run, and the
computed value of whatever has no wider form, such as an op on bits.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nanpass.causes.nodes import TapeNode
from nanpass.errors import NanpassError
from nanpass.interpreter.body import MALFORMED
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.origins.backward import reduced_axes
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, bit_width, can_be_bad, is_float, is_integer
from nanpass.semantics.bits import native
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role

_F64 = FLOATS["f64"]
_HAS_LONG_DOUBLE = np.finfo(np.longdouble).eps < np.finfo(_F64).eps
# There is no BLAS for long doubles.
_MOST_LONG_PRODUCTS = 1 << 16


def shadow_type(dtype: DType) -> DType:
    return BOOL if dtype == BOOL else np.dtype(np.longdouble) if dtype == _F64 else _F64


def as_type(array: Array, dtype: DType) -> Array:
    """A broadcast stays a view."""
    if array.dtype == dtype:
        return array
    converted = widen(native(compact(array))).astype(dtype)
    return converted if converted.shape == array.shape else np.broadcast_to(converted, array.shape)


def has_shadow(node: TapeNode) -> bool:
    primitive, role, operands = node.primitive, node.role, node.operands
    if primitive is None or not operands or node.is_complex:
        return False
    if node.only_moves or role.only_decides:
        return any(each.has_shadow for at, each in enumerate(operands) if at not in node.indices)
    if node.dtype == BOOL:
        return role.only_chooses and is_float(operands[0].dtype) and any(x.has_shadow for x in operands)
    if role is Role.CAST:
        return len(operands) == 1
    if primitive.is_foreign:
        return is_float(node.dtype)
    if role is Role.OPAQUE:
        # A callback and a random generator have no reach, and must not run again.
        return is_float(node.dtype) and primitive.reach is not None
    if role is Role.CONTRACT:
        return primitive.labels is not None
    function = primitive.function
    if function is None or (role is Role.REDUCE and function.ufunc is None):
        return False
    return is_float(node.dtype) or (function.wraps and not any(is_float(x.dtype) for x in operands))


def hides_errors(node: TapeNode) -> bool:
    """Whether the node may round in a way that its shadow does not show."""
    if not node.operands or not can_be_bad(node.dtype) or node.role.keeps_value:
        return False
    is_only_f64 = not _HAS_LONG_DOUBLE or node.is_foreign or node.role is Role.CONTRACT
    return not node.has_shadow or node.role is Role.OPAQUE or (node.dtype == _F64 and is_only_f64)


def needs(node: TapeNode) -> list[tuple[TapeNode, bool]]:
    """What `compute_shadow` takes: nodes, each with whether it is the shadow that is wanted."""
    takes_only_floats = node.is_foreign or node.role is Role.OPAQUE
    wanted = [
        (each, each.has_shadow and at not in node.indices and (is_float(each.dtype) or not takes_only_floats))
        for at, each in enumerate(node.operands)
    ]
    if node.role is Role.CAST and not node.only_moves and is_integer(node.operands[0].dtype):
        wanted += [(node.operands[0], False), (node, False)]
    return wanted


def compute_shadow(node: TapeNode, arrays: Sequence[Array]) -> Array | None:
    """None if a kernel refuses the wider type."""
    operands = arrays[: len(node.operands)]
    if len(arrays) > len(operands):
        operands = [_as_read(*arrays)]
    result = exactly(node, operands)
    return result if result is None or result.shape == node.shape else np.broadcast_to(result, node.shape)


def exactly(node: TapeNode, operands: Sequence[Array]) -> Array | None:
    """The node's primitive without rounding. One that works element by element takes any shapes."""
    wide = shadow_type(node.dtype)
    for dtype in dict.fromkeys((_F64 if wide == BOOL else wide, _F64)):
        try:
            return as_type(np.asarray(_apply(node, operands, dtype)), wide)
        except (NanpassError, *MALFORMED):
            continue
    return None


def _apply(node: TapeNode, given: Sequence[Array], dtype: DType) -> Array:
    primitive, role = node.primitive, node.role
    assert primitive is not None
    if primitive.is_foreign or role is Role.OPAQUE:
        pairs = zip(node.operands, given)
        arrays = [as_type(x, _F64 if is_float(each.dtype) else each.dtype) for each, x in pairs]
        results = (primitive.in_f64 or primitive.kernel)(*arrays)
        return np.asarray(results[node.result] if isinstance(results, Sequence) else results)
    if role is Role.CONTRACT and max(x.size for x in given) > _MOST_LONG_PRODUCTS:
        dtype = _F64
    stays_bool = node.dtype == BOOL or role is Role.SELECT
    arrays = [
        x if at in node.indices or (stays_bool and x.dtype == BOOL) else as_type(x, dtype)
        for at, x in enumerate(given)
    ]
    if role is Role.CAST:
        truncates = is_float(node.operands[0].dtype) and is_integer(node.dtype)
        return np.trunc(arrays[0]) if truncates else arrays[0]
    if role is Role.SELECT:
        return select(*arrays)
    if node.only_moves or node.dtype == BOOL:
        return np.asarray(primitive.kernel(*arrays))
    if primitive.labels is not None:
        return np.asarray(contraction(*primitive.labels, dtype).kernel(*arrays))
    assert primitive.function is not None
    if role is Role.REDUCE:
        return _reduce(node, primitive.function.ufunc, arrays)
    return np.asarray(primitive.function.kernel(*map(compact, arrays)))


def _reduce(node: TapeNode, fold: Callable[..., Array] | None, arrays: Sequence[Array]) -> Array:
    assert isinstance(fold, np.ufunc) and node.primitive is not None
    array, *start = arrays
    result = np.reshape(fold.reduce(array, reduced_axes(node.primitive, array.ndim)), node.shape)
    if node.primitive.averages:
        return np.asarray(result / (array.size // max(node.size, 1)))
    return np.asarray(fold(start[0], result) if start else result)


def _as_read(shadow: Array, operand: Array, result: Array) -> Array:
    """MLIR's integers have no sign, so only a cast's result shows that it read its operand as unsigned."""
    shadow, computed = as_type(shadow, _F64), as_type(operand, _F64)
    if is_integer(result.dtype) and bit_width(result.dtype) <= bit_width(operand.dtype):
        return shadow
    is_unsigned = (
        (shadow == computed) & (computed < 0) & (as_type(result, _F64) > 0) & (result.dtype.kind != "u")
    )
    return np.where(is_unsigned, computed + 2.0 ** bit_width(operand.dtype), shadow)
