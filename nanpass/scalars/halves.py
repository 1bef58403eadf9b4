"""f16 to f32 and back, on the bits. NumPy's own casts take a branch an element, and crawl on subnormals."""

from functools import cache

import numpy as np

from nanpass.scalars.blocks import map_blocks
from nanpass.scalars.elements import FLOATS, Array, DType

_F16, _F32 = FLOATS["f16"], FLOATS["f32"]
_BLOCK = 1 << 16

# Bits of an f32.
_INF, _PAST_F16 = 0x7F800000, (127 + 16) << 23
_LEAST_F16_EXPONENT = 127 - 14
# The rounder of an exponent is `exponent * _SPREAD + _OFFSET`. It lies 13 binades up, where the last place of
# an f32 is that of the f16, and its low bits hold the f16's exponent.
_SPREAD = np.int32((1 << 23) + (1 << 10))
_OFFSET = np.int32((13 << 23) + (-_LEAST_F16_EXPONENT << 10) % (1 << 16))


@cache
def every_value(dtype: DType) -> Array:
    """Of a float type of one or two bytes: each bit pattern in turn, as f32."""
    with np.errstate(all="ignore"):
        values = np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(_F32)
    values.flags.writeable = False
    return values


def look_up(table: Array, array: Array) -> Array:
    """For each element, the entry of `table` that stands where `every_value` has that element."""

    def convert(source: Array, target: Array) -> None:
        table.take(source.astype(np.intp), out=target, mode="wrap")  # the other modes are slower

    return map_blocks(convert, array.view(f"u{array.itemsize}"), table.dtype, _BLOCK)


def round_to_f16(array: Array) -> Array:
    return map_blocks(_round_block, array, _F16, _BLOCK)


def _round_block(source: Array, target: Array) -> None:
    """Adding a large number makes the processor do the rounding, and leaves the f16 in the low bits."""
    magnitude = np.abs(source)
    bits = magnitude.view(np.int32)
    greatest = np.maximum.reduce(bits)
    if greatest > _PAST_F16:
        np.minimum(bits, _repeated(_PAST_F16)[: bits.size], out=bits)
    rounder = bits >> 23
    np.maximum(rounder, _repeated(_LEAST_F16_EXPONENT)[: bits.size], out=rounder)
    rounder *= _SPREAD
    rounder += _OFFSET
    magnitude += rounder.view(_F32)
    halves = target.view(np.uint16)
    halves[...] = bits
    halves |= np.signbit(source) * np.uint16(0x8000)
    if greatest > _INF:
        np.copyto(target, source, casting="same_kind", where=np.isnan(source))


@cache
def _repeated(number: int) -> Array:
    """NumPy vectorises `maximum` of two arrays, but not of an array and a scalar."""
    return np.full(_BLOCK, number, np.int32)
