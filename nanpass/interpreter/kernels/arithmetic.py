"""Arithmetic, element by element, on every element type. Integers wrap, and their dtype gives their sign."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nanpass.errors import ProgramError
from nanpass.interpreter.kernels.bits import as_signed, native, on_native
from nanpass.interpreter.kernels.comparison import select
from nanpass.interpreter.primitives import Role
from nanpass.interpreter.rows import Row, elementwise
from nanpass.scalars.elements import Array, bit_width


def _row(role: Role, function: Callable[..., Any]) -> Row:
    return elementwise(role, on_native(function))


def truncating_divide(lhs: Array, rhs: Array) -> Any:
    """Integer division toward zero."""
    return np.floor_divide(np.subtract(lhs, np.fmod(lhs, rhs)), rhs)


def ceiling_divide(lhs: Array, rhs: Array) -> Any:
    return np.add(np.floor_divide(lhs, rhs), np.remainder(lhs, rhs) != 0)


def refuse_undefined_division(lhs: Array, rhs: Array, *, may_overflow: bool) -> None:
    """For the dialects in which these integer divisions are undefined behaviour."""
    if not native(rhs).all():
        raise ProgramError("integer division by zero")
    if may_overflow:
        least = -(1 << (bit_width(lhs.dtype) - 1))
        minus_one = as_signed(rhs) == -1
        if minus_one.any() and (minus_one & (as_signed(lhs) == least)).any():
            raise ProgramError(f"the integer division {least} / -1 overflows")


def _divide(lhs: Array, rhs: Array) -> Any:
    if lhs.dtype.kind == "f":
        return np.divide(lhs, rhs)
    if lhs.dtype.kind == "c":  # NumPy gives NaN where both parts of the divisor are infinite
        return np.where(np.isfinite(lhs) & np.isinf(rhs), 0, np.divide(lhs, rhs))
    return np.where(rhs == 0, ~np.zeros((), lhs.dtype), truncating_divide(lhs, rhs))


def _remainder(lhs: Array, rhs: Array) -> Any:
    return np.fmod(lhs, rhs) if lhs.dtype.kind == "f" else np.where(rhs == 0, lhs, np.fmod(lhs, rhs))


def power(base: Array, exponent: Array) -> Any:
    """For integers, a negative exponent gives the truncated reciprocal."""
    # Squares and cubes are in every norm and GELU, and `np.power` is slow, above all on a negative base.
    if base.dtype.kind == "f" and exponent.size == 1 and exponent.item() in (2, 3):
        return base * base if exponent.item() == 2 else base * base * base
    if base.dtype == np.complex64:  # NumPy multiplies whole powers out, and a step could overflow
        return np.power(base.astype(np.complex128), exponent)
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    negative = exponent < 0
    result = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, result)


def whole_power(base: Array, exponent: Array) -> Any:
    """A float to an integer power. As a float, a large odd exponent would be even."""
    result = power(base, exponent.astype(base.dtype))
    return np.where(exponent & 1, np.copysign(result, base), result) if np.any(exponent & 1) else result


def _sign(array: Array) -> Any:
    return np.where(array == 0, array, np.sign(array))


def _round_half_away(array: Array) -> Any:
    whole = np.trunc(array)
    return np.where(np.abs(array - whole) >= 0.5, whole + np.sign(array), whole)


def _fused_multiply_add(a: Array, b: Array, c: Array) -> Any:
    """The product of two f32 is exact in f64, as that of two halves of an f64 is in a long double."""
    if a.itemsize < 8:
        return a.astype(np.float64) * b + c
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    total = a_high * b_high + c + (a_high * b_low + a_low * b_high) + a_low * b_low
    plain = a.astype(np.longdouble) * b + c
    return np.where(np.isfinite(total) & (total != 0), total, plain).astype(np.float64)


def _halves(array: Array) -> tuple[Any, Any]:
    high = np.asarray(array.view(np.int64) & -(1 << 27)).view(np.float64).astype(np.longdouble)
    return high, array - high


def _ordering_zeros(pick: np.ufunc, merge_bits: np.ufunc) -> Callable[[Array, Array], Array]:
    """IEEE puts -0 below +0, and NumPy gives either. Equal floats differ in that sign bit at most."""

    def kernel(lhs: Array, rhs: Array) -> Array:
        result = np.asarray(pick(native(lhs), native(rhs)))
        if result.dtype.kind == "f" and (equal := lhs == rhs).any():
            bits = f"u{result.itemsize}"
            merged = np.asarray(merge_bits(lhs.view(bits), rhs.view(bits)))
            return select(np.asarray(equal), merged.view(result.dtype), result)
        return result

    return kernel


maximum = _ordering_zeros(np.maximum, np.bitwise_and)
minimum = _ordering_zeros(np.minimum, np.bitwise_or)
maximum_number = _ordering_zeros(np.fmax, np.bitwise_and)
minimum_number = _ordering_zeros(np.fmin, np.bitwise_or)


def _complex(real: Array, imaginary: Array) -> Array:
    """`real + 1j * imaginary` would turn an infinite part into NaN."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), f"c{2 * real.itemsize}")
    result.real, result.imag = real, imaginary
    return result


ADD = _row(Role.KEEPING, np.add)
SUBTRACT = _row(Role.KEEPING, np.subtract)
MULTIPLY = _row(Role.KEEPING, np.multiply)
FUSED_MULTIPLY_ADD = elementwise(Role.KEEPING, _fused_multiply_add)
# For integers these two give what XLA gives: x / 0 has every bit set, and x % 0 is x.
DIVIDE = _row(Role.ARITHMETIC, _divide)
REMAINDER = _row(Role.ARITHMETIC, _remainder)
RECIPROCAL = elementwise(Role.ARITHMETIC, np.reciprocal)
POWER = _row(Role.ARITHMETIC, power)
SQUARE = _row(Role.KEEPING, np.square)

NEGATE = _row(Role.EXACT, np.negative)
ABS = _row(Role.EXACT, np.abs)
# For an op that also takes complex numbers, whose magnitude can overflow.
MAGNITUDE = _row(Role.KEEPING, np.abs)
SIGN = _row(Role.ARITHMETIC, _sign)
COPY_SIGN = elementwise(Role.ARITHMETIC, np.copysign)

TRUNCATE = elementwise(Role.EXACT, np.trunc)
# Not EXACT: the largest f8E3M4 is 15.5, which these can round to inf.
FLOOR = elementwise(Role.KEEPING, np.floor)
CEIL = elementwise(Role.KEEPING, np.ceil)
ROUND_HALF_EVEN = elementwise(Role.KEEPING, np.rint)
ROUND_HALF_AWAY = elementwise(Role.KEEPING, _round_half_away)

MAXIMUM = elementwise(Role.PICK, maximum)
MINIMUM = elementwise(Role.PICK, minimum)
MAXIMUM_NUMBER = elementwise(Role.PICK, maximum_number)
MINIMUM_NUMBER = elementwise(Role.PICK, minimum_number)
CLAMP = elementwise(Role.PICK, lambda value, low, high: minimum(maximum(value, low), high))

COMPLEX = elementwise(Role.KEEPING, _complex)
REAL = elementwise(Role.PART, np.real)
IMAGINARY = elementwise(Role.PART, np.imag)
CONJUGATE = elementwise(Role.EXACT, np.conjugate)
