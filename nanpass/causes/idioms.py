"""Recognises the usual ways in which a formula is written, for the patterns of the hints."""

from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.causes.calls import is_same_call, steps_behind
from nanpass.causes.cases import Case, Culprit
from nanpass.causes.decisions import CauseKind
from nanpass.causes.elements import Element
from nanpass.causes.local_losses import is_square
from nanpass.causes.terms import is_sum, terms_of
from nanpass.causes.trials import values_of
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import FLOATS, is_float
from nanpass.semantics.arithmetic import ADD, DIVIDE, MULTIPLY, POWER, SUBTRACT
from nanpass.semantics.function import Function
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role
from nanpass.semantics.transcendental import CBRT, EXP, EXP2, LOG, LOG1P, RSQRT, SQRT

_SMALL = 1e-2
_WIDER = ("f32", "f64")
_DEEPEST = 4

# On the way to the origin


def origin_computes(case: Case, *functions: Function) -> bool:
    return case.origin is not None and case.origin.computes(*functions)


def exact_culprit(case: Case) -> Culprit | None:
    """The value that a function cannot take, where no precision was lost on the way to it."""
    problems = (Problem.POLE, Problem.DOMAIN, Problem.NO_SLOPE, Problem.BAD_SCALE)
    return case.culprit if case.is_of(CauseKind.EXACT) and case.finding.problem in problems else None


def grows(case: Case) -> bool:
    return case.blame is not None and case.blame.rounds is not None


def is_fold(element: Element) -> bool:
    return element.node.role.mixes_elements and is_sum(element)


def is_clamped(steps: Sequence[Element]) -> bool:
    return any(each.node.role is Role.PICK for each in steps)


def is_subtracted_away(case: Case) -> bool:
    """Whether the rounded value is the p of a `1 - p` that the user has written."""
    differences = (each for each in case.way[1:] if is_sum(each) and each.computed == 0)
    return any(case.origin and not is_same_call(each.site, case.origin.site) for each in differences)


def is_signed_sum(element: Element) -> bool:
    """Whether it is 0 because terms of both signs cancel. `max - min` is never negative."""
    terms = terms_of(element) if is_fold(element) else None
    return terms is not None and bool((terms.computed < 0).any())


def has_epsilon(element: Element) -> bool:
    """Whether it adds a small number, or clamps at a bound just beside its result."""
    if element.node.role is Role.PICK:
        return any(x.is_literal and 0 < abs(x.computed - element.computed) < _SMALL for x in element.operands)
    givens = (each.given for each in element.operands if each.computed)
    return element.computes(ADD, SUBTRACT) and any(
        x and x.node.size == 1 and abs(x.computed) < _SMALL for x in givens
    )


def exponential(element: Element) -> Element | None:
    """The exp that the element is, or that has only been scaled and cast to give it."""
    element = element.source
    while element.operands and (element.node.role is Role.CAST or element.computes(DIVIDE)):
        element = element.operands[0].source
    return element if element.computes(EXP, EXP2) else None


def is_masked_exp(element: Element) -> bool:
    return element.computes(EXP, EXP2) and bool(element.operands[0].computed == -np.inf)


def subtracts_maximum(exponential: Element) -> bool:
    exponent = exponential.operands[0].uncast
    primitive = exponent.operands[1].uncast.node.primitive if exponent.computes(SUBTRACT) else None
    return primitive is not None and (primitive.picks or primitive.role is Role.SELECT)


def is_overflowed_exp(case: Case) -> bool:
    return case.finding.problem is Problem.OVERFLOW and origin_computes(case, EXP, EXP2) and not grows(case)


def is_slope_of_root(case: Case) -> bool:
    origin = case.origin
    if (
        origin is None
        or not origin.site.is_backward
        or case.finding.problem not in (Problem.POLE, Problem.NO_SLOPE)
    ):
        return False
    if case.culprit is not None and case.culprit.element.computed != 0:
        return False
    near = [origin, *steps_behind(origin)]
    roots = (x for x in near if x.computes(SQRT, RSQRT, CBRT, POWER) and not is_square(x))
    return any(x.operands[0].computed == 0 for x in roots)


def looks_unset(element: Element) -> bool:
    """Stray bits are floats of all sizes, where the weights of a model lie within a few orders."""
    sizes = np.abs(values_of(element))
    sizes, info = sizes[np.isfinite(sizes) & (sizes > 0)], ml_dtypes.finfo(element.node.dtype)
    return bool(sizes.size and sizes.max() > 1e10 and sizes.min() < max(1e-20, float(info.smallest_normal)))


# Types


def shadow_is_good(case: Case) -> bool:
    """Whether the origin would be finite if nothing were rounded."""
    return case.origin is not None and case.origin.node.has_shadow and bool(np.isfinite(case.origin.shadow))


def _wider(element: Element) -> Iterator[tuple[str, float]]:
    """Each wider type, with the element's true value in it."""
    for name in _WIDER if is_float(element.node.dtype) else ():
        if FLOATS[name].itemsize > element.node.dtype.itemsize:
            yield name, float(round_to(np.asarray(float(element.shadow)), FLOATS[name]))


def type_that_keeps(element: Element) -> str | None:
    """The narrowest in which what was lost survives."""
    for name, value in _wider(element):
        if value != element.computed and abs(value) >= float(ml_dtypes.finfo(FLOATS[name]).smallest_normal):
            return name
    return None


def type_that_holds(element: Element) -> str | None:
    return next((name for name, value in _wider(element) if np.isfinite(value)), None)


# After the origin. The tape ends there, so these read the program.


def _users(value: SSAValue, depth: int = _DEEPEST) -> Iterator[Operation]:
    """Through moves, casts and masks."""
    for op in (use.operation for use in value.uses):
        is_masking = role_of(op) is Role.SELECT and op.operands[0] is not value
        if (role_of(op) in (Role.MOVE, Role.CAST) or is_masking) and op.results and depth:
            yield from _users(op.results[0], depth - 1)
        else:
            yield op


def _users_of(element: Element | None) -> list[Operation]:
    op = None if element is None else element.site.op
    return [] if op is None or len(op.results) != 1 else list(_users(op.results[0]))


def is_only_normalised(exponential: Element | None) -> bool:
    """Whether it is summed, and the sum is divided by or has its log taken. A shift then drops out."""
    if exponential is None or subtracts_maximum(exponential):
        return False
    users = _users_of(exponential)
    sums = [op for op in users if role_of(op) is Role.REDUCE]
    later = [user for op in sums for user in _users(op.results[0])]
    later += [user for op in later if function_of(op) is ADD for user in _users(op.results[0])]  # an epsilon
    if any(function_of(op) in (DIVIDE, LOG) for op in later):
        return True
    # The exp may be written twice, once above the line and once below.
    divisors = (_source(op.operands[1]).owner for op in users if function_of(op) is DIVIDE)
    return any(isinstance(op, Operation) and role_of(op) is Role.REDUCE for op in divisors)


def _source(value: SSAValue) -> SSAValue:
    while (
        isinstance(op := value.owner, Operation)
        and role_of(op) in (Role.MOVE, Role.CAST)
        and len(op.operands) == 1
    ):
        value = op.operands[0]
    return value


def _is_one(value: SSAValue) -> bool:
    op = _source(value).owner
    is_constant = isinstance(op, Operation) and role_of(op) is Role.CONSTANT
    return isinstance(op, Operation) and is_constant and bool(np.all(decoded(op, "value", 0) == 1))


def is_added_to_one(exponential: Element | None) -> bool:
    return any(
        function_of(op) is LOG1P or (function_of(op) is ADD and any(map(_is_one, op.operands)))
        for op in _users_of(exponential)
    )


def is_times_own_operand(logarithm: Element | None) -> bool:
    if logarithm is None or not logarithm.site.op.operands:
        return False
    own = _source(logarithm.site.op.operands[0])
    return any(
        function_of(op) is MULTIPLY and own in map(_source, op.operands) for op in _users_of(logarithm)
    )
