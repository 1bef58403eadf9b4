"""Asking on purpose whether an element is a NaN or an inf, which is no fault."""

import numpy as np

from nanpass.scalars.scan import Bad
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

IS_FINITE = Function("isfinite", Role.TEST, np.isfinite)
IS_NAN = Function("isnan", Role.TEST, np.isnan)
IS_INF = Function("isinf", Role.TEST, np.isinf)
IS_POSITIVE_INF = Function("isposinf", Role.TEST, np.isposinf)
IS_NEGATIVE_INF = Function("isneginf", Role.TEST, np.isneginf)


def tested_by_comparison(
    predicate: str, *, with_itself: bool, with_inf: bool = False, of_magnitude: bool = False
) -> Bad:
    """Which bad values of `x` a comparison of floats looks for on purpose.

    `predicate` is as in `arith.cmpf`, with or without the `o` or `u` in front of a relation. `with_itself`
    says that the other side is `x` too, `with_inf` that it is an inf which the program gave, and
    `of_magnitude` that `x` is the result of an `abs`.

        x != x, uno(x, y)       both: these have no other use
        x == inf, abs(x) < inf  both: these ask whether x is finite
        x < inf                 an inf only: in `x < best`, with `best` still inf, a NaN is lost by accident
    """
    if with_itself or predicate in ("uno", "ord"):
        return Bad.ANY
    if not with_inf:
        return Bad.NONE
    return Bad.ANY if predicate[-2:] in ("eq", "ne") or of_magnitude else Bad.INF
