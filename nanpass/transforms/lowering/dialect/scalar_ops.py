"""What each elementwise op of the dialect does to one scalar, or to one vector."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.dialects.casts import CastOp
from nanpass.dialects.kinds import Kind, kind_of, mask_type
from nanpass.ir.attributes import decoded
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.types import dtype_of, element_type, element_width
from nanpass.transforms.lowering.dialect.conversions import computable, convert, widened

# Called as `rule(arith, op, *elements)`.
Rule = Callable[..., SSAValue]

# The stock op for floats, for signed and for unsigned integers.
_ARITHMETIC = {
    "add": ("addf", "addi", "addi"),
    "sub": ("subf", "subi", "subi"),
    "mul": ("mulf", "muli", "muli"),
    "div": ("divf", "divsi", "divui"),
    "rem": ("remf", "remsi", "remui"),
    "maximum": ("maximumf", "maxsi", "maxui"),
    "minimum": ("minimumf", "minsi", "minui"),
}
_MATH = {"pow": "powf", "round_even": "roundeven"}
_MATH |= {name: name for name in ("atan2", "floor", "ceil", "sqrt", "rsqrt", "exp", "exp2", "expm1")}
_MATH |= {name: name for name in ("log", "log2", "log1p", "sin", "cos", "tan", "tanh", "erf")}


def stock_name(operation: str, kind: Kind) -> str:
    """The `arith` or `math` op for one of the dialect's, on elements of this kind."""
    if operation in _MATH:
        return f"math.{_MATH[operation]}"
    if kind == Kind.BOOL:
        return f"arith.{operation}i"
    return f"arith.{_ARITHMETIC[operation][(Kind.FLOAT, Kind.SIGNED, Kind.UNSIGNED).index(kind)]}"


def _computed(compute: Callable[..., SSAValue]) -> Rule:
    """The rule that runs `compute(arith, kind, *elements)` in a type that `arith` has."""

    def rule(arith: ArithBuilder, op: Operation, *elements: SSAValue) -> SSAValue:
        type_ = op.results[0].type
        result = compute(arith, kind_of(type_), *(computable(arith, element) for element in elements))
        return convert(arith, result, element_type(type_))

    return rule


def _stock(operation: str) -> Rule:
    return _computed(lambda arith, kind, *elements: arith.apply(stock_name(operation, kind), *elements))


def _neg(arith: ArithBuilder, kind: Kind, x: SSAValue) -> SSAValue:
    if kind == Kind.FLOAT:
        return arith.apply("arith.negf", x)
    return arith.apply("arith.subi", arith.constant(0, x.type), x)


def _abs(arith: ArithBuilder, kind: Kind, x: SSAValue) -> SSAValue:
    return x if kind == Kind.UNSIGNED else arith.apply("math.absf" if kind == Kind.FLOAT else "math.absi", x)


def _rem(arith: ArithBuilder, kind: Kind, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
    if kind == Kind.SIGNED:  # x % -1 is 0, but the least x makes it trap
        rhs = arith.select(arith.compare("eq", rhs, -1), 1, rhs)
    return arith.apply(stock_name("rem", kind), lhs, rhs)


def _sigmoid(arith: ArithBuilder, kind: Kind, x: SSAValue) -> SSAValue:
    power = arith.apply("math.exp", arith.apply("arith.negf", widened(arith, x)))
    return arith.apply("arith.divf", arith.constant(1, power.type), arith.apply("arith.addf", power, 1))


def _compare(arith: ArithBuilder, op: Operation, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
    relation, kind = decoded(op, "predicate"), kind_of(lhs.type)
    if kind == Kind.FLOAT:
        prefix = "u" if relation == "ne" else "o"
    else:
        prefix = "" if relation in ("eq", "ne") else "s" if kind == Kind.SIGNED else "u"
    first = computable(arith, lhs)
    # `x != x` stays a comparison of one value, which is how a NaN test is recognised.
    second = first if op.operands[0] is op.operands[1] else computable(arith, rhs)
    return arith.compare(prefix + relation, first, second)


def _is_nan(arith: ArithBuilder, op: Operation, x: SSAValue) -> SSAValue:
    return arith.is_nan(computable(arith, x))


def _cast(arith: ArithBuilder, op: CastOp, x: SSAValue) -> SSAValue:
    rounding, saturate = decoded(op, "rounding", None), op.saturate is not None
    return convert(arith, x, element_type(op.result.type), saturate=saturate, rounding=rounding)


def is_far(arith: ArithBuilder, lhs: SSAValue, rhs: SSAValue, tolerance: float) -> SSAValue:
    """Where `are_close` is false."""
    kind, first, second = kind_of(lhs.type), computable(arith, lhs), computable(arith, rhs)
    if kind == Kind.FLOAT:
        difference = widened(
            arith, convert(arith, arith.apply("arith.subf", first, second), element_type(lhs.type))
        )
        return arith.compare("uge", arith.apply("math.absf", difference), _at_least(tolerance, difference))
    if math.ceil(tolerance) >= 2 ** element_width(lhs.type):
        return arith.constant(0, mask_type(lhs.type))
    greater, lesser = (arith.apply(stock_name(pick, kind), first, second) for pick in ("maximum", "minimum"))
    return arith.compare("uge", arith.apply("arith.subi", greater, lesser), math.ceil(tolerance))


def _at_least(number: float, like: SSAValue) -> float:
    """The first value of the type that is not below the number."""
    with np.errstate(over="ignore", under="ignore"):
        nearest: Any = dtype_of(like.type).type(number)
        return float(nearest if float(nearest) >= number else np.nextafter(nearest, np.inf))


RULES: dict[str, Rule] = {
    **{name: _stock(name) for name in (*_ARITHMETIC, *_MATH, "and", "or", "xor")},
    "rem": _computed(_rem),
    "neg": _computed(_neg),
    "abs": _computed(_abs),
    "sigmoid": _computed(_sigmoid),
    "not": lambda arith, op, x: arith.apply("arith.xori", x, 1),
    "compare": _compare,
    "select": lambda arith, op, condition, first, second: arith.select(condition, first, second),
    "masked_fill": lambda arith, op, x, mask, value: arith.select(mask, value, x),
    "is_nan": _is_nan,
    "replace_nan": lambda arith, op, x, other: arith.select(_is_nan(arith, op, x), other, x),
    "cast": _cast,
}
