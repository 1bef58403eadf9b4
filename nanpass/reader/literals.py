"""MLIR's number literals as exact bytes. Each function raises ValueError with a message for the user."""

import math
import re
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from nanpass.ir.constants import from_bytes
from nanpass.ir.formatting import nest
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, FLOATS, UNSIGNED, Array, DType, bit_width, is_float, mlir_name

NUMBER = r"-?\s*(?:0x[0-9A-Fa-f]++|[0-9]++(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?)?)"
_LITERAL = re.compile(NUMBER + "|true|false")
_E8M0 = FLOATS["f8E8M0FNU"]


def dense_bytes(body: str, shape: Sequence[int], dtype: DType) -> bytes:
    """The body of `dense<>`: every element, or the one of a splat."""
    count = math.prod(shape)
    if body.startswith('"'):
        return _hex_bytes(body, count, dtype)
    literals = _LITERAL.findall(body)
    layout = "".join(_LITERAL.sub("x", body).split())
    item = "(x,x)" if dtype.kind == "c" else "x"
    if count == 0 and not layout.strip("[],"):
        return b""
    found = len(literals) // item.count("x")
    if layout != item and (found != count or not found or layout != nest([item] * count, shape, ",")):
        raise ValueError(f"these are not elements of shape [{', '.join(map(str, shape))}]")
    return elements(literals, ml_dtypes.finfo(dtype).dtype if dtype.kind == "c" else dtype).tobytes()


def elements(literals: Sequence[str], dtype: DType) -> Array:
    literals = ["".join(literal.split()) for literal in literals]
    return _floats(literals, dtype) if is_float(dtype) else _integers(literals, dtype)


def _floats(literals: Sequence[str], dtype: DType) -> Array:
    """A hex literal is the bit pattern. MLIR reads a decimal one as an f64, then rounds that."""
    if "true" in literals or "false" in literals:
        raise ValueError(f"expected a number of type {mlir_name(dtype)}")
    wide = np.array([1.0 if "x" in literal else float(literal) for literal in literals])
    values = _powers_of_two(wide) if dtype == _E8M0 else round_to(wide, dtype)
    bits = values.view(UNSIGNED[8 * dtype.itemsize])
    for index, literal in enumerate(literals):
        if "x" in literal:
            if literal.startswith("-") or int(literal, 16) >> bit_width(dtype):
                raise ValueError(f"{literal} is not a bit pattern of {mlir_name(dtype)}")
            bits[index] = int(literal, 16)
    return values


def _powers_of_two(values: Array) -> Array:
    """E8M0 as MLIR rounds it. ml_dtypes rounds anything above the smallest value up."""
    if np.signbit(values).any():
        raise ValueError("f8E8M0FNU has no sign")
    fraction, exponent = np.frexp(np.clip(values, 2.0**-127, 2.0**128))
    return np.asarray(exponent + 126 + (fraction >= 0.75)).astype(np.uint8).view(_E8M0)


def _integers(literals: Sequence[str], dtype: DType) -> Array:
    width = bit_width(dtype)
    lowest = 0 if dtype in UNSIGNED.values() else -(1 << width - 1)
    values = []
    for literal in literals:
        if literal in ("true", "false") and dtype == BOOL:
            value = int(literal == "true")
        elif "." in literal or literal in ("true", "false"):
            raise ValueError(f"expected an integer, not {literal}")
        else:
            value = int(literal, 16 if "x" in literal else 10)
        if not lowest <= value < 1 << width:
            raise ValueError(f"{literal} is out of range for {mlir_name(dtype)}")
        values.append(value % (1 << width))
    return np.array(values, UNSIGNED[8 * dtype.itemsize]).view(dtype)


def _hex_bytes(body: str, count: int, dtype: DType) -> bytes:
    try:
        if not body.startswith('"0x'):
            raise ValueError
        data = bytes.fromhex(body[3:-1])
    except ValueError:
        raise ValueError('expected a string of hex digits that starts with "0x"') from None
    return raw_bytes(data, count, dtype)


def raw_bytes(data: bytes, count: int, dtype: DType) -> bytes:
    """The bytes of a hex string: every element, or the one of a splat."""
    if dtype == BOOL and len(data) == (count + 7) // 8:  # up to MLIR 22, i1 is packed
        return np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little").tobytes()
    if len(data) not in (dtype.itemsize, count * dtype.itemsize):
        raise ValueError(f"{count:,} elements of {mlir_name(dtype)} do not take {len(data):,} bytes")
    return data if bit_width(dtype) >= 8 else from_bytes(data, dtype).tobytes()
