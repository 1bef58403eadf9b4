"""StableHLO's element-by-element ops."""

from dataclasses import replace
from typing import Any

from xdsl.ir import Operation

from nanpass.interpreter.kernels import casts, comparison
from nanpass.interpreter.kernels.precision import reduce_precision
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Row, applying, elementwise, table
from nanpass.interpreter.tables.stablehlo.decoding import case
from nanpass.ir.attributes import decoded
from nanpass.ir.predicates import hlo_predicate
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array
from nanpass.semantics import arithmetic, bits, classification, transcendental
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import total_order_key
from nanpass.semantics.roles import Role


def _compare(op: Operation) -> Primitive:
    total = case(op, "compare_type", "NOTYPE") == "TOTALORDER"
    relation = case(op, "comparison_direction").lower()
    return comparison.comparison(op, relation, total_order_key if total else bits.native)


def _clamp(low: Array, operand: Array, high: Array) -> Any:
    return arithmetic.CLAMP.kernel(operand, low, high)


def _reduce_precision(op: Operation) -> Primitive:
    dtype, widths = dtype_of(op.results[0].type), (decoded(op, "exponent_bits"), decoded(op, "mantissa_bits"))
    function = Function("reduce_precision", Role.KEEPING, lambda x: reduce_precision(x, dtype, *widths))
    return applying(function, dtype)


ROWS = table(
    {
        "abs": arithmetic.MAGNITUDE,
        "add": arithmetic.ADD,
        "and": bits.AND,
        "atan2": transcendental.ATAN2,
        "bitcast_convert": casts.BITCAST,
        "cbrt": transcendental.CBRT,
        "ceil": arithmetic.CEIL,
        "clamp": elementwise(replace(arithmetic.CLAMP, kernel=_clamp)).having(clamps=True),
        "compare": Row(Role.COMPARE, _compare, lanewise=True).having(predicate=hlo_predicate),
        "complex": arithmetic.COMPLEX,
        "convert": casts.CONVERT,
        "cosine": transcendental.COS,
        "count_leading_zeros": bits.COUNT_LEADING_ZEROS,
        "divide": arithmetic.DIVIDE,
        "exp2": transcendental.EXP2,
        "exponential": transcendental.EXP,
        "exponential_minus_one": transcendental.EXPM1,
        "floor": arithmetic.FLOOR,
        "fma": arithmetic.FUSED_MULTIPLY_ADD,
        "imag": arithmetic.IMAGINARY,
        "is_finite": classification.IS_FINITE,
        "log": transcendental.LOG,
        "log2": transcendental.LOG2,
        "log_plus_one": transcendental.LOG1P,
        "logistic": transcendental.LOGISTIC,
        "maximum": arithmetic.MAXIMUM,
        "minimum": arithmetic.MINIMUM,
        "multiply": arithmetic.MULTIPLY,
        "negate": arithmetic.NEGATE,
        "not": bits.NOT,
        "or": bits.OR,
        "popcnt": bits.POPULATION_COUNT,
        "power": arithmetic.POWER,
        "real": arithmetic.REAL,
        "reduce_precision": Row(Role.KEEPING, _reduce_precision, lanewise=True),
        "remainder": arithmetic.REMAINDER,
        "round_nearest_afz": arithmetic.ROUND_HALF_AWAY,
        "round_nearest_even": arithmetic.ROUND_HALF_EVEN,
        "rsqrt": transcendental.RSQRT,
        "select": comparison.SELECT.having(selects=True),
        "shift_left": bits.SHIFT_LEFT,
        "shift_right_arithmetic": bits.SHIFT_RIGHT_ARITHMETIC,
        "shift_right_logical": bits.SHIFT_RIGHT_LOGICAL,
        "sign": arithmetic.SIGN,
        "sine": transcendental.SIN,
        "sqrt": transcendental.SQRT,
        "subtract": arithmetic.SUBTRACT,
        "tan": transcendental.TAN,
        "tanh": transcendental.TANH,
        "xor": bits.XOR,
    }
)
