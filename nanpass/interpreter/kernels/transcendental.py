"""The functions of a C math library, on real and complex floats, with NumPy alone."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nanpass.interpreter.primitives import Role
from nanpass.interpreter.rows import elementwise
from nanpass.scalars.elements import Array, DType

_NODES_PER_UNIT = 64
# So many elements keep the temporaries in the cache.
_BLOCK = 1 << 14


@cache
def _taylor_table(function: Callable[[float], float], end: int, degree: int, dtype: DType) -> Array:
    """The Taylor coefficients of erf or erfc about evenly spaced nodes up to `end`, highest first."""
    nodes = np.arange(end * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    slope = (2 if function is math.erf else -2) / math.sqrt(math.pi) * np.exp(-nodes * nodes)
    terms = [np.array([function(node) for node in nodes]), slope]
    # Both solve y'' = -2xy'.
    for n in range(2, degree + 1):
        terms.append(-2 * (nodes * (n - 1) * terms[n - 1] + (n - 2) * terms[n - 2]) / (n * (n - 1)))
    return np.array(terms[::-1], dtype)


def _from_table(function: Callable[[float], float], end: int, degree: int, array: Array) -> Any:
    """`function(abs(array))`, which is constant from `end` on."""
    if array.size > _BLOCK:
        blocks = np.array_split(array.reshape(-1), array.size // _BLOCK + 1)
        return np.concatenate([_from_table(function, end, degree, x) for x in blocks]).reshape(array.shape)
    highest, *others = _taylor_table(function, end, degree, array.dtype)
    magnitude = np.minimum(np.abs(array), end)
    nearest = np.rint(magnitude * _NODES_PER_UNIT)
    distance = magnitude - nearest / _NODES_PER_UNIT
    node = nearest.astype(np.intp)
    result = highest.take(node, mode="clip")
    for coefficients in others:
        result *= distance
        result += coefficients.take(node, mode="clip")
    return result


def erf(array: Array) -> Any:
    return np.copysign(_from_table(math.erf, 6, 3 if array.itemsize < 8 else 8, array), array)


def erfc(array: Array) -> Any:
    tail = _from_table(math.erfc, 28, 8 if array.itemsize < 8 else 14, array.astype(np.float64))
    return np.where(array < 0, 2 - tail, tail)


def _log1p(array: Array) -> Any:
    if array.dtype.kind != "c":
        return np.log1p(array)
    # NumPy adds 1 first, which loses a small real part.
    wide = array.astype(np.complex128)
    result, x, y = np.array(np.log(1 + wide)), wide.real, wide.imag
    result.real = np.where(np.abs(wide) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, result.real)
    result.imag = np.arctan2(y, 1 + x)  # adding 1 + 0j loses the sign of -0, which picks the branch
    return result


def _cbrt(array: Array) -> Any:
    return np.power(array, 1 / 3) if array.dtype.kind == "c" else np.cbrt(array)


def _atan2(y: Array, x: Array) -> Any:
    if y.dtype.kind != "c":
        return np.arctan2(y, x)
    y, x = y.astype(np.complex128), x.astype(np.complex128)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


EXP = elementwise(Role.ARITHMETIC, np.exp)
EXP2 = elementwise(Role.ARITHMETIC, np.exp2)
EXPM1 = elementwise(Role.ARITHMETIC, np.expm1)
LOG = elementwise(Role.KEEPING, np.log)
LOG2 = elementwise(Role.KEEPING, np.log2)
LOG10 = elementwise(Role.KEEPING, np.log10)
LOG1P = elementwise(Role.KEEPING, _log1p)
LOGISTIC = elementwise(Role.ARITHMETIC, lambda x: np.reciprocal(1 + np.exp(-x)))
SQRT = elementwise(Role.KEEPING, np.sqrt)
RSQRT = elementwise(Role.ARITHMETIC, lambda x: np.reciprocal(np.sqrt(x)))
CBRT = elementwise(Role.KEEPING, _cbrt)
ERF = elementwise(Role.ARITHMETIC, erf)
ERFC = elementwise(Role.ARITHMETIC, erfc)

SIN = elementwise(Role.KEEPING, np.sin)
COS = elementwise(Role.KEEPING, np.cos)
ASIN = elementwise(Role.KEEPING, np.arcsin)
ACOS = elementwise(Role.KEEPING, np.arccos)
ATAN = elementwise(Role.ARITHMETIC, np.arctan)
ATAN2 = elementwise(Role.ARITHMETIC, _atan2)
SINH = elementwise(Role.KEEPING, np.sinh)
COSH = elementwise(Role.KEEPING, np.cosh)
TANH = elementwise(Role.ARITHMETIC, np.tanh)
ASINH = elementwise(Role.KEEPING, np.arcsinh)
ACOSH = elementwise(Role.KEEPING, np.arccosh)
# Not KEEPING: these two are finite at a complex infinity.
TAN = elementwise(Role.ARITHMETIC, np.tan)
ATANH = elementwise(Role.ARITHMETIC, np.arctanh)
