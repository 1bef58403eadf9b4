"""The functions of NVIDIA's libdevice and of AMD's OCML, by their symbols."""

import re
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, applying
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import BOOL, is_float
from nanpass.semantics import arithmetic, bits, classification, special, transcendental
from nanpass.semantics.function import Function, nowhere
from nanpass.semantics.roles import Role

_SAME_NAMES = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt erf erfc
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""
_FUNCTIONS: dict[str, Function] = {
    name: function
    for names, function in {
        **{name: getattr(transcendental, name.upper()) for name in _SAME_NAMES.split()},
        "fadd dadd": arithmetic.ADD,
        "fsub dsub": arithmetic.SUBTRACT,
        "fmul dmul": arithmetic.MULTIPLY,
        "fdiv ddiv fdivide": arithmetic.DIVIDE,
        "frcp drcp": arithmetic.RECIPROCAL,
        "fsqrt dsqrt": transcendental.SQRT,
        "frsqrt": transcendental.RSQRT,
        "fma": arithmetic.FUSED_MULTIPLY_ADD,
        "fmod": arithmetic.REMAINDER,
        "pow": arithmetic.POWER,
        "powi pown": arithmetic.WHOLE_POWER,
        "fabs abs llabs": arithmetic.ABS,
        "copysign": arithmetic.COPY_SIGN,
        "nextafter": arithmetic.NEXT_AFTER,
        "floor": arithmetic.FLOOR,
        "ceil": arithmetic.CEIL,
        "trunc": arithmetic.TRUNCATE,
        "round llround": arithmetic.ROUND_HALF_AWAY,
        "rint nearbyint llrint": arithmetic.ROUND_HALF_EVEN,
        "erfinv": special.ERF_INV,
        "lgamma": special.LGAMMA,
        "isnan": classification.IS_NAN,
        "isinf": classification.IS_INF,
        "finite isfinite": classification.IS_FINITE,
        "popc popcll": bits.POPULATION_COUNT,
        "clz clzll": bits.COUNT_LEADING_ZEROS,
        "exp10": Function("exp10", Role.ARITHMETIC, lambda x: np.power(x.dtype.type(10), x), poles=nowhere),
        "hypot": Function("hypot", Role.KEEPING, np.hypot, poles=nowhere),
        "ldexp scalbn": Function("ldexp", Role.KEEPING, np.ldexp, poles=nowhere),
        "signbit": Function("signbit", Role.COMPARE, np.signbit),
    }.items()
    for name in names.split()
}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def _function(op: Operation) -> Function | None:
    symbol = decoded(op, "symbol")
    if to_integer := re.fullmatch(r"__nv_(?:float|double)2(?:int|ll)_(r[nzdu])", symbol):
        return _FUNCTIONS[_ROUNDINGS[to_integer[1]]]
    if match := re.fullmatch(
        r"__(?:nv|ocml|triton_hip)_(?:fast_)?([a-z0-9]+)(?:_rn|_f16|_f32|_f64)?", symbol
    ):
        name = match[1]
        return _FUNCTIONS.get(name) or (_FUNCTIONS.get(name[:-1]) if name[-1] in "fd" else None)
    return None


def role_of(op: Operation) -> Role:
    function = _function(op)
    if function is None:
        return Role.UNKNOWN
    source, target = casts.cast_types(op)
    return (
        Role.CAST
        if is_float(source) and not is_float(target) and not _gives_truth(function)
        else function.role
    )


def _gives_truth(function: Function) -> bool:
    return function.role in (Role.TEST, Role.COMPARE)


def prepare(op: Operation) -> Primitive | Routine:
    if (function := _function(op)) is None:
        raise UnsupportedError(f"the function {decoded(op, 'symbol')} is not supported")
    target = dtype_of(op.results[0].type)
    own = BOOL if _gives_truth(function) else dtype_of(op.operands[0].type)
    compute, convert = applying(function, own), casts.cast(own, target)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        return [machine.apply(convert, machine.apply(compute, *operands))]

    return compute if own == target else routine
