"""The ops that work lane by lane, beside those of `arith` and `math`."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels import casts
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying, primitive, rounded, table
from nanpass.interpreter.tables.tt import libdevice
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.triton.types import is_pointer
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import Array
from nanpass.semantics import arithmetic, transcendental
from nanpass.semantics.bits import as_unsigned, high_product
from nanpass.semantics.roles import Role

_TOWARD_ZERO = 0


def _bitcast(op: Operation) -> Primitive | Routine:
    return Primitive(Role.MOVE, np.asarray) if is_pointer(op.results[0].type) else casts.BITCAST.prepare(op)


def _float_cast(op: Operation) -> Primitive:
    """A cast down to FP8 saturates, as the instructions of GPUs do. What would have overflowed is lost."""
    source, target = casts.cast_types(op)
    truncates = decoded(op, "rounding", None) == _TOWARD_ZERO
    saturates = target.itemsize == 1 < source.itemsize
    largest = float(ml_dtypes.finfo(target).max)

    def convert(array: Array) -> Array:
        array = np.asarray(np.clip(widen(array), -largest, largest)) if saturates else widen(array)
        return casts.round_directed(array, target, "toward_zero") if truncates else round_to(array, target)

    def holds(array: Array) -> Array:
        return np.asarray(np.isfinite(widen(round_to(widen(array), target))))

    return casts.cast(
        source, target, convert if truncates or saturates else None, holds=holds if saturates else None
    )


def _clamp(op: Operation) -> Routine:
    keeps_nan, dtype = decoded(op, "propagateNan"), dtype_of(op.results[0].type)
    greater = applying(arithmetic.MAXIMUM if keeps_nan else arithmetic.MAXIMUM_NUMBER, dtype)
    lesser = applying(arithmetic.MINIMUM if keeps_nan else arithmetic.MINIMUM_NUMBER, dtype)

    def routine(machine: Machine, value: Tensor, least: Tensor, greatest: Tensor) -> Sequence[Tensor]:
        return [machine.apply(lesser, machine.apply(greater, value, least), greatest)]

    return routine


def _high_product(lhs: Array, rhs: Array) -> Array:
    return high_product(as_unsigned(lhs), as_unsigned(rhs), lhs.dtype)


ROWS = table(
    {
        "tt.bitcast": Row(Role.BITCAST, _bitcast, lanewise=True).having(reinterprets=True),
        "tt.fp_to_fp": Row(Role.CAST, _float_cast, lanewise=True),
        "tt.clampf": Row(Role.PICK, _clamp, lanewise=True),
        "tt.precise_sqrt": transcendental.SQRT,
        "tt.precise_divf": arithmetic.DIVIDE,
        "tt.approx_divf": arithmetic.DIVIDE,
        "tt.mulhiui": primitive(
            Role.KEEPING, lambda op: rounded(_high_product, dtype_of(op.results[0].type)), lanewise=True
        ),
        "tt.extern_elementwise": Row(libdevice.role_of, libdevice.prepare, lanewise=True),
    }
)
