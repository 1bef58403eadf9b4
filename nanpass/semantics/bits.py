"""Integers as bits: widths, signed and unsigned readings, logic, shifts and counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nanpass.scalars.elements import Array, DType, bit_width, is_integer
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


def as_unsigned(array: Array) -> Array:
    """The bits of bools, integers or floats, zero-extended to one of NumPy's own unsigned types."""
    bits, width = array.view(f"u{array.itemsize}"), bit_width(array.dtype)
    return bits if width >= 8 else np.asarray(bits & ((1 << width) - 1))


def as_signed(array: Array) -> Array:
    """The bits, sign-extended to one of NumPy's own signed types. True is -1."""
    bits, spare = array.view(f"i{array.itemsize}"), 8 - bit_width(array.dtype)
    return bits if spare <= 0 else np.asarray((bits << spare) >> spare)


def from_bits(integers: Any, dtype: DType) -> Array:
    """The elements of `dtype` that have the integers' low bits. For an integer type, this wraps."""
    bits, width = np.asarray(integers).astype(f"u{dtype.itemsize}", copy=False), bit_width(dtype)
    return (bits if width >= 8 else np.asarray(bits & ((1 << width) - 1))).view(dtype)


def native(array: Array) -> Array:
    """Sub-byte integers, on which NumPy has few operations, as int8; any other array as it is."""
    return array.astype(np.int8) if array.dtype.kind == "V" and is_integer(array.dtype) else array


def on_native(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(native, operands))


def on_bits(function: Callable[..., Any], *, signed: bool) -> Callable[..., Array]:
    """`function` of integers that are read as signed or as unsigned, whatever their type says. It wraps."""
    read = as_signed if signed else as_unsigned
    return lambda *operands: from_bits(function(*map(read, operands)), operands[0].dtype)


def high_product(lhs: Array, rhs: Array, dtype: DType) -> Array:
    """The upper half of the product at twice the width of `dtype`. The operands' own type gives the sign."""
    width, wide = bit_width(dtype), f"{lhs.dtype.kind}8"
    a, b = lhs.astype(wide), rhs.astype(wide)
    if width < 64:
        return from_bits(a * b >> width, dtype)
    # Long multiplication with digits of 32 bits, of which only the upper ones have a sign.
    a_high, a_low, b_high, b_low = a >> 32, a & 0xFFFFFFFF, b >> 32, b & 0xFFFFFFFF
    middle = a_high * b_low + (a_low * b_low >> 32 & 0xFFFFFFFF)
    carry = a_low * b_high + (middle & 0xFFFFFFFF)
    return from_bits(a_high * b_high + (middle >> 32) + (carry >> 32), dtype)


def _shift(name: str, function: np.ufunc, *, signed: bool) -> Function:
    """An amount that is negative, or not below the width, shifts every bit out."""

    def kernel(value: Array, amount: Array) -> Array:
        bits = as_signed(value) if signed else as_unsigned(value)
        distance = np.minimum(as_unsigned(amount), bit_width(value.dtype)).astype(bits.dtype)
        return from_bits(function(bits, distance), value.dtype)

    return Function(name, Role.ARITHMETIC, kernel)


def _leading_zeros(array: Array) -> Array:
    bits, width = as_unsigned(array), bit_width(array.dtype)
    for doubling in range((width - 1).bit_length()):
        bits = bits | (bits >> (1 << doubling))
    return from_bits(width - np.bitwise_count(bits), array.dtype)


def _trailing_zeros(array: Array) -> Array:
    bits = as_unsigned(array)
    below_lowest_one = ~bits & np.subtract(bits, 1)
    return from_bits(np.minimum(np.bitwise_count(below_lowest_one), bit_width(array.dtype)), array.dtype)


AND = Function("and", Role.LOGIC, on_native(np.bitwise_and), ufunc=np.bitwise_and)
OR = Function("or", Role.LOGIC, on_native(np.bitwise_or), ufunc=np.bitwise_or)
XOR = Function("xor", Role.ARITHMETIC, on_native(np.bitwise_xor), ufunc=np.bitwise_xor)
NOT = Function("not", Role.ARITHMETIC, on_native(np.invert))
SHIFT_LEFT = _shift("shift_left", np.left_shift, signed=False)
SHIFT_RIGHT_LOGICAL = _shift("shift_right_logical", np.right_shift, signed=False)
SHIFT_RIGHT_ARITHMETIC = _shift("shift_right_arithmetic", np.right_shift, signed=True)
POPULATION_COUNT = Function("popcount", Role.ARITHMETIC, on_bits(np.bitwise_count, signed=False))
COUNT_LEADING_ZEROS = Function("clz", Role.ARITHMETIC, _leading_zeros)
COUNT_TRAILING_ZEROS = Function("ctz", Role.ARITHMETIC, _trailing_zeros)
