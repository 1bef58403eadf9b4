"""Flushing subnormals to zero, as XLA does on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.elements import FLOATS, Array

# f16 and FP8 are computed in f32, where their subnormals are normal.
_SMALLEST_NORMAL = {FLOATS["f32"]: 2.0**-126, FLOATS["bf16"]: 2.0**-126, FLOATS["f64"]: 2.0**-1022}


def flush(array: Array) -> Array:
    if array.dtype.kind == "c":
        result = np.empty_like(array)
        result.real, result.imag = flush(array.real), flush(array.imag)
        return result
    smallest = _SMALLEST_NORMAL.get(array.dtype)
    if smallest is None:
        return array
    subnormal = (np.abs(array) < smallest) & (array != 0)
    return np.where(subnormal, array * array.dtype.type(0), array) if subnormal.any() else array


def flushing(primitive: Primitive) -> Callable[..., Any]:
    """The primitive's kernel, reading and giving subnormals as zero."""
    if primitive.role.works_on_bits:
        return primitive.kernel

    def kernel(*operands: Array) -> Any:
        result = primitive.kernel(*map(flush, operands))
        if isinstance(result, tuple):
            return tuple(flush(np.asarray(part)) for part in result)
        return flush(np.asarray(result))

    return kernel
