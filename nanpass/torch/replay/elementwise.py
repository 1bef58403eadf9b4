"""The ATen operators that work element by element, by the function that each computes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from xdsl.ir import Attribute

from nanpass.interpreter.kernels.casts import cast
from nanpass.interpreter.kernels.comparison import comparing
from nanpass.interpreter.primitives import Primitive
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import BOOL, Array, is_float, is_integer
from nanpass.semantics import arithmetic, classification, special, transcendental
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import RELATIONS
from nanpass.semantics.roles import Role
from nanpass.torch.arrays import to_array, to_tensor
from nanpass.torch.operators import Operator
from nanpass.torch.replay.foreign import foreign
from nanpass.torch.replay.kernels import Described, Kernel

_IN_MATH = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc sin cos tan asin acos atan atan2 sinh cosh"
)
_IN_MATH += " tanh asinh acosh atanh"


def _by_torch(function: Function, kernel: Any) -> Function:
    """SciPy, which the function's own kernel needs, may be missing."""
    return replace(function, kernel=lambda *arrays: to_array(kernel(*map(to_tensor, arrays))))


def _log_add_exp(name: str, kernel: np.ufunc) -> Function:
    return Function(name, Role.ARITHMETIC, kernel)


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
    "logaddexp": (_log_add_exp("logaddexp", np.logaddexp), None),
    "logaddexp2": (_log_add_exp("logaddexp2", np.logaddexp2), None),
    "erfinv": (_by_torch(special.ERF_INV, torch.erfinv), None),
    "lgamma": (_by_torch(special.LGAMMA, torch.lgamma), None),
    "digamma": (_by_torch(special.DIGAMMA, torch.digamma), None),
    "isnan": (classification.IS_NAN, "math.isnan"),
    "isinf": (classification.IS_INF, "math.isinf"),
    "isposinf": (classification.IS_POSITIVE_INF, None),
    "isneginf": (classification.IS_NEGATIVE_INF, None),
}

_PICKS = ("relu", "clamp", "hardtanh")
# They give their one operand, in another type, shape or place.
_COPIES = "_to_copy copy clone fill full full_like new_full scalar_tensor alias_copy _lazy_clone _pin_memory"
_TRUTHS = ("logical_and", "logical_or", "logical_xor", "logical_not", "signbit")
_LOGIC = {
    **dict.fromkeys(("logical_and", "bitwise_and", "mul"), np.logical_and),
    **dict.fromkeys(("logical_or", "bitwise_or", "add"), np.logical_or),
}


def _function(operator: Operator, arguments: Mapping[str, Any]) -> tuple[Function, str | None] | None:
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
    found = _function(operator, arguments)
    return found[1] if found and is_float(dtype_of(result)) else None


def elementwise(kernel: Kernel) -> Described | None:
    """None for an operator that is not one simple step."""
    op, base, result = kernel.op, kernel.operator.base, kernel.dtypes[0]
    if len(kernel.dtypes) != 1 or (kernel.operator.is_foreach and base not in _COPIES.split()):
        return None
    if result == BOOL and base in _LOGIC and kernel.operand_dtypes == [BOOL, BOOL]:
        return Role.LOGIC, Primitive(Role.LOGIC, _LOGIC[base])
    if (found := _function(kernel.operator, kernel.call.arguments)) is not None:
        return kernel.primitive(found[0].role_in(result), found[0])
    if base in RELATIONS:
        comparison = comparing(op, base, kernel.single)
        return comparison.role, comparison
    if base in _COPIES.split() and len(op.operands) == 1:
        conversion = replace(cast(kernel.operand_dtypes[0], result, poisons=True), kernel=kernel.single)
        return conversion.role, conversion
    if base == "where":
        return kernel.primitive(Role.SELECT)
    if base == "masked_fill":
        select = Primitive(Role.SELECT, lambda mask, value, tensor: kernel.single(tensor, mask, value))
        return Role.SELECT, lambda machine, tensor, mask, value: [machine.apply(select, mask, value, tensor)]
    if base in _PICKS:
        return Role.PICK, foreign(kernel, Primitive(Role.PICK, kernel.single))
    return kernel.primitive(Role.COMPARE) if base in _TRUTHS else None


def own_function(kernel: Kernel, position: int) -> Function:
    """For a pointwise operator of which only the kernel is known."""

    def compute(*arrays: Array) -> Array:
        return kernel.call(*arrays)[position]

    return Function(kernel.operator.base.removeprefix("special_"), Role.ARITHMETIC, compute)
