"""The primitives that compare, test and select, element by element."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.primitives import Outcomes, Primitive
from nanpass.interpreter.rows import Row, primitive, rounded
from nanpass.ir.types import dtype_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, SIGNED, Array
from nanpass.semantics.bits import as_signed, native
from nanpass.semantics.classification import tested_by_comparison
from nanpass.semantics.ordering import RELATIONS, select, spread
from nanpass.semantics.roles import Role

OUTCOMES = {
    "eq": Outcomes(False, True, False, False),
    "ne": Outcomes(True, False, True, True),
    "lt": Outcomes(True, False, False, False),
    "le": Outcomes(True, True, False, False),
    "gt": Outcomes(False, False, True, False),
    "ge": Outcomes(False, True, True, False),
    "one": Outcomes(True, False, True, False),
    "ueq": Outcomes(False, True, False, True),
    "ord": Outcomes(True, True, True, False),
    "uno": Outcomes(False, False, False, True),
}


def comparison(
    op: Operation, relation: str, key: Callable[[Array], Array] = native, *, negated: bool = False
) -> Primitive:
    """Compares the keys of `op`'s two operands. Only "ne" is true of a NaN, before any negation."""
    ufunc = RELATIONS[relation]

    def kernel(lhs: Array, rhs: Array) -> Array:
        result = ufunc(widen(key(compact(lhs))), widen(key(compact(rhs))))
        return spread(np.asarray(~result if negated else result), lhs, rhs)

    dtype = dtype_of(op.operands[0].type)
    is_numeric = key is native or (key is as_signed and dtype in SIGNED.values())
    less, equal, greater, unordered = (truth != negated for truth in OUTCOMES[relation][:4])
    return comparing(op, relation, kernel, Outcomes(less, equal, greater, unordered, is_numeric))


def comparing(
    op: Operation, predicate: str, kernel: Callable[[Array, Array], Array], outcomes: Outcomes | None = None
) -> Primitive:
    """A comparison, or a test if the op alone shows it to be one."""
    lhs, rhs = op.operands
    is_test = dtype_of(lhs.type).kind not in "biu" and tested_by_comparison(predicate, with_itself=lhs is rhs)
    role = Role.TEST if is_test else Role.COMPARE
    return Primitive(role, kernel, predicate=predicate, outcomes=outcomes or OUTCOMES[predicate])


def float_test(function: Callable[..., Any]) -> Primitive:
    return Primitive(Role.TEST, rounded(function, BOOL))


def _is_normal(op: Operation) -> Primitive:
    smallest = float(ml_dtypes.finfo(dtype_of(op.operands[0].type)).smallest_normal)
    return float_test(lambda x: np.isfinite(x) & (np.abs(x) >= smallest))


SELECT = primitive(Role.SELECT, lambda op: select, lanewise=True)
IS_NORMAL = Row(Role.TEST, _is_normal, lanewise=True)
