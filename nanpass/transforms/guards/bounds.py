"""An integer type's range, as seen from a float type."""

from typing import NamedTuple

import ml_dtypes
from xdsl.ir import Attribute

from nanpass.ir.types import dtype_of


class IntegerRange(NamedTuple):
    low: int
    high: int


def integer_range(width: int, unsigned: bool) -> IntegerRange:
    if unsigned:
        return IntegerRange(0, 2**width - 1)
    return IntegerRange(-(2 ** (width - 1)), 2 ** (width - 1) - 1)


def float_range(integers: IntegerRange, float_type: Attribute) -> tuple[float | None, float]:
    """The least and the greatest float within the range: 2^31-1 is no f32, and f16 ends at 65504.

    The least is None for E8M0, whose values are all positive.
    """
    info = ml_dtypes.finfo(dtype_of(float_type))

    def toward_zero(magnitude: int) -> float:
        dropped = max(0, magnitude.bit_length() - (info.nmant + 1))
        return float(min(magnitude >> dropped << dropped, float(info.max)))

    low = None if float(info.min) > 0 else 0.0 - toward_zero(-integers.low)
    return low, toward_zero(integers.high)
