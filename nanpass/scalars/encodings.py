"""How each float type spells NaN and inf, and the quickest test for them on a flat block."""

import math
from functools import cache

import ml_dtypes
import numpy as np

from nanpass.scalars.elements import FLOATS, Array, DType, can_be_bad, has_inf


class Encoding:
    """Tests by value. This serves the long double, whose bits differ from one machine to the next."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def is_clean(self, block: Array) -> bool:
        return bool(np.isfinite(block).all())

    def classify(self, block: Array) -> tuple[Array, Array]:
        """Which elements are NaN, and which are inf."""
        return np.isnan(block), np.isinf(block)


class _SignAndMagnitude(Encoding):
    """Past the largest magnitude comes inf, if the type has one, and the rest are NaN."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.signed, self.unsigned = dtype, *(np.dtype(f"{k}{dtype.itemsize}") for k in "iu")
        self.sign = 1 << (8 * dtype.itemsize - 1)
        self.largest = int(np.array(ml_dtypes.finfo(dtype).max, dtype).view(self.unsigned))
        self.has_inf = has_inf(dtype)

    def is_clean(self, block: Array) -> bool:
        # As unsigned integers the negative floats are the greatest, and as signed ones the positive.
        greatest = _greatest(block.view(self.unsigned))
        if greatest < self.sign:
            return greatest <= self.largest
        return greatest - self.sign <= self.largest and _greatest(block.view(self.signed)) <= self.largest

    def classify(self, block: Array) -> tuple[Array, Array]:
        magnitude = block.view(self.unsigned) & (self.sign - 1)
        if not self.has_inf:
            return magnitude > self.largest, np.zeros(block.shape, np.bool_)
        return magnitude > self.largest + 1, magnitude == self.largest + 1


class _F32(_SignAndMagnitude):
    def is_clean(self, block: Array) -> bool:
        # A finite sum of squares proves in one read what the bits take two for. `vdot` never warns.
        return math.isfinite(np.vdot(block, block)) or super().is_clean(block)


class _OneNan(Encoding):
    """No inf, and one NaN: the least signed byte in an FNUZ type, the greatest unsigned byte in E8M0."""

    def __init__(self, dtype: DType) -> None:
        self.dtype, self.is_e8m0 = dtype, dtype == FLOATS["f8E8M0FNU"]

    def is_clean(self, block: Array) -> bool:
        if self.is_e8m0:
            return _greatest(block.view(np.uint8)) < 0xFF
        return int(np.minimum.reduce(block.view(np.int8))) > -0x80

    def classify(self, block: Array) -> tuple[Array, Array]:
        return block.view(np.uint8) == (0xFF if self.is_e8m0 else 0x80), np.zeros(block.shape, np.bool_)


def _greatest(integers: Array) -> int:
    # `argmax` is the quicker to call, but it copies a read-only array.
    return int(integers.item(integers.argmax()) if integers.size < 2048 else np.maximum.reduce(integers))


@cache
def encoding_of(dtype: DType) -> Encoding | None:
    """For a complex type, that of its parts. None for a type with neither NaN nor inf."""
    if dtype.kind == "c":
        return encoding_of(np.finfo(dtype).dtype)
    dtype = np.dtype(dtype.type)  # in the machine's byte order
    if not can_be_bad(dtype):
        return Encoding(dtype) if dtype.kind == "f" else None
    if dtype.name.endswith(("fnuz", "fnu")):
        return _OneNan(dtype)
    return _F32(dtype) if dtype == FLOATS["f32"] else _SignAndMagnitude(dtype)
