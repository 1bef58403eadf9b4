"""A tensor's largest magnitude in StableHLO, taken on the bits. Then a NaN is greater than any number."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ComplexType, IntegerType, TensorType, bf16, f16, f32, f64, i32
from xdsl.ir import SSAValue

from nanpass.ir.build.attributes import i64_array
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.types import element_type, shape_of

# XLA's CPU compiler makes three kernels, and a whole array, of a reduction over a longer axis.
LONGEST_AXIS = 32
LEAST_LARGE = 1 << 15
_MAXIMUM = "stablehlo.maximum"


def magnitude_bits(hlo: StablehloBuilder, value: SSAValue, *, for_cpu: bool) -> SSAValue:
    """A short vector of i32, whose greatest has the bits of the largest magnitude as an f32.

    Of an f64 it has the upper half of the bits, and of a complex number those of its larger part.
    """
    element = element_type(value.type)
    if isinstance(element, ComplexType):
        parts = hlo.parts(value, element.element_type)
        return hlo.concatenate([magnitude_bits(hlo, part, for_cpu=for_cpu) for part in parts])
    if element == f64:
        upper = hlo.apply("stablehlo.shift_right_logical", hlo.bitcast(value, IntegerType(64)), 32)
        bits = hlo.cast("stablehlo.convert", upper, i32)
    elif element in (f16, bf16):  # XLA may drop a cast to such a type together with one from it
        narrow = hlo.and_(hlo.bitcast(value, IntegerType(16)), 0x7FFF)
        greatest = _greatest(hlo, narrow, for_cpu)
        return hlo.bitcast(hlo.cast("stablehlo.convert", hlo.bitcast(greatest, element), f32), i32)
    else:
        bits = hlo.bitcast(hlo.cast("stablehlo.convert", value, f32), i32)
    return _greatest(hlo, hlo.and_(bits, 0x7FFFFFFF), for_cpu)


def inf_bits(value: SSAValue) -> int:
    """The least that `magnitude_bits` gives for a NaN or an inf."""
    return 0x7FF << 20 if is_double(value) else 0xFF << 23


def is_double(value: SSAValue) -> bool:
    return element_type(value.type) in (f64, ComplexType(f64))


def _greatest(hlo: StablehloBuilder, numbers: SSAValue, for_cpu: bool) -> SSAValue:
    shape = shape_of(numbers.type)
    size = math.prod(shape)
    if size == 1:
        return hlo.reshape(numbers, [1])
    if not for_cpu:
        return hlo.reshape(hlo.reduce(_MAXIMUM, numbers, 0, range(len(shape))), [1])
    # A CPU is quickest along the outermost axis. The few elements that do not fill a column are handed on.
    rests = []
    while size > LEAST_LARGE:
        flat, (columns, rest) = hlo.reshape(numbers, [size]), divmod(size, LONGEST_AXIS)
        if rest:
            rests.append(_slice(hlo, flat, size - rest, size))
            flat = _slice(hlo, flat, 0, size - rest)
        table = hlo.reshape(flat, [LONGEST_AXIS, columns])
        numbers, size = hlo.reduce(_MAXIMUM, table, opaque_zero(hlo, flat), [0]), columns
    return hlo.concatenate([partial_folds(hlo, _MAXIMUM, numbers), *rests])


def _slice(hlo: StablehloBuilder, vector: SSAValue, start: int, end: int) -> SSAValue:
    bounds = {"start_indices": [start], "limit_indices": [end], "strides": [1]}
    type_ = TensorType(element_type(vector.type), [end - start])
    return hlo.builder.value(
        "stablehlo.slice", [vector], type_, **{k: i64_array(v) for k, v in bounds.items()}
    )


def opaque_zero(hlo: StablehloBuilder, like: SSAValue) -> SSAValue:
    """Without the barrier, XLA folds the scan of a large constant element by element, for seconds."""
    return hlo.apply("stablehlo.optimization_barrier", hlo.scalar(0, element_type(like.type)))


def partial_folds(hlo: StablehloBuilder, name: str, numbers: SSAValue) -> SSAValue:
    """One kernel that folds integers into a short vector. The op `name` must have 0 as its identity."""
    shape = shape_of(numbers.type)
    size = math.prod(shape)
    if size <= LONGEST_AXIS:
        return hlo.reshape(numbers, [size])
    # XLA takes out a reshape that leaves the axis which is not reduced as it was.
    outermost = next(length for length in shape if length > 1)
    partials = next(n for n in range(LONGEST_AXIS, 0, -1) if size % n == 0 and n != outermost)
    axes = _factors(size // partials)
    blocks = hlo.reshape(numbers, [partials, *axes])
    return hlo.reduce(name, blocks, opaque_zero(hlo, numbers), range(1, 1 + len(axes)))


def fold_each(hlo: StablehloBuilder, name: str, vectors: Sequence[SSAValue]) -> SSAValue:
    """One element for each vector. The op `name` must have 0 as its identity, and be idempotent."""
    lengths = np.array([shape_of(vector.type) for vector in vectors])
    starts = np.cumsum(lengths, axis=0) - lengths
    positions = starts + np.minimum(np.arange(lengths.max()), lengths - 1)
    return hlo.reduce(name, hlo.take(hlo.concatenate(vectors), positions), 0, [1])


def _factors(size: int) -> list[int]:
    """Short axes that make up this one, the longest innermost."""
    inner = next((factor for factor in range(LONGEST_AXIS, 1, -1) if size % factor == 0), size)
    return [size] if inner == size else [*_factors(size // inner), inner]
