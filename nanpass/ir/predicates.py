"""The predicates of `arith.cmpf` and `arith.cmpi`, which LLVM's `fcmp` and `icmp` number alike."""

from xdsl.ir import Operation

from nanpass.ir.attributes import decoded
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

_BY_OP = {
    **dict.fromkeys(("arith.cmpf", "llvm.fcmp"), FLOAT_PREDICATES),
    **dict.fromkeys(("arith.cmpi", "llvm.icmp"), INTEGER_PREDICATES),
}


def predicate_of(op: Operation) -> str:
    """Empty for any other op."""
    names = _BY_OP.get(op_name(op))
    return "" if names is None else str(names[decoded(op, "predicate")])
