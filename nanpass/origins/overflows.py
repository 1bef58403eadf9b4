"""Whether an origin made its elements by overflowing."""

import numpy as np

from nanpass.origins.kinds import Fault
from nanpass.origins.marks import Origin
from nanpass.origins.samples import sample
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import FLOATS, Array, can_be_bad
from nanpass.scalars.scan import all_finite
from nanpass.semantics.function import Reason
from nanpass.semantics.roles import Role


def overflowed(origin: Origin) -> bool | None:
    """None if that cannot be told, as of an opaque kernel."""
    function, role = origin.primitive.function if origin.primitive else None, origin.role
    if role.folds_elements:
        has_terms = bool(origin.operands[0].size)
        return has_terms and (origin.fault is not Fault.NAN or not any(map(_has_inf, origin.operands)))
    if role is not Role.CAST and function is None:
        return None
    mask = origin.mask
    if function is not None and function.poles is not None:  # other elements may have overflowed
        mask = mask * ~np.asarray(function.poles(*map(widen, origin.operands)))
    if not mask.any():
        return False
    operands = sample(origin, int(mask.max())).operands
    if not operands or not all(all_finite(np.asarray(operand)) for operand in operands):
        return False
    if function is None:
        return origin.result.dtype != FLOATS["f8E8M0FNU"] or bool(operands[0] > 0)
    reason = function.why_bad(operands, origin.result.dtype)
    return None if reason is Reason.UNKNOWN else reason is Reason.OVERFLOW


def _has_inf(array: Array) -> bool:
    return can_be_bad(array.dtype) and bool(np.isinf(widen(array)).any())
