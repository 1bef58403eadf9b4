"""The predicates of `arith.cmpf` and `arith.cmpi`, which LLVM's `fcmp` and `icmp` number alike; and other
dialects' in those words.
"""

from collections.abc import Callable

from xdsl.ir import Operation

from nanpass.ir.attributes import attribute, decoded, enum_case
from nanpass.ir.ops import op_name

_RELATIONS = ("eq", "gt", "ge", "lt", "le", "ne")
# On a NaN, the `o` ones are false and the `u` ones true.
FLOAT_PREDICATES = (
    "false",
    *(f"o{r}" for r in _RELATIONS),
    "ord",
    *(f"u{r}" for r in _RELATIONS),
    "uno",
    "true",
)
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
C_PREDICATES = ("oeq", "une", "olt", "ole", "ogt", "oge")

_BY_OP = {
    **dict.fromkeys(("arith.cmpf", "llvm.fcmp"), FLOAT_PREDICATES),
    **dict.fromkeys(("arith.cmpi", "llvm.icmp"), INTEGER_PREDICATES),
}


def predicate_of(op: Operation) -> str:
    """Empty for any other op."""
    names = _BY_OP.get(op_name(op))
    return "" if names is None else str(names[decoded(op, "predicate")])


def ieee_predicate(relation: str) -> str:
    return "une" if relation == "ne" else f"o{relation}"


def hlo_predicate(op: Operation) -> str | None:
    if enum_case(attribute(op, "compare_type") or "FLOAT") == "TOTALORDER":
        return None
    return ieee_predicate(enum_case(decoded(op, "comparison_direction")).lower())


def emitc_predicate(op: Operation) -> str | None:
    """None for the three-way comparison."""
    number = decoded(op, "predicate")
    return C_PREDICATES[number] if number < len(C_PREDICATES) else None


def the_predicate(predicate: str) -> Callable[[Operation], str]:
    """For an op that has only one."""
    return lambda op: predicate
