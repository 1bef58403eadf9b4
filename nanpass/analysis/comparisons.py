"""Float comparisons, selects and constants in one form, whichever dialect spells them."""

from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.bad_constants import constant_array
from nanpass.ir.attributes import attribute, decoded, enum_case
from nanpass.ir.build.emitc import C_PREDICATES
from nanpass.ir.ops import op_name
from nanpass.ir.predicates import predicate_of

_ONE_PREDICATE = {"tosa.equal": "oeq", "tosa.greater": "ogt", "tosa.greater_equal": "oge"}
_ONE_PREDICATE |= {"complex.eq": "oeq", "complex.neq": "une"}
_ONE_PREDICATE |= {"spirv.Unordered": "uno", "spirv.Ordered": "ord"}
_SPIRV_RELATIONS = {"Equal": "eq", "NotEqual": "ne", "LessThan": "lt", "GreaterThan": "gt"}
_SPIRV_RELATIONS |= {"LessThanEqual": "le", "GreaterThanEqual": "ge"}
_ONE_PREDICATE |= {
    f"spirv.F{order}{word}": order[0].lower() + relation
    for order in ("Ord", "Unord")
    for word, relation in _SPIRV_RELATIONS.items()
}
_HLO_COMPARES = ("stablehlo.compare", "mhlo.compare")
_IS_NAN = ("math.isnan", "nanpass.is_nan", "spirv.IsNan")
_IS_FINITE = ("math.isfinite", "stablehlo.is_finite", "mhlo.is_finite", "spirv.IsFinite")
_DIALECTS = ("arith", "stablehlo", "mhlo", "nanpass")
_SELECTS = {f"{name}.select" for name in (*_DIALECTS, "llvm", "tosa")} | {"spirv.Select", "emitc.conditional"}
_CONSTANTS = {f"{name}.constant" for name in (*_DIALECTS, "llvm.mlir", "emitc")}
_CONSTANTS |= {"tosa.const", "spirv.Constant"}
_SPLATS = ("tensor.splat", "vector.broadcast", "stablehlo.broadcast_in_dim", "nanpass.fill")
_CLAMPS = ("stablehlo.clamp", "mhlo.clamp")


class FloatComparison(NamedTuple):
    predicate: str
    lhs: SSAValue
    rhs: SSAValue


def producer(value: SSAValue) -> tuple[str, Operation] | tuple[None, None]:
    return (op_name(value.op), value.op) if isinstance(value, OpResult) else (None, None)


def is_select(op: Operation) -> bool:
    """Its operands are the condition, the value if true and the value if false."""
    return op_name(op) in _SELECTS


def comparison(op: Operation) -> FloatComparison | None:
    name = op_name(op)
    if name in ("arith.cmpf", "llvm.fcmp"):
        predicate = predicate_of(op)
    elif name in _HLO_COMPARES and enum_case(attribute(op, "compare_type") or "FLOAT") != "TOTALORDER":
        predicate = _ieee(enum_case(decoded(op, "comparison_direction")).lower())
    elif name == "nanpass.compare":
        predicate = _ieee(decoded(op, "predicate"))
    elif name == "emitc.cmp" and decoded(op, "predicate") < len(C_PREDICATES):
        predicate = C_PREDICATES[decoded(op, "predicate")]
    elif name in _IS_NAN:
        return FloatComparison("uno", op.operands[0], op.operands[0])
    elif name in _ONE_PREDICATE:
        predicate = _ONE_PREDICATE[name]
    else:
        return None
    return FloatComparison(predicate, *op.operands)


def _ieee(relation: str) -> str:
    return "une" if relation == "ne" else f"o{relation}"


def outcome_on_nan(condition: SSAValue, value: SSAValue) -> bool | None:
    """What the condition gives where `value` is NaN, if it is a test of that value."""
    name, op = producer(condition)
    if op is None:
        return None
    if name in _IS_FINITE:
        return False if op.operands[0] is value else None
    found = comparison(op)
    if found is None or value not in (found.lhs, found.rhs):
        return None
    return found.predicate[0] in "ut"


def constant_number(value: SSAValue) -> float | None:
    """The one float that every element of the value is known to be."""
    name, op = producer(value)
    while op is not None and (name in _SPLATS or (name in _CLAMPS and op.operands[0] is op.operands[2])):
        name, op = producer(op.operands[0])
    if op is None or name not in _CONSTANTS:
        return None
    array = constant_array(attribute(op, "values" if name == "tosa.const" else "value"))
    if array is None or not array.size or array.dtype.kind == "c":
        return None
    first = array.flat[0]
    return float(first) if array.size == 1 or (array == first).all() else None
