"""The reductions that MLIR's vector, affine and atomic ops name by a kind, such as `maxnumf`."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array, DType, bit_width, is_float
from nanpass.semantics import arithmetic, bits
from nanpass.semantics.bits import as_signed, as_unsigned, from_bits
from nanpass.semantics.roles import Role

_FUNCTIONS = {
    "add": arithmetic.ADD,
    "mul": arithmetic.MULTIPLY,
    "and": bits.AND,
    "or": bits.OR,
    "xor": bits.XOR,
    "maxnumf": arithmetic.MAXIMUM_NUMBER,
    "minnumf": arithmetic.MINIMUM_NUMBER,
    **dict.fromkeys(("maximumf", "maxsi", "maxui"), arithmetic.MAXIMUM),
    **dict.fromkeys(("minimumf", "minsi", "minui"), arithmetic.MINIMUM),
}
# `arith::AtomicRMWKind` by number, as these kinds.
ATOMIC_KINDS = [
    "add",
    "add",
    "and",
    "assign",
    "maximumf",
    "maxnumf",
    "maxsi",
    "maxui",
    "minimumf",
    "minnumf",
    "minsi",
    "minui",
    "mul",
    "mul",
    "or",
    "xor",
]


def reduce(machine: Machine, kind: str, array: Tensor, start: Tensor, axes: Sequence[int]) -> Tensor:
    fold, dtype = reduction(_FUNCTIONS[kind], axes), array.dtype
    if is_float(dtype):
        return machine.apply(fold, array, start)
    read = Primitive(Role.CAST, as_signed if kind.endswith("si") else as_unsigned)
    result = machine.apply(fold, machine.apply(read, array), machine.apply(read, start))
    return machine.apply(Primitive(Role.CAST, lambda integers: from_bits(integers, dtype)), result)


def combine(machine: Machine, kind: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    return reduce(machine, kind, move(machine, lambda array: array[None], rhs), lhs, [0])


def identity(machine: Machine, kind: str, dtype: DType) -> Tensor:
    """The value that leaves every other as it is."""
    return machine.apply(Primitive(Role.CONSTANT, lambda: _identity(kind, dtype)))


def _identity(kind: str, dtype: DType) -> Array:
    if not is_float(dtype):
        sign = 1 << (bit_width(dtype) - 1)
        return from_bits(
            {"mul": 1, "and": -1, "minui": -1, "maxsi": -sign, "minsi": sign - 1}.get(kind, 0), dtype
        )
    value = {"add": -0.0, "mul": 1.0, "maximumf": -np.inf, "minimumf": np.inf}.get(kind, np.nan)
    result = np.asarray(value).astype(dtype)
    if np.isinf(value) and not np.isinf(result):
        return np.asarray(np.sign(value) * float(ml_dtypes.finfo(dtype).max)).astype(dtype)
    return result
