"""`tt.dot` and `tt.dot_scaled`. An f32 is multiplied whole, although a GPU may first cut it to TF32."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.casts import cast, reinterpret
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import FLOATS, Array, DType, is_float
from nanpass.semantics.arithmetic import ADD, MULTIPLY
from nanpass.semantics.roles import Role

# By Triton's numbers. FP6 has none here, since Triton cannot compile it.
_FORMATS = {0: "f8E4M3FN", 1: "f8E5M2", 4: "f4E2M1FN", 5: "bf16", 6: "f16"}
_F64 = FLOATS["f64"]


def _dot(op: Operation) -> Callable[[Machine, Tensor, Tensor, Tensor], Sequence[Tensor]]:
    dtype, rank = dtype_of(op.results[0].type), len(shape_of(op.results[0].type))
    add, batch = applying(ADD, dtype), range(rank - 2)

    @cache
    def product(left: bool, right: bool) -> Primitive:
        """Each says whether that side differs among the programs."""
        lhs, rhs, result = (["program"] * has for has in (left, right, left or right))
        return contraction(
            [*lhs, *batch, "m", "k"], [*rhs, *batch, "k", "n"], [*result, *batch, "m", "n"], dtype
        )

    def routine(machine: Machine, lhs: Tensor, rhs: Tensor, accumulator: Tensor) -> Sequence[Tensor]:
        return [
            machine.apply(
                add, machine.apply(product(lhs.ndim > rank, rhs.ndim > rank), lhs, rhs), accumulator
            )
        ]

    return routine


def _decoded(machine: Machine, value: Tensor, dtype: DType) -> Tensor:
    """In f64, which holds any element times any scale. Integers are the bits of `dtype`."""
    if not is_float(value.dtype):
        value = machine.apply(Primitive(Role.BITCAST, partial(reinterpret, dtype=dtype)), value)
    return machine.apply(cast(value.dtype, _F64), value)


def _unpacked(axis: int, pairs: Array) -> Array:
    """The two FP4 of a byte are neighbours along the axis."""
    shape = list(pairs.shape[:-1])
    shape[axis] *= 2
    return np.moveaxis(pairs, -1, axis).reshape(shape)


def _spread(axis: int, length: int, scales: Array) -> Array:
    """The scales of either side have the summed axis last."""
    return np.moveaxis(np.repeat(scales, length // scales.shape[-1], -1), -1, axis)


def _side(
    op: Operation, name: str, packing: str, axis: int
) -> Callable[[Machine, Tensor, Tensor | None], Tensor]:
    """`axis` is the one that is summed."""
    if (format_ := _FORMATS.get(decoded(op, f"{name}_elem_type"))) is None:
        raise UnsupportedError("FP6 is not supported here")
    packed, multiply = axis if decoded(op, packing, True) else -3 - axis, applying(MULTIPLY, _F64)

    def scaled(machine: Machine, value: Tensor, scales: Tensor | None) -> Tensor:
        elements = _decoded(machine, value, FLOATS[format_])
        if elements.ndim > value.ndim:
            elements = move(machine, partial(_unpacked, packed), elements)
        if scales is None:
            return elements
        factors = _decoded(machine, scales, FLOATS["f8E8M0FNU"])
        return machine.apply(
            multiply, elements, move(machine, partial(_spread, axis, elements.shape[axis]), factors)
        )

    return scaled


def _dot_scaled(op: Operation) -> Routine:
    left, right, dot = _side(op, "a", "lhs_k_pack", -1), _side(op, "b", "rhs_k_pack", -2), _dot(op)
    has_left, has_right = decoded(op, "operandSegmentSizes")[3:]

    def routine(
        machine: Machine, lhs: Tensor, rhs: Tensor, accumulator: Tensor, *scales: Tensor
    ) -> Sequence[Tensor]:
        lhs = left(machine, lhs, scales[0] if has_left else None)
        return dot(machine, lhs, right(machine, rhs, scales[-1] if has_right else None), accumulator)

    return routine


ROWS = {
    "tt.dot": Row(Role.CONTRACT, _dot).having(accumulator=2),
    "tt.dot_scaled": Row(Role.OPAQUE, _dot_scaled).having(accumulator=2),
}
