"""The `math` dialect."""

from typing import Any

from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.kernels import comparison
from nanpass.interpreter.rows import Routine, Row, applying, signless, table
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array
from nanpass.semantics import arithmetic, bits, classification, transcendental
from nanpass.semantics.roles import Role


def _integer_power(base: Array, exponent: Array) -> Any:
    if ((base == 0) & (exponent < 0)).any():
        raise ProgramError("integer division by zero: 0 to a negative power")
    return arithmetic.power(base, exponent)


def _sincos(op: Operation) -> Routine:
    parts = [applying(f, dtype_of(op.operands[0].type)) for f in (transcendental.SIN, transcendental.COS)]
    return lambda machine, angle: [machine.apply(part, angle) for part in parts]


# These ops have the names of their kernels.
_FUNCTIONS = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt erf erfc
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""

ROWS = table(
    {
        **{f"math.{name}": getattr(transcendental, name.upper()) for name in _FUNCTIONS.split()},
        "math.sincos": Row(Role.KEEPING, _sincos, lanewise=True),
        "math.powf": arithmetic.POWER,
        "math.fpowi": arithmetic.WHOLE_POWER,
        "math.fma": arithmetic.FUSED_MULTIPLY_ADD,
        "math.absf": arithmetic.ABS,
        "math.copysign": arithmetic.COPY_SIGN,
        "math.clampf": arithmetic.CLAMP,
        "math.floor": arithmetic.FLOOR,
        "math.ceil": arithmetic.CEIL,
        "math.trunc": arithmetic.TRUNCATE,
        "math.round": arithmetic.ROUND_HALF_AWAY,
        "math.roundeven": arithmetic.ROUND_HALF_EVEN,
        "math.isnan": classification.IS_NAN,
        "math.isinf": classification.IS_INF,
        "math.isfinite": classification.IS_FINITE,
        "math.isnormal": comparison.IS_NORMAL,
        "math.absi": signless(arithmetic.ABS, signed=True),
        "math.ipowi": signless(arithmetic.POWER, _integer_power, signed=True),
        "math.ctlz": bits.COUNT_LEADING_ZEROS,
        "math.cttz": bits.COUNT_TRAILING_ZEROS,
        "math.ctpop": bits.POPULATION_COUNT,
    }
)
