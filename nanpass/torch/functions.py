"""The mathematical function that an ATen operator computes, and MLIR's name for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from xdsl.ir import Attribute

from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import is_float, is_integer
from nanpass.semantics import arithmetic, classification, special, transcendental
from nanpass.semantics.function import Function
from nanpass.torch.arrays import to_array, to_tensor
from nanpass.torch.operators import Operator

_IN_MATH = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc sin cos tan asin acos atan atan2 sinh cosh"
)
_IN_MATH += " tanh asinh acosh atanh"


def _by_torch(function: Function, kernel: Any) -> Function:
    """SciPy, which the function's own kernel needs, may be missing."""
    return replace(function, kernel=lambda *arrays: to_array(kernel(*map(to_tensor, arrays))))


# The function, and the op that MLIR has for it on floats.
FUNCTIONS: dict[str, tuple[Function, str | None]] = {
    **{name: (getattr(transcendental, name.upper()), f"math.{name}") for name in _IN_MATH.split()},
    "add": (arithmetic.ADD, "arith.addf"),
    "sub": (arithmetic.SUBTRACT, "arith.subf"),
    "mul": (arithmetic.MULTIPLY, "arith.mulf"),
    "div": (arithmetic.DIVIDE, "arith.divf"),
    "reciprocal": (arithmetic.RECIPROCAL, "arith.divf"),
    "fmod": (arithmetic.REMAINDER, "arith.remf"),
    "remainder": (replace(arithmetic.REMAINDER, kernel=np.remainder), "arith.remf"),
    "pow": (arithmetic.POWER, "math.powf"),
    "neg": (arithmetic.NEGATE, "arith.negf"),
    "abs": (arithmetic.MAGNITUDE, "math.absf"),
    "sign": (arithmetic.SIGN, None),
    "copysign": (arithmetic.COPY_SIGN, "math.copysign"),
    "nextafter": (arithmetic.NEXT_AFTER, None),
    "floor": (arithmetic.FLOOR, "math.floor"),
    "ceil": (arithmetic.CEIL, "math.ceil"),
    "trunc": (arithmetic.TRUNCATE, "math.trunc"),
    "round": (arithmetic.ROUND_HALF_EVEN, "math.roundeven"),
    "maximum": (arithmetic.MAXIMUM, "arith.maximumf"),
    "minimum": (arithmetic.MINIMUM, "arith.minimumf"),
    "clamp_min": (arithmetic.MAXIMUM, "arith.maximumf"),
    "clamp_max": (arithmetic.MINIMUM, "arith.minimumf"),
    "fmax": (arithmetic.MAXIMUM_NUMBER, "arith.maxnumf"),
    "fmin": (arithmetic.MINIMUM_NUMBER, "arith.minnumf"),
    "complex": (arithmetic.COMPLEX, None),
    "angle": (arithmetic.ANGLE, None),
    "sigmoid": (transcendental.LOGISTIC, None),
    "logaddexp": (transcendental.LOG_ADD_EXP, None),
    "logaddexp2": (transcendental.LOG_ADD_EXP2, None),
    "erfinv": (_by_torch(special.ERF_INV, torch.erfinv), None),
    "lgamma": (_by_torch(special.LGAMMA, torch.lgamma), None),
    "digamma": (_by_torch(special.DIGAMMA, torch.digamma), None),
    "isnan": (classification.IS_NAN, "math.isnan"),
    "isinf": (classification.IS_INF, "math.isinf"),
    "isposinf": (classification.IS_POSITIVE_INF, None),
    "isneginf": (classification.IS_NEGATIVE_INF, None),
}


def plain_function(operator: Operator, arguments: Mapping[str, Any]) -> tuple[Function, str | None] | None:
    """None too if an option makes the operator compute something else."""
    is_plain = arguments.get("alpha", 1) == 1 and arguments.get("rounding_mode") is None
    is_plain = is_plain and "decimals" not in arguments and not operator.is_foreach
    return FUNCTIONS.get(operator.base) if is_plain else None


def name_in_mlir(
    operator: Operator, arguments: Mapping[str, Any], operands: Sequence[Attribute], result: Attribute
) -> str | None:
    """The name of the op of `arith` or `math` that does the same, under which it is reported."""
    if operator.base in ("_to_copy", "copy") and len(operands) == 1:
        source, target = dtype_of(operands[0]), dtype_of(result)
        if is_float(source) and is_integer(target):
            return "arith.fptoui" if target.kind == "u" else "arith.fptosi"
        if is_float(target) and source != target and source.kind != "c":
            narrows = source.itemsize >= target.itemsize
            return "arith.sitofp" if not is_float(source) else "arith.truncf" if narrows else "arith.extf"
    found = plain_function(operator, arguments)
    return found[1] if found and is_float(dtype_of(result)) else None
