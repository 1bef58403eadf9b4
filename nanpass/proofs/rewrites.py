"""What XLA's algebraic simplifier may compute in the place of a node. A proof covers these forms too.

They are not harmless: `1 - p + 1e-12` becomes `(1 + 1e-12) - p`, which is 0 where p is 1.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from nanpass.proofs.ranges import SPECIAL, Range, join, where
from nanpass.proofs.terms import Node, Term
from nanpass.semantics.arithmetic import (
    ABS,
    ADD,
    DIVIDE,
    MULTIPLY,
    NEGATE,
    POWER,
    RECIPROCAL,
    SQUARE,
    SUBTRACT,
)
from nanpass.semantics.function import Function
from nanpass.semantics.transcendental import EXP, LOG, RSQRT, SQRT

Expression = Term | float | tuple[Any, ...]
"""A tuple is a function and its operands."""

_LONGEST_CHAIN = 4


def rewritten(node: Node) -> Iterator[Expression]:
    if node.is_constant:
        return
    if node.applies(ADD, SUBTRACT):
        yield from _with_constants_added(node)
    elif node.applies(MULTIPLY, DIVIDE):
        yield from _with_constants_multiplied(node)
        yield from (_of_quotient if node.applies(DIVIDE) else _of_product)(*node.operands)
    elif node.applies(SQRT, RSQRT, LOG, SQUARE, POWER):
        yield from _of_function(node)


def with_alternatives(node: Node, own: Range, others: Sequence[Range]) -> Range:
    """Logs and powers cancel to any depth, so a value may be finite after any number of overflows."""
    result = join(own, *others)
    if not others or not node.applies(LOG, POWER):
        return result
    return join(result, where(result.has(SPECIAL), node.format.whole))


def _under(term: Term, *functions: Function) -> list[Term]:
    return list(term.operands) if term.node.applies(*functions) else []


def _with_constants_added(node: Node) -> Iterator[Expression]:
    """`(x + a) + b` becomes `x + (a + b)`."""
    operands, subtracts, sign = node.operands, node.applies(SUBTRACT), 1
    total: Expression | None = None
    for _ in range(_LONGEST_CHAIN):
        if len(operands) != 2 or operands[0].node.is_constant == operands[1].node.is_constant:
            return
        at = int(operands[1].node.is_constant)
        signs = (sign, -sign if subtracts else sign)
        constant: Expression = operands[at] if signs[at] > 0 else (NEGATE, operands[at])
        rest, sign = operands[1 - at], signs[1 - at]
        if total is not None:
            yield ADD if sign > 0 else SUBTRACT, (total := (ADD, total, constant)), rest
        total = total or constant
        operands, subtracts = _under(rest, ADD, SUBTRACT), rest.node.applies(SUBTRACT)


def _scaled(term: Term) -> tuple[Term, Expression] | None:
    return _split(term.node, list(term.operands)) if term.node.applies(MULTIPLY, DIVIDE) else None


def _split(node: Node, operands: list[Term]) -> tuple[Term, Expression] | None:
    """A value, and the constant that it is multiplied by."""
    first, second = operands
    if second.node.is_constant and not first.node.is_constant:
        return first, (RECIPROCAL, second) if node.applies(DIVIDE) else second
    return (
        (second, first)
        if first.node.is_constant and not second.node.is_constant and node.applies(MULTIPLY)
        else None
    )


def _with_constants_multiplied(node: Node) -> Iterator[Expression]:
    if (outer := _split(node, list(node.operands))) is not None:
        rest, total = outer
        for _ in range(_LONGEST_CHAIN):
            if (inner := _scaled(rest)) is None:
                return
            rest, total = inner[0], (MULTIPLY, total, inner[1])
            yield MULTIPLY, rest, total
    elif node.applies(MULTIPLY):
        a, b = map(_scaled, node.operands)
        if a and b:
            yield MULTIPLY, (MULTIPLY, a[0], b[0]), (MULTIPLY, a[1], b[1])
        for inner, other in ((a, node.operands[1]), (b, node.operands[0])):
            if inner and other.is_broadcast:  # the constant goes to the smaller factor
                yield MULTIPLY, inner[0], (MULTIPLY, other, inner[1])


def _of_product(a: Term, b: Term) -> Iterator[Expression]:
    if (first := _under(a, EXP)) and (second := _under(b, EXP)):
        yield EXP, (ADD, *first, *second)


def _of_quotient(a: Term, b: Term) -> Iterator[Expression]:
    above, below = _under(a, DIVIDE), _under(b, DIVIDE)
    if b.node.is_constant and (b.range.smallest * b.node.format.largest < 2).any():
        yield MULTIPLY, a, (RECIPROCAL, b)
    if above and below:
        yield DIVIDE, (MULTIPLY, above[0], below[1]), (MULTIPLY, above[1], below[0])
    if above:
        yield DIVIDE, above[0], (MULTIPLY, above[1], b)
    if below:
        yield DIVIDE, (MULTIPLY, a, below[1]), below[0]
    if power := _under(b, EXP):
        yield MULTIPLY, a, (EXP, (NEGATE, *power))
        yield from ((EXP, (SUBTRACT, own, *power)) for own in _under(a, EXP))
    if power := _under(b, POWER):
        yield MULTIPLY, a, (POWER, power[0], (NEGATE, power[1]))
    yield from ((MULTIPLY, a, (RSQRT, inner)) for inner in _under(b, SQRT))
    yield from ((MULTIPLY, a, (SQRT, inner)) for inner in _under(b, RSQRT))


def _of_function(node: Node) -> Iterator[Expression]:
    x = node.operands[0]
    if node.applies(SQRT):
        yield from ((ABS, inner) for inner in _under(x, SQUARE))
    elif node.applies(RSQRT):
        quotient, power = _under(x, DIVIDE), _under(x, POWER)
        if quotient and quotient[0].range.number == 1:
            yield SQRT, quotient[1]
        if power and power[1].range.number in (-1, -2):
            yield (SQRT if power[1].range.number == -1 else ABS), power[0]
    elif node.applies(LOG):
        yield from _under(x, EXP)
        yield from ((MULTIPLY, (LOG, inner), 0.5) for inner in _under(x, SQRT))
        yield from ((MULTIPLY, (LOG, inner), -0.5) for inner in _under(x, RSQRT))
        if power := _under(x, POWER):
            yield MULTIPLY, (LOG, (ABS, power[0])), power[1]
    elif node.applies(SQUARE):
        yield from _under(x, SQRT)
        yield from ((RECIPROCAL, inner) for inner in _under(x, RSQRT))
        yield from ((EXP, (ADD, inner, inner)) for inner in _under(x, EXP))
        if scaled := _scaled(x):
            yield MULTIPLY, (SQUARE, scaled[0]), (SQUARE, scaled[1])
    else:
        yield from ((EXP, (MULTIPLY, inner, node.operands[1])) for inner in _under(x, EXP))
