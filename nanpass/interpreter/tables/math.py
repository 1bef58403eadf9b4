"""The `math` dialect."""

from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.kernels import arithmetic, bits, comparison, transcendental
from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.rows import Row, elementwise, rounded
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array


def _integer_power(base: Array, exponent: Array) -> Any:
    if ((base == 0) & (exponent < 0)).any():
        raise ProgramError("integer division by zero: 0 to a negative power")
    return arithmetic.power(base, exponent)


def _sincos(op: Operation) -> Primitive:
    sin, cos = (rounded(function, dtype_of(op.operands[0].type)) for function in (np.sin, np.cos))
    return Primitive(Role.KEEPING, lambda array: (sin(array), cos(array)))


# These ops have the names of their kernels.
_FUNCTIONS = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt erf erfc
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""

ROWS: dict[str, Row] = {
    **{f"math.{name}": getattr(transcendental, name.upper()) for name in _FUNCTIONS.split()},
    "math.sincos": Row(Role.KEEPING, _sincos, lanewise=True),
    "math.powf": arithmetic.POWER,
    "math.fpowi": elementwise(Role.ARITHMETIC, lambda x, n: arithmetic.whole_power(x, bits.as_signed(n))),
    "math.fma": arithmetic.FUSED_MULTIPLY_ADD,
    "math.absf": arithmetic.ABS,
    "math.copysign": arithmetic.COPY_SIGN,
    "math.clampf": arithmetic.CLAMP,
    "math.floor": arithmetic.FLOOR,
    "math.ceil": arithmetic.CEIL,
    "math.trunc": arithmetic.TRUNCATE,
    "math.round": arithmetic.ROUND_HALF_AWAY,
    "math.roundeven": arithmetic.ROUND_HALF_EVEN,
    "math.isnan": comparison.IS_NAN,
    "math.isinf": comparison.IS_INF,
    "math.isfinite": comparison.IS_FINITE,
    "math.isnormal": comparison.IS_NORMAL,
    "math.absi": bits.signless(Role.EXACT, np.abs, signed=True),
    "math.ipowi": bits.signless(Role.ARITHMETIC, _integer_power, signed=True),
    "math.ctlz": bits.COUNT_LEADING_ZEROS,
    "math.cttz": bits.COUNT_TRAILING_ZEROS,
    "math.ctpop": bits.POPULATION_COUNT,
}
