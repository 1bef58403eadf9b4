"""Whether a repaired program's results are those of a wider run, as far as its own types allow."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.repair.op_graph import float_results
from nanpass.scalars.closeness import epsilon
from nanpass.scalars.conversion import as_double
from nanpass.scalars.e8m0 import DTYPE as E8M0
from nanpass.scalars.elements import FLOATS, Array, is_float, is_integer

_NEGLIGIBLE = 1e-3


def tolerance(ops: Iterable[Operation]) -> float:
    """Rounding may cost a program half the digits of its narrowest type."""
    types = {dtype for op in ops for dtype in float_results(op) if is_float(dtype)} - {E8M0}
    return math.sqrt(max(map(epsilon, {*types, FLOATS["f32"]})))


def distance(results: Sequence[Array], reference: Sequence[Array]) -> float:
    """The largest difference in any result, as a share of that result's largest magnitude."""
    largest = max(
        (_peak(as_double(array)) for array in reference if not is_integer(array.dtype)), default=0.0
    )
    with np.errstate(all="ignore"):
        pairs = zip(map(as_double, results), map(as_double, reference), strict=True)
        return max((_distance(*pair, largest) for pair in pairs), default=0.0)


def _distance(got: Array, wanted: Array, largest: float) -> float:
    # Both runs are quiet, so an element that is not finite is one that the user allows.
    if got.shape != wanted.shape or not np.isfinite(got[np.isfinite(wanted)]).all():
        return math.inf
    error, scale = _peak(got - wanted), _peak(wanted)
    # What is truly 0, as the gradient of a bias before a normalisation is, comes out as rounding noise.
    if error == 0 or (scale <= _NEGLIGIBLE * error and error <= _NEGLIGIBLE * largest):
        return 0.0
    return error / scale if scale else math.inf


def _peak(array: Array) -> float:
    return float(np.max(np.abs(array), where=np.isfinite(array), initial=0))
