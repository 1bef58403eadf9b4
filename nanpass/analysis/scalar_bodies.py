"""The values in a scalar body whose NaN or inf would not show in the op's results.

%root = math.sqrt %x : f32                  // hidden: it can be a NaN,
%whole = arith.fptosi %root : f32 to i32    // and an integer cannot
linalg.yield %whole : i32
"""

import ml_dtypes
import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.checkable import is_suspect, may_be_bad
from nanpass.analysis.comparisons import constant_number
from nanpass.dialects.checks import is_instrumentation
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.ops import walk
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import DType, is_float
from nanpass.semantics.arithmetic import MAXIMUM_NUMBER, MINIMUM_NUMBER
from nanpass.semantics.roles import Role


def hidden_values(op: Operation) -> dict[SSAValue, list[Operation]]:
    """Each hidden value in the op's regions, with the ops that can have made it bad."""
    hidden: dict[SSAValue, list[Operation]] = {}
    makers: dict[SSAValue, list[Operation]] = {}
    for inner in list(walk(op))[1:]:
        if is_instrumentation(inner):
            continue
        if makers and _hides(inner):
            hidden |= {value: makers.pop(value) for value in dict.fromkeys(inner.operands) if value in makers}
        inside = list(walk(inner))
        found = [maker for part in inside for value in part.operands for maker in makers.get(value, ())]
        found += filter(_can_make_bad, inside)
        if found:
            makers |= dict.fromkeys(filter(may_be_bad, inner.results), list(dict.fromkeys(found)))
    return hidden


def _hides(op: Operation) -> bool:
    """A cast, a comparison, a store, or a maximum that passes over a NaN."""
    if op.next_op is None or role_of(op) is Role.SHAPE:
        return False
    return not any(map(may_be_bad, op.results)) or function_of(op) in (MAXIMUM_NUMBER, MINIMUM_NUMBER)


def _can_make_bad(op: Operation) -> bool:
    if not is_suspect(op):
        return False
    if role_of(op) is not Role.CAST:
        return True
    source, target = optional_dtype(op.operands[0].type), optional_dtype(op.results[0].type)
    if source is None or target is None or not is_float(target):
        return True
    number = constant_number(op.operands[0])
    limits = ml_dtypes.finfo(target)
    return float(limits.min) > 0 or (_greatest(source) if number is None else abs(number)) > float(limits.max)


def _greatest(dtype: DType) -> float:
    if dtype == np.bool_:
        return 1
    return float(ml_dtypes.finfo(dtype).max) if is_float(dtype) else 2.0 ** ml_dtypes.iinfo(dtype).bits
