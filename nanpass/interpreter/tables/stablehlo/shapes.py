"""StableHLO's ops that make a tensor or change its shape, static and dynamic. Most give views."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter, methodcaller

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.casts import convert
from nanpass.interpreter.kernels.contraction import align
from nanpass.interpreter.kernels.windows import pad
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row, primitive
from nanpass.interpreter.tables.stablehlo.decoding import (
    constant_value,
    converted,
    integers,
    static_shape,
    used_integers,
    used_shape,
)
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, optional_dtype, shape_of
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role

Kernel = Callable[..., Array]


def _on_scalars(op: Operation) -> bool:
    return not any(shape_of(value.type) for value in (*op.operands, *op.results))


def _unless_on_scalars(make_kernel: Callable[[Operation], Kernel]) -> Row:
    """From a scalar to a scalar the op does nothing, so a body that holds it still runs on whole arrays."""
    return primitive(
        Role.MOVE, lambda op: np.asarray if _on_scalars(op) else make_kernel(op), lanewise=_on_scalars
    )


def _constant(op: Operation) -> Kernel:
    array = constant_value(op)
    return lambda: array


def _iota_role(op: Operation) -> Role:
    """A count can be too large for a float type, and 0 is too small for E8M0."""
    type_ = op.results[0].type
    dtype = optional_dtype(type_)
    if dtype is None or not can_be_bad(dtype):
        return Role.SHAPE
    sizes = shape_of(type_) if isinstance(type_, TensorType) else (-1,)
    with np.errstate(all="ignore"):
        ends = convert(np.array([0, max(sizes, default=1) - 1]), dtype)
    return Role.SHAPE if min(sizes, default=0) >= 0 and all_finite(ends) else Role.OPAQUE


def _iota(op: Operation) -> Routine:
    """Also `dynamic_iota`, whose shape is an operand."""
    axis, dtype = decoded(op, "iota_dimension"), dtype_of(op.results[0].type)
    static = None if op.operands else static_shape(op)

    def routine(machine: Machine, *sizes: Tensor) -> Sequence[Tensor]:
        shape = used_shape(machine, sizes[0], dtype.itemsize) if static is None else static
        counts = align(np.arange(shape[axis]), [axis], range(len(shape)))
        return [broadcast(machine, converted(machine, counts, dtype), shape)]

    return routine


def broadcaster(dimensions: Sequence[int], shape: Sequence[int]) -> Kernel:
    """The kernel of `broadcast_in_dim`."""
    order = sorted(range(len(dimensions)), key=dimensions.__getitem__)
    index = (*(slice(None) if axis in dimensions else None for axis in range(len(shape))), ...)
    shape = tuple(shape)

    def kernel(array: Array) -> Array:
        aligned = array.transpose(order)[index]
        return aligned if aligned.shape == shape else np.broadcast_to(aligned, shape)

    return kernel


def _dynamic_broadcast_in_dim(op: Operation) -> Routine:
    dimensions = integers(op, "broadcast_dimensions")
    return lambda machine, operand, shape: [
        move(machine, broadcaster(dimensions, used_shape(machine, shape, operand.dtype.itemsize)), operand)
    ]


def _broadcast(op: Operation) -> Kernel:
    sizes = integers(op, "broadcast_sizes")
    return lambda array: np.broadcast_to(array, (*sizes, *array.shape))


def _dynamic_reshape(machine: Machine, operand: Tensor, shape: Tensor) -> Sequence[Tensor]:
    return [
        move(machine, methodcaller("reshape", used_shape(machine, shape, operand.dtype.itemsize)), operand)
    ]


def _slicer(starts: Sequence[int], limits: Sequence[int], strides: Sequence[int]) -> Kernel:
    index = tuple(slice(*bounds) for bounds in zip(starts, limits, strides, strict=True))

    def kernel(array: Array) -> Array:
        for start, limit, stride, size in zip(starts, limits, strides, array.shape, strict=True):
            if not 0 <= start <= limit <= size or stride < 1:
                raise ValueError(f"the slice {start}:{limit}:{stride} does not fit in {size} elements")
        return np.asarray(array[index])

    return kernel


def _slice(op: Operation) -> Kernel:
    return _slicer(*(integers(op, name) for name in ("start_indices", "limit_indices", "strides")))


def _real_dynamic_slice(machine: Machine, operand: Tensor, *bounds: Tensor) -> Sequence[Tensor]:
    return [move(machine, _slicer(*(used_integers(machine, bound) for bound in bounds)), operand)]


def _concatenate(op: Operation) -> Kernel:
    dimension = decoded(op, "dimension")
    return lambda *arrays: np.concatenate(arrays, dimension)


def _pad(op: Operation) -> Routine:
    amounts = [integers(op, name) for name in ("edge_padding_low", "edge_padding_high", "interior_padding")]
    return lambda machine, operand, value: [pad(machine, operand, value, *amounts)]


def _dynamic_pad(machine: Machine, operand: Tensor, value: Tensor, *amounts: Tensor) -> Sequence[Tensor]:
    return [pad(machine, operand, value, *(used_integers(machine, amount) for amount in amounts))]


def _get_dimension_size(op: Operation) -> Kernel:
    dimension, dtype = decoded(op, "dimension"), dtype_of(op.results[0].type)
    return lambda array: np.array(array.shape[dimension], dtype)


def _set_dimension_size(op: Operation) -> Routine:
    dimension = decoded(op, "dimension")

    def routine(machine: Machine, operand: Tensor, size_value: Tensor) -> Sequence[Tensor]:
        size = used_integers(machine, size_value)
        if not 0 <= size <= operand.shape[dimension]:
            raise UnsupportedError(f"cannot set a dimension of {operand.shape[dimension]} elements to {size}")
        return [move(machine, itemgetter((slice(None),) * dimension + (slice(size),)), operand)]

    return routine


ROWS = {
    "broadcast": _unless_on_scalars(_broadcast),
    "broadcast_in_dim": _unless_on_scalars(
        lambda op: broadcaster(integers(op, "broadcast_dimensions"), static_shape(op))
    ).having(splats=True),
    "concatenate": primitive(Role.MOVE, _concatenate),
    "constant": primitive(Role.CONSTANT, _constant, lanewise=_on_scalars).having(constant="value"),
    "dynamic_broadcast_in_dim": Row(Role.MOVE, _dynamic_broadcast_in_dim),
    "dynamic_iota": Row(_iota_role, _iota),
    "dynamic_pad": Row(Role.MOVE, lambda op: _dynamic_pad),
    "dynamic_reshape": Row(Role.MOVE, lambda op: _dynamic_reshape),
    "get_dimension_size": primitive(Role.SHAPE, _get_dimension_size),
    "iota": Row(_iota_role, _iota),
    "pad": Row(Role.MOVE, _pad),
    "real_dynamic_slice": Row(Role.MOVE, lambda op: _real_dynamic_slice),
    "reshape": _unless_on_scalars(lambda op: methodcaller("reshape", static_shape(op))),
    "reverse": _unless_on_scalars(lambda op: partial(np.flip, axis=integers(op, "dimensions"))),
    "set_dimension_size": Row(Role.MOVE, _set_dimension_size),
    "slice": _unless_on_scalars(_slice),
    "transpose": _unless_on_scalars(lambda op: methodcaller("transpose", integers(op, "permutation"))),
}
