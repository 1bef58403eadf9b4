"""What one op may do to a bad element, as far as that can be told before the program runs."""

import ml_dtypes
import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.checkable import (
    may_be_bad,
    scalar_suspects,
)
from nanpass.analysis.flow import Flow
from nanpass.errors import NanpassError
from nanpass.interpreter.body import prepare_step
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import role_of
from nanpass.ir.ops import enclosing, op_name
from nanpass.ir.types import dtype_of, optional_dtype
from nanpass.scalars.elements import DType, is_float, is_integer
from nanpass.semantics.roles import Role


def primitive_of(op: Operation) -> Primitive | None:
    """It can say more than the op's role does: that a comparison tests for NaN, or what a cast can hold."""
    try:
        action = None if op.regions else prepare_step(op).action
    except NanpassError:
        return None
    return action if isinstance(action, Primitive) else None


def may_destroy(op: Operation, role: Role, primitive: Primitive | None) -> bool:
    if op.regions and role.computes_in_body:
        return False  # the ops of its body answer for it
    if primitive is not None and primitive.role is Role.TEST:
        return False
    if enclosing(op, lambda parent: role_of(parent) is Role.SORT):
        return False  # the sort answers for its comparator
    if not all(map(may_be_bad, op.results)):
        return True
    if primitive is None:
        return not role.keeps_bad
    if primitive.role is Role.CAST:
        return not _keeps_bad_elements(primitive, dtype_of(op.operands[0].type))
    return not primitive.keeps_bad


def may_be_elided(op: Operation) -> bool:
    """On a GPU, XLA deletes a narrowing cast together with the widening one after it, and so its overflow."""
    if op_name(op) != "stablehlo.convert":
        return False
    source, target = (optional_dtype(value.type) for value in (op.operands[0], op.results[0]))
    return source is not None and target is not None and source.itemsize < target.itemsize


def _keeps_bad_elements(cast: Primitive, dtype: DType) -> bool:
    """A cast that saturates does not, nor one from complex to real."""
    with np.errstate(all="ignore"):
        return (
            is_float(dtype) and not np.isfinite(cast.kernel(np.array([np.nan, np.inf, -np.inf], dtype))).any()
        )


def only_hands_on(op: Operation, role: Role) -> bool:
    """Whether each bad element of a result is one of `float_inputs`, or a constant in the op's body."""
    if not op.regions:
        return role.only_passes_bad and role is not Role.MEMORY
    return not role.has_opaque_regions and not scalar_suspects(op)


def is_used_integer(result: OpResult) -> bool:
    dtype = optional_dtype(result.type)
    return result.first_use is not None and dtype is not None and is_integer(dtype)


def farthest_held(cast: Primitive, dtype: DType, sign: int) -> float:
    """The float of that sign and the largest magnitude that the cast can hold, by bisecting its bits."""
    assert cast.holds is not None
    limits, bits = ml_dtypes.finfo(dtype), f"u{dtype.itemsize}"
    if sign < 0 < limits.min:
        return float(limits.min)

    def number(pattern: int) -> float:
        return sign * float(np.array(pattern, bits).view(dtype))

    held, beyond = 0, int(np.array(limits.max, dtype).view(bits)) + 1
    while beyond - held > 1:
        middle = (held + beyond) // 2
        held, beyond = (middle, beyond) if cast.holds(np.array(number(middle), dtype)) else (held, middle)
    return number(held)


def condition_sources(
    condition: SSAValue, flow: Flow, seen: set[SSAValue]
) -> tuple[list[SSAValue], list[Operation]]:
    """The floats that it is computed from, and the casts on the way. It does not look behind those `seen`."""
    pending, floats, casts = [condition], [], []
    while pending:
        value = pending.pop()
        if may_be_bad(value):
            floats.append(value)
        elif value not in seen:
            seen.add(value)
            op = value.op if isinstance(value, OpResult) else None
            casts += [op] if op is not None and role_of(op) is Role.CAST else []
            pending += flow.sources(value) or (() if op is None else op.operands)
    return floats, casts
