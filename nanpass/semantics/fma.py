"""`a * b + c`, rounded once, from f64 arithmetic alone: NumPy has no fma, and a long double may be an f64.

The product is split into its rounded value and the exact rest. The small parts are added with rounding to
odd, which keeps in the last bit that something was lost, so the one real rounding still goes the right way.
The method is Boldo and Melquiond's.
"""

import math

import numpy as np

from nanpass.scalars.elements import Array

# Between these, no step overflows and no rest underflows.
_LEAST, _GREATEST = 2.0**-900, 2.0**900
_SPLITTER = 2.0**27 + 1


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """For f32 operands, an f64 that rounds to the right f32, or to the right narrower float."""
    with np.errstate(all="ignore"):
        if a.itemsize < 8:
            return _add_to_odd(a.astype(np.float64) * b, c.astype(np.float64))  # this product is exact
        product, rest = _two_product(a, b)
        total, lost = _two_sum(c, product)
        result = np.asarray(total + _add_to_odd(lost, rest))
        a, b, c, product = np.broadcast_arrays(a, b, c, product)
        largest = np.maximum(np.maximum(np.abs(a), np.abs(b)), np.maximum(np.abs(c), np.abs(product)))
        unusual = ~((np.abs(product) > _LEAST) & (largest < _GREATEST))
        if unusual.any():
            result[unusual] = _at_the_edges(a[unusual], b[unusual], c[unusual])
        return result


def _at_the_edges(a: Array, b: Array, c: Array) -> Array:
    """Zeros, NaNs and infs need no rounding. The few others are done one by one, as fractions."""
    from fractions import Fraction  # slow to import

    finite_product = np.isfinite(a) & np.isfinite(b)
    result = np.where(finite_product & ~np.isfinite(c), c, a * b + c)
    for at in np.flatnonzero(finite_product & np.isfinite(c) & (a != 0) & (b != 0)):
        exact = Fraction(a[at]) * Fraction(b[at]) + Fraction(c[at])
        try:
            result[at] = float(exact)
        except OverflowError:
            result[at] = math.inf if exact > 0 else -math.inf
    return result


def _two_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lacks."""
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def _two_product(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded product, and exactly what it lacks. Halves of 26 bits multiply without error."""
    (x_high, x_low), (y_high, y_low), product = _halves(x), _halves(y), x * y
    return product, ((x_high * y_high - product) + x_high * y_low + x_low * y_high) + x_low * y_low


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * _SPLITTER
    high = scaled - (scaled - x)
    return high, x - high


def _add_to_odd(x: Array, y: Array) -> Array:
    """The sum if it is exact, and else whichever of the two floats around it has an odd last bit."""
    total, lost = map(np.asarray, _two_sum(x, y))
    is_even = total.view(np.int64) & 1 == 0
    nudged = is_even & (lost != 0) & np.isfinite(total)
    return np.where(nudged, np.nextafter(total, np.copysign(np.inf, lost)), total) if nudged.any() else total
