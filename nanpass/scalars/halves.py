"""f16 to f32 and back, on the bits. NumPy's own casts take a branch an element, and crawl on subnormals."""

from functools import cache

import numpy as np

from nanpass.scalars.blocks import map_blocks
from nanpass.scalars.elements import FLOATS, Array, DType

_F16, _F32 = FLOATS["f16"], FLOATS["f32"]
_BLOCK = 1 << 15

# Bits of an f32.
_MAGNITUDE, _INF = np.int32(0x7FFFFFFF), np.int32(0x7F800000)
_LEAST_NORMAL_F16, _PAST_F16 = (127 - 14) << 23, (127 + 16) << 23
# 13 binades up, the last place of an f32 is that of the f16. The 0x800 turns the f32's bias into the f16's.
_TO_ROUNDER = np.int32((13 << 23) + 0x800)


def widen_by_table(array: Array) -> Array:
    """Floats of one or two bytes as f32."""
    table = _table(array.dtype)

    def look_up(source: Array, target: Array) -> None:
        table.take(source.astype(np.intp), out=target, mode="wrap")  # the other modes are slower

    return map_blocks(look_up, array.view(f"u{array.itemsize}"), _F32, _BLOCK)


@cache
def _table(dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(_F32)


def round_to_f16(array: Array) -> Array:
    return map_blocks(_round_block, array, _F16, _BLOCK)


def _round_block(source: Array, target: Array) -> None:
    """Adding a large power of two makes the processor do the rounding, and leaves the f16 in the low bits."""
    bits = source.view(np.int32) & _MAGNITUDE
    greatest = np.maximum.reduce(bits)
    if greatest > _PAST_F16:
        np.minimum(bits, _repeated(_PAST_F16)[: bits.size], out=bits)
    rounder = bits & _INF
    np.maximum(rounder, _repeated(_LEAST_NORMAL_F16)[: bits.size], out=rounder)
    rounder += _TO_ROUNDER
    np.add(bits.view(_F32), rounder.view(_F32), out=bits.view(_F32))
    bits += np.right_shift(bits, 13, out=rounder)
    halves = target.view(np.uint16)
    halves[...] = bits
    halves |= np.signbit(source) * np.uint16(0x8000)
    if greatest > _INF:
        np.copyto(target, source, casting="same_kind", where=np.isnan(source))


@cache
def _repeated(bits: int) -> Array:
    """NumPy vectorises `maximum` of two arrays, but not of an array and a scalar."""
    return np.full(_BLOCK, bits, np.int32)
