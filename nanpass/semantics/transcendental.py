"""The functions of a C math library, on real and complex floats, with NumPy alone."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nanpass.scalars.elements import Array, DType
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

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


def _logarithm(name: str, kernel: Callable[[Array], Any], pole: int = 0) -> Function:
    return Function(name, Role.KEEPING, kernel, poles=lambda x: x == pole, domain=lambda x: x >= pole)


def within_one(name: str, role: Role, kernel: Callable[[Array], Any], *, has_poles: bool = False) -> Function:
    """A function of [-1, 1], which may have poles at its ends."""
    return Function(
        name,
        role,
        kernel,
        poles=(lambda x: (x == 1) | (x == -1)) if has_poles else None,
        domain=lambda x: np.abs(x) <= 1,
    )


EXP = Function("exp", Role.ARITHMETIC, np.exp, asymptotes=(0,))
EXP2 = Function("exp2", Role.ARITHMETIC, np.exp2, asymptotes=(0,))
EXPM1 = Function("expm1", Role.ARITHMETIC, np.expm1, asymptotes=(-1,))
LOG = _logarithm("log", np.log)
LOG2 = _logarithm("log2", np.log2)
LOG10 = _logarithm("log10", np.log10)
LOG1P = _logarithm("log1p", _log1p, pole=-1)
LOGISTIC = Function("sigmoid", Role.ARITHMETIC, lambda x: np.reciprocal(1 + np.exp(-x)), asymptotes=(0, 1))
SQRT = Function("sqrt", Role.KEEPING, np.sqrt, domain=lambda x: x >= 0)
RSQRT = Function(
    "rsqrt",
    Role.ARITHMETIC,
    lambda x: np.reciprocal(np.sqrt(x)),
    poles=lambda x: x == 0,
    domain=lambda x: x >= 0,
)
CBRT = Function("cbrt", Role.KEEPING, _cbrt)
ERF = Function("erf", Role.ARITHMETIC, erf, asymptotes=(-1, 1))
ERFC = Function("erfc", Role.ARITHMETIC, erfc, asymptotes=(0, 2))

SIN = Function("sin", Role.KEEPING, np.sin)
COS = Function("cos", Role.KEEPING, np.cos)
ASIN = within_one("asin", Role.KEEPING, np.arcsin)
ACOS = within_one("acos", Role.KEEPING, np.arccos)
ATAN = Function("atan", Role.ARITHMETIC, np.arctan, poles=lambda x: (x == 1j) | (x == -1j))
ATAN2 = Function("atan2", Role.ARITHMETIC, _atan2)
SINH = Function("sinh", Role.KEEPING, np.sinh)
COSH = Function("cosh", Role.KEEPING, np.cosh)
TANH = Function("tanh", Role.ARITHMETIC, np.tanh, asymptotes=(-1, 1))
ASINH = Function("asinh", Role.KEEPING, np.arcsinh)
ACOSH = Function("acosh", Role.KEEPING, np.arccosh, domain=lambda x: x >= 1)
# Not KEEPING: these two are finite at a complex infinity.
TAN = Function("tan", Role.ARITHMETIC, np.tan)
ATANH = within_one("atanh", Role.ARITHMETIC, np.arctanh, has_poles=True)
LOG_ADD_EXP = Function("logaddexp", Role.ARITHMETIC, np.logaddexp)
LOG_ADD_EXP2 = Function("logaddexp2", Role.ARITHMETIC, np.logaddexp2)
