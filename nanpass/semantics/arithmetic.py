"""Arithmetic, element by element, on every element type. Integers wrap, and their dtype gives their sign."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nanpass.errors import ProgramError
from nanpass.scalars.elements import Array, bit_width
from nanpass.semantics.bits import as_signed, native, on_native
from nanpass.semantics.fma import fused_multiply_add
from nanpass.semantics.function import Function, nowhere
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role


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


def _whole_power(base: Array, exponent: Array) -> Any:
    """A float to an integer power. As a float, a large odd exponent would be even."""
    exponent = as_signed(exponent)
    result = power(base, exponent.astype(base.dtype))
    return np.where(exponent & 1, np.copysign(result, base), result) if np.any(exponent & 1) else result


def _sign(array: Array) -> Any:
    return np.where(array == 0, array, np.sign(array))


def _round_half_away(array: Array) -> Any:
    whole = np.trunc(array)
    return np.where(np.abs(array - whole) >= 0.5, whole + np.sign(array), whole)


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


def _pick(name: str, ufunc: np.ufunc, merge_bits: np.ufunc) -> Function:
    return Function(name, Role.PICK, _ordering_zeros(ufunc, merge_bits), ufunc=ufunc)


def _clamp(value: Array, low: Array, high: Array) -> Any:
    return MINIMUM.kernel(MAXIMUM.kernel(value, low), high)


def _next_after(start: Array, toward: Array) -> Array:
    return np.asarray(np.nextafter(start, toward))


def _complex(real: Array, imaginary: Array) -> Array:
    """`real + 1j * imaginary` would turn an infinite part into NaN."""
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), f"c{2 * real.itemsize}")
    result.real, result.imag = real, imaginary
    return result


def _dividing(name: str, kernel: Callable[..., Any], symbol: str | None = None) -> Function:
    """The last operand is the divisor."""
    return Function(name, Role.ARITHMETIC, kernel, symbol=symbol, poles=lambda *xs: xs[-1] == 0)


ADD = Function("add", Role.KEEPING, on_native(np.add), symbol="+", wraps=True, ufunc=np.add)
SUBTRACT = Function("subtract", Role.KEEPING, on_native(np.subtract), symbol="−", wraps=True)
MULTIPLY = Function(
    "multiply", Role.KEEPING, on_native(np.multiply), symbol="×", wraps=True, ufunc=np.multiply
)
FUSED_MULTIPLY_ADD = Function("fma", Role.KEEPING, fused_multiply_add, poles=nowhere)
# For integers these two give what XLA gives: x / 0 has every bit set, and x % 0 is x.
DIVIDE = _dividing("divide", on_native(_divide), "/")
REMAINDER = _dividing("remainder", on_native(_remainder), "%")
RECIPROCAL = _dividing("reciprocal", np.reciprocal)
POWER = Function(
    "pow",
    Role.ARITHMETIC,
    on_native(power),
    poles=lambda base, exponent: (base == 0) & (exponent != 0) & (exponent.real <= 0),
    domain=lambda base, exponent: (base >= 0) | (exponent % 1 == 0),
    wraps=True,
)
WHOLE_POWER = replace(POWER, kernel=_whole_power, domain=None)
SQUARE = Function("square", Role.KEEPING, on_native(np.square), wraps=True)

NEGATE = Function("negate", Role.EXACT, on_native(np.negative), wraps=True)
ABS = Function("abs", Role.EXACT, on_native(np.abs), wraps=True)
# For an op that also takes complex numbers, whose magnitude can overflow.
MAGNITUDE = replace(ABS, role=Role.KEEPING)
SIGN = Function("sign", Role.ARITHMETIC, on_native(_sign))
COPY_SIGN = Function("copysign", Role.ARITHMETIC, np.copysign)
NEXT_AFTER = Function("next_after", Role.ARITHMETIC, _next_after)
TRUNCATE = Function("trunc", Role.EXACT, np.trunc)
# Not EXACT: the largest f8E3M4 is 15.5, which these can round to inf.
FLOOR = Function("floor", Role.KEEPING, np.floor)
CEIL = Function("ceil", Role.KEEPING, np.ceil)
ROUND_HALF_EVEN = Function("round_even", Role.KEEPING, np.rint)
ROUND_HALF_AWAY = Function("round", Role.KEEPING, _round_half_away)

MAXIMUM = _pick("maximum", np.maximum, np.bitwise_and)
MINIMUM = _pick("minimum", np.minimum, np.bitwise_or)
MAXIMUM_NUMBER = _pick("maxnum", np.fmax, np.bitwise_and)
MINIMUM_NUMBER = _pick("minnum", np.fmin, np.bitwise_or)
CLAMP = Function("clamp", Role.PICK, _clamp)

COMPLEX = Function("complex", Role.KEEPING, _complex)
REAL = Function("real", Role.PART, np.real)
IMAGINARY = Function("imag", Role.PART, np.imag)
CONJUGATE = Function("conj", Role.EXACT, np.conjugate)
ANGLE = Function("angle", Role.ARITHMETIC, np.angle)
