"""The term that an elementwise primitive gives."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from nanpass.interpreter.rows import applying
from nanpass.proofs.conditions import Narrowing, by_cases, implied
from nanpass.proofs.images import Image, image, may_be_true, selected, truth
from nanpass.proofs.ranges import (
    MINUS_INF,
    NAN,
    NO_FLAGS,
    PLUS_INF,
    SPECIAL,
    UNDEFINED,
    Range,
    hull,
    join,
    shrunk,
    where,
)
from nanpass.proofs.relations import MAXIMA, MINIMA
from nanpass.proofs.rewrites import Expression, rewritten, with_alternatives
from nanpass.proofs.terms import Node, NoRule, Outcome, Term
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import as_double, round_to
from nanpass.scalars.elements import BOOL, Array, DType, bit_width, is_float
from nanpass.semantics.arithmetic import (
    ABS,
    ADD,
    CLAMP,
    DIVIDE,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    NEGATE,
    POWER,
    RECIPROCAL,
    SQUARE,
)
from nanpass.semantics.roles import Role

_MOST_REWRITES = 2
_PRODUCTS = (MULTIPLY, SQUARE, DIVIDE, RECIPROCAL, POWER)
_OPERAND_COUNTS = ((ADD, 2), (MULTIPLY, 2), (DIVIDE, 2), (NEGATE, 1))  # TOSA has longer forms


def elementwise(node: Node, examples: Sequence[Array]) -> Outcome:
    """`examples` have the operands' shapes and types."""
    primitive, operands = node.primitive, node.operands
    assert primitive is not None
    if node.role is Role.SELECT:
        return Outcome(_select(node, *operands))
    if node.format.dtype == BOOL and all(example.dtype == BOOL for example in examples):
        node.truths = _truth_table(primitive.kernel, examples)
    elif node.converts and _is_exact(examples[0].dtype, node.format.dtype):
        return Outcome(operands[0].broadcast(node.shape))
    elif node.role in (Role.CAST, Role.BITCAST) and not node.converts:
        return _by_kernel(node, examples[0])
    elif node.applies(CLAMP):
        return _clamped(node)
    elif node.role in (Role.COMPARE, Role.TEST) and primitive.outcomes is None and node.function is None:
        undefined = hull(join(*(operand.range for operand in operands))).flags & UNDEFINED
        return Outcome(Term(Node(node.shape, node.format), truth(True, True).flagged(undefined)))
    return _by_rule(node)


def _by_rule(node: Node, *, rewrites: int = _MOST_REWRITES) -> Outcome:
    operands = node.operands
    if any(node.applies(function) and len(operands) != count for function, count in _OPERAND_COUNTS):
        raise NoRule
    is_product = node.applies(MULTIPLY) and operands[0].is_same(operands[1])
    if is_product or (node.applies(POWER) and operands[1].range.number == 2):
        node.function, node.operands = SQUARE, (operands := operands[:1])
    elif node.applies(*MAXIMA, *MINIMA) and (winner := _sure_winner(node)) is not None:
        return Outcome(winner.broadcast(node.shape))
    result = image(node, operands, [operand.range for operand in operands])
    if result.made.any() and node.format.is_float:
        result = by_cases(node, result)
    may_rewrite = rewrites and node.format.is_float and not node.format.model.keeps_algebra
    if may_rewrite and (forms := [_evaluated(it, node, rewrites - 1) for it in rewritten(node)]):
        node.alternatives = [form.term for form in forms]
        made = reduce(np.bitwise_or, (form.made for form in forms), result.made)
        result = Image(with_alternatives(node, result.range, [it.range for it in node.alternatives]), made)
    overflows = node.applies(*_PRODUCTS) and bool(node.format.blur and result.made.any())
    node.may_come_back = overflows or (node.applies(NEGATE) and operands[0].node.may_come_back)
    return Outcome(Term(node, result.range.map(shrunk), blur=_blur(node)), result.made)


def _evaluated(expression: Expression, like: Node, rewrites: int) -> Outcome:
    format_ = like.format
    if isinstance(expression, Term):
        return Outcome(expression)
    if isinstance(expression, float):
        return Outcome(Term.fixed(np.asarray(expression, format_.dtype), format_))
    function, parts = expression[0], [_evaluated(part, like, rewrites) for part in expression[1:]]
    terms = [part.term for part in parts]
    node = Node(like.shape, format_, applying(function, format_.dtype), terms, function, like.is_fused)
    node.is_constant = all(term.node.is_constant for term in terms)
    own = _by_rule(node, rewrites=rewrites)
    return Outcome(own.term, reduce(np.bitwise_or, (part.made for part in parts), own.made))


def _blur(node: Node) -> float:
    """In f32 and f64, only a product can go unrounded, into an FMA."""
    if node.role is Role.SELECT or node.applies(*MAXIMA, *MINIMA, ABS, NEGATE):
        blur = max(operand.blur for operand in node.operands)
        return blur if blur > 2.0**-23 or node.applies(NEGATE) else 0.0
    return node.format.blur if node.format.is_narrow or node.applies(*_PRODUCTS) else 0.0


def _sure_winner(node: Node) -> Term | None:
    """As in `max(-inf, x)`."""
    if not node.format.is_float:
        return None
    for first, second in (node.operands, node.operands[::-1]):
        a, b = (it.range.negated if node.applies(*MINIMA) else it.range for it in (first, second))
        if not (b.has(~MINUS_INF).any() or a.has(NAN).any()) and (a.extended[0] >= b.high).all():
            return first
    return None


def _clamped(node: Node) -> Outcome:
    """It makes no difference whether the value or its lower bound comes first."""
    term = node.operands[0]
    for function, bound in zip((MAXIMUM, MINIMUM), node.operands[1:], strict=True):
        primitive = applying(function, node.format.dtype)
        term = _by_rule(Node(node.shape, node.format, primitive, [term, bound], function, node.is_fused)).term
    return Outcome(term)


def _select(node: Node, condition: Term, if_true: Term, if_false: Term) -> Term:
    """Each arm knows its condition."""
    known = condition.range
    if known.is_clean and not (known.may_be_zero.any() and may_be_true(known).any()):
        return (if_true if may_be_true(known).any() else if_false).broadcast(node.shape)
    arms = [arm.range for arm in (if_true, if_false)]
    if condition.node.format.dtype == BOOL and condition.node.operands:
        for at, (arm, holds) in enumerate(((if_true, True), (if_false, False))):
            if arm.array is None:
                arms[at] = Narrowing(list(implied(condition, truth(holds, not holds)))).of(arm)
    return Term(node, selected(node.format, known, *arms).map(shrunk), blur=_blur(node))


def _truth_table(kernel: Callable[..., Any], examples: Sequence[Array]) -> Array:
    table = np.empty((2,) * len(examples), bool)
    for row in product((0, 1), repeat=len(examples)):
        operands = (np.full(example.shape, bool(value)) for example, value in zip(examples, row))
        table[row] = np.asarray(kernel(*operands)).flat[0]
    return table


def _is_exact(source: DType, target: DType) -> bool:
    widens = is_float(source) and is_float(target) and target.itemsize >= max(source.itemsize, 4)
    return widens or source == target


def _by_kernel(node: Node, example: Array) -> Outcome:
    """A conversion of a table's own, or a bitcast. Where it keeps the order, its kernel bounds it."""
    primitive, format_, (source,) = node.primitive, node.format, node.operands
    assert primitive is not None
    x, from_float = source.range, is_float(example.dtype)
    if node.role is Role.BITCAST and (
        (from_float and format_.is_float) or bit_width(example.dtype) != bit_width(format_.dtype)
    ):
        lost = hull(x).flags & UNDEFINED
        return Outcome(Term(Node(node.shape, format_), format_.whole.flagged(lost)), format_.whole.flags)
    is_held = (x.low <= x.high) & (
        x.magnitude <= min(source.node.format.largest, np.inf if from_float else 2**53)
    )
    ends = [_as_array(np.where(is_held, end, 0), example) for end in x[:2]]
    low, high = (compact(as_double(np.asarray(primitive.kernel(end)))) for end in ends)
    is_ordered = is_held & (low <= high)
    if not from_float:  # it may wrap, or read a negative number as a large one
        is_ordered = is_ordered & ((x.low >= 0) | (x.high < 0) | (low < 0))
        is_ordered = is_ordered & (format_.is_float or high - low == x.high - x.low)
    if node.role is Role.BITCAST:
        is_positive = x.low > 0 if from_float else x.low >= 0  # a 0 may be -0
        is_ordered = is_ordered & is_positive & (low >= 0) & ~np.signbit(high) & np.isfinite(high)
    made = NO_FLAGS
    if primitive.holds is not None:
        made = ~(is_held & primitive.holds(ends[0]) & primitive.holds(ends[1])) * UNDEFINED
    infs = (high == np.inf) * PLUS_INF | (low == -np.inf) * MINUS_INF
    finite = Range(np.maximum(low, format_.lowest), np.minimum(high, format_.largest), flags=infs)
    result = where(is_ordered, format_.given(finite), format_.whole).flagged(made)
    made = result.flags
    if format_.keeps_excess and not from_float:
        result = format_.outward(join(result, x._replace(flags=NO_FLAGS)))
    lost = x.flags & UNDEFINED | x.has(SPECIAL) * (UNDEFINED if primitive.holds else NO_FLAGS)
    result = join(result, where(x.has(SPECIAL), format_.whole)).flagged(lost)
    return Outcome(Term(Node(node.shape, format_), result.map(shrunk), blur=_blur(node)), made)


def _as_array(bound: Any, like: Array) -> Array:
    array = round_to(np.asarray(bound), like.dtype) if is_float(like.dtype) else bound.astype(like.dtype)
    return np.broadcast_to(array, like.shape)
