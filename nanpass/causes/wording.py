"""Says in words what a cause did, and gives a finding the path from there to its origin."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from nanpass.causes.calls import (
    differentiated,
    is_draw,
    is_dropout,
    is_own_rule,
    is_relu,
    library_name,
    nameless,
)
from nanpass.causes.decisions import Blame, CauseKind, CausePath, Symptom
from nanpass.causes.elements import Element, Number
from nanpass.causes.local_losses import follows_overflow, is_own_difference, sigmoid_operand, unrounded
from nanpass.causes.shadows import as_type
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.ir.attributes import decoded
from nanpass.ir.locations import location_name
from nanpass.origins.findings import Cause, Link
from nanpass.report.numbers import counted, number, roughly, significant
from nanpass.scalars.elements import BOOL, FLOATS, is_float, mlir_name
from nanpass.semantics.arithmetic import MULTIPLY, POWER
from nanpass.semantics.roles import Role

# Of a longer path, a report keeps both ends.
_MOST_LINKS = 200


class _Stop(NamedTuple):
    """One op on the way."""

    element: Element
    maker: Element
    """The last element up to here that was computed, and so has the value."""


def cause_of(path: CausePath) -> Cause:
    element, stops = path.blame.element, list(_stops(path))
    sites = [stop.element.site for stop in stops]
    # An argument and a constant have no layer or line of their own.
    reader = next((site for site in sites if site.source_places()), path.origin.site)
    site = replace(element.site, reader=reader) if element.node.role is Role.CONSTANT else element.site
    if len(stops) > _MOST_LINKS:
        stops = stops[: _MOST_LINKS // 2] + stops[-_MOST_LINKS // 2 :]
    is_argument = element.node.argument is not None
    return Cause.at(
        site,
        kind=path.blame.kind.value,
        message=cause_message(path.blame),
        scope=(site if site.argument is None else reader).scope,
        path=tuple(map(_link, stops)),
        value=shown(element),
        iterations=element.node.iterations,
        rounds=path.blame.rounds,
        sites=tuple(dict.fromkeys((site, *sites))),
        identity=None
        if element.given and not is_argument
        else (site, path.blame.kind, path.blame.symptom, element.at * is_argument),
    )


def _stops(path: CausePath) -> Iterator[_Stop]:
    """An op may be several primitives. Its own moves are no steps."""
    maker, last = path.blame.element, path.blame.element
    for element, following in zip(path.steps, [*path.steps[1:], path.origin]):
        if not element.node.only_moves:
            maker = element
        elif element.site in (last.site, following.site):
            continue
        last = element
        yield _Stop(element, maker)


def _is_move(element: Element) -> bool:
    """So are a cast and a select that hand the number on as it is, and a fold of one element."""
    if element.node.role is Role.REDUCE and element.node.function is not None:
        terms = terms_of(element)
        return terms is not None and terms.count == 1 and bool(terms.computed[0] == element.computed)
    handed_on = (each.computed == element.computed and not each.is_literal for each in element.operands)
    return element.node.only_moves or (element.node.role.keeps_value and any(handed_on))


def _link(stop: _Stop) -> Link:
    site, value, is_move = stop.element.site, shown(stop.maker), _is_move(stop.element)
    message = f"{site.name} hands on {value}" if is_move else step_message(stop.element)
    return Link.at(site, event="move" if is_move else "step", value=value, message=message)


_OUTLIER = 10
_USUAL_MASK = 1e9
_MOST_STEPS_TO_ARGUMENT = 4


def shown(element: Element) -> str:
    return str(bool(element.computed)).lower() if element.node.dtype == BOOL else number(element.stored)


def written(element: Element) -> str:
    """What the element's op computed, as `2 × 3` or `a sum of 4 products`."""
    node, function = element.node, element.node.function
    if (operand := sigmoid_operand(element)) is not None:
        return f"sigmoid({shown(operand)})"
    operands = [shown(each) for each in element.operands]
    if function is not None and operands:
        return function.written(operands)
    if node.role is Role.CAST and operands:
        return f"the cast of {operands[0]}"
    if node.role is Role.SELECT and operands:
        return f"select({', '.join(operands)})"
    if node.role is Role.COMPARE and len(operands) == 2:
        return f"the comparison of {operands[0]} with {operands[1]}"
    if (terms := terms_of(element)) is not None and (function is not None or is_sum(element)):
        if node.role is Role.CONTRACT:
            return f"a sum of {counted(terms.count, 'product')}" + (" and a bias" if terms.extras else "")
        return f"the {_fold(terms)} of {counted(terms.count, 'value')}"
    return _routine(element) + (f"({', '.join(operands)})" if operands else "")


def _routine(element: Element) -> str:
    return str(decoded(element.site.op, "call_target_name", element.site.name))


def _fold(terms: Terms) -> str:
    function = terms.element.node.function
    if function is None or is_sum(terms.element):
        weights = np.concatenate([np.ravel(group.coefficients) for group in terms.groups]).astype(float)
        if np.all(weights == 1):
            return "sum"
        return "mean" if np.allclose(weights * terms.count, 1) else "weighted sum"
    if function.is_one_of(MULTIPLY):
        return "product"
    return f"`{function.name}`" if terms.element.node.dtype == BOOL else function.name


def step_message(element: Element) -> str:
    is_formula = bool(element.operands) or element.node.function is not None or is_sum(element)
    return f"{written(element)} {'is' if is_formula else 'gives'} {shown(element)}"


def cause_message(blame: Blame) -> str:
    element, kind = blame.element, blame.kind
    if blame.message is not None:
        return blame.message
    if kind is CauseKind.EXACT:
        return _exact(blame)
    what, computed, dtype = written(element), shown(element), mlir_name(element.node.dtype)
    if not element.node.operands:
        name = name_of(element, indexed=True)
        return f"{name} is {computed}, which is subnormal in {dtype} and is flushed to 0"
    if kind is CauseKind.CONSTANT:
        verb = "adds" if is_sum(element) else "takes a power of" if element.computes(POWER) else "clamps at"
        literal = f"{verb} a literal {computed}"
        if blame.lost is not None or blame.meant is not None:
            given = number(blame.meant) if blame.lost is None else shown(blame.lost)
            return f"{what} {literal}, which is what {given} becomes in {dtype}"
        meant = "a small epsilon" if element.computed == 0 else f"a number very near {computed}"
        return f"{what} {literal}, which is what {meant} becomes in {dtype}"
    if kind is CauseKind.WRAPAROUND:
        return f"{what} wraps around to {computed} in {dtype}; it is {_exactly(element):.0f}"
    if kind is CauseKind.CANCELLATION:
        return f"{what} cancels to {computed} in {dtype}{_true_difference(element)}"
    if kind is CauseKind.UNDERFLOW:
        return _underflow(element, what, dtype)
    if blame.lost is not None and (terms := terms_of(element)) is not None:
        return f"{what} rounds to {computed} in {dtype}, which loses the {roughly(abs(terms.rest), 2)}"
    if element.node.role is Role.CAST:
        return f"{what} rounds to {computed} in {dtype}"
    if element.shadow == element.computed:
        return f"{what} rounds to {computed} in {dtype}; it never quite gets there"
    if (
        element.operands
        and abs(_exactly(element) - element.shadow) <= abs(element.computed - element.shadow) / 8
    ):
        return f"{what} rounds to {computed} in {dtype}; it is {_beside(element)}"
    return f"{what} comes to {computed} by rounding in {dtype}; the true value is {_beside(element)}"


def _exactly(element: Element) -> Number:
    exact = unrounded(element, terms_of(element))
    return exact if np.isfinite(exact) and sigmoid_operand(element) is None else element.shadow


def _underflow(element: Element, what: str, dtype: str) -> str:
    info, value = ml_dtypes.finfo(element.node.dtype), _exactly(element) or element.shadow
    if follows_overflow(element):
        return f"{what} is 0 after an overflow; the true value is {roughly(element.shadow)}"
    is_subnormal = abs(value) > float(info.smallest_subnormal) / 2
    if is_subnormal and element.machine.flush_subnormals:
        return f"{what} is flushed to 0, since {roughly(value, 2)} is subnormal in {dtype}"
    if not value or any(each.computed == value for each in element.operands):
        smallest = roughly(float(info.smallest_subnormal), 2)
        return f"{what} underflows to 0 in {dtype}, whose smallest number is {smallest}"
    return f"{what} underflows to 0 in {dtype}; it is {roughly(value, 2)}"


def _true_difference(element: Element) -> str:
    terms = terms_of(element)
    noise = element.shadow_noise * (np.abs(terms.computed).max() if terms else 0)
    if abs(element.shadow) >= noise:
        return f"; the true value is {roughly(element.shadow)}"
    return (
        "; the true value is 0" if noise < 1e-3 * abs(element.computed) else ", which is only rounding error"
    )


def _beside(element: Element) -> str:
    """The shadow, as `1 − 2.1e-9` where it lies next to a whole number."""
    whole = np.rint(element.shadow)
    gap = element.shadow - whole
    if abs(element.shadow) < 1e-6 * abs(element.computed):
        return "0"
    if not whole or abs(gap) > 1e-3:
        return roughly(element.shadow, 2 + min(max(int(-np.log10(element.error)), 1), 15))
    if abs(gap) < 1e-6 * abs(element.computed - element.shadow):
        return roughly(whole)
    return f"{roughly(whole)} {'−' if gap < 0 else '+'} {roughly(abs(gap), 2)}"


def _exact(blame: Blame) -> str:
    element = blame.element
    if element.computed == 0 and is_dropout(element.site):
        return "dropout has set this element to 0"
    if is_draw(element.site):
        return f"a random draw came out as {shown(element)}"
    if element.node.argument is not None or element.node.role is Role.CONSTANT:
        return _given(element, blame.symptom)
    if blame.is_unreached:
        at, value = list(element.at), shown(element)
        return f"no update goes to element {at}, so it keeps the {value} that it started with"
    if element.computed == 0 and is_relu(element) and (words := _relu(element)) is not None:
        return words
    if element.node.role is Role.SELECT:
        return _select(element)
    text = step_message(element)
    if is_own_difference(element):
        given = element.operands[0].uncast
        name = "a value" if given.node.argument is None else name_of(given, indexed=True)
        return f"{name} is subtracted from itself, which gives 0 whatever it is"
    if blame.rounds is not None:
        steps, sizes = blame.rounds.known(blame.rounds.series[0])
        first, last = (f"{roughly(sizes[at])} in iteration {steps[at]:,}" for at in (0, -1))
        return f"this value grows with each iteration, from {first} to {last}{_from_arguments(element)}"
    if blame.symptom is Symptom.LARGE:
        if not np.isfinite(element.computed) and (terms := terms_of(element)) is not None:
            largest = roughly(np.abs(terms.computed).max())
            return f"{written(element)} is too large, although none is above {largest}"
        return f"the value grows large here: {text}{_from_arguments(element)}"
    if part := _uniform_part(element):
        text += ", and so is every element" if part == "all" else f", and so is all of {part}"
    function = library_name(element.site) if element.operands and not element.site.is_backward else None
    is_own_name = function == element.site.name.rpartition(".")[2].strip("_")
    return (
        (f"inside `{function}`, " if function and not is_own_name else "") + text + _from_arguments(element)
    )


def _select(element: Element) -> str:
    if element.site.is_backward and not is_own_rule(element):
        name = differentiated(element)
        return f"the derivative of {f'`{name}`' if name else nameless(element.site)} is {shown(element)} here"
    name = library_name(element.site)
    return (
        f"`{name}` picks its own {shown(element)}"
        if name
        else f"a select picks the constant {shown(element)}"
    )


def dead_unit(relu: Element) -> int | None:
    """The ReLU's feature or channel, if it is off for each of several samples."""
    gate = relu.operands[0] if relu.node.role is Role.SELECT else relu
    array = gate.machine.cache.computed(gate.node)
    for axis in dict.fromkeys((array.ndim - 1, 1)) if array.ndim > 1 else ():
        if (unit := np.take(array, gate.at[axis], axis)).size > 1 and (unit == gate.stored).all():
            return gate.at[axis]
    return None


def _relu(element: Element) -> str | None:
    effect = "passes no gradient" if element.site.is_backward else "gives only 0"
    if (unit := dead_unit(element)) is not None:
        return f"unit {unit} of a ReLU is dead: no input of this batch is positive, so it {effect}"
    at = f" at {list(element.at)}" if element.at else ""
    return f"a ReLU is off{at}, so it passes no gradient" if element.site.is_backward else None


def _from_arguments(element: Element) -> str:
    """Names the operands that are arguments' elements."""
    terms = None if element.operands else terms_of(element)
    operands = terms.factors(int(np.argmax(np.abs(terms.computed)))) if terms else element.operands
    givens = [each.given for each in operands if each.given and each.given.node.argument is not None]
    names = dict.fromkeys(name_of(each, indexed=terms is None) for each in givens)
    if names:
        return f" (from {' and '.join(names)})"
    # As in `1 - 0.9 ** t`, where all else is a literal.
    for _ in range(_MOST_STEPS_TO_ARGUMENT):
        variables = [each.source for each in element.operands if not each.is_literal]
        if len(variables) != 1:
            break
        if (element := variables[0]).node.argument is not None:
            return f", since {name_of(element, indexed=True)} is {shown(element)}"
    return ""


def name_of(element: Element, *, indexed: bool = False) -> str:
    index = str(list(element.at)) if indexed and element.at else ""
    if (argument := element.node.argument) is None:
        return f"element {index} of a constant" if index else "a constant"
    name = location_name(argument.location) or argument.name_hint
    if name and name != f"arg{argument.index}":
        return f"`{name}{index}`"
    return f"element {index} of argument {argument.index}" if index else f"argument {argument.index}"


def _uniform_part(element: Element) -> str | None:
    """The largest part around the element in which all have its value: `all`, `row 1` or `[2, :, :]`."""
    if element.site.kernel:
        return None
    array, at = element.machine.cache.computed(element.node), element.at
    parts = [at[:count] + (slice(None),) * (len(at) - count) for count in range(len(at))]
    parts += [at[:axis] + (slice(None),) + at[axis + 1 :] for axis in reversed(range(len(at) - 1))]
    for part in parts:
        if (values := array[part]).size > 1 and (values == element.stored).all():
            if values.size == array.size:
                return "all"
            if len(at) == 2:
                return f"row {at[0]}" if part[0] == at[0] else f"column {at[1]}"
            return f"[{', '.join(':' if isinstance(each, slice) else str(each) for each in part)}]"
    return None


def _given(element: Element, symptom: Symptom) -> str:
    name, value = name_of(element), shown(element)
    if element.node.argument is None and (element.node.size == 1 or _uniform_part(element) == "all"):
        text = f"the {value} is a constant of the program"
        if (
            np.isinf(element.computed)
            and (largest := float(ml_dtypes.finfo(element.node.dtype).max)) < _USUAL_MASK
        ):
            text += f", which is what a literal beyond {largest:g} becomes in {mlir_name(element.node.dtype)}"
        return text
    if part := _uniform_part(element):
        values = "zeros" if element.computed == 0 and element.node.dtype != BOOL else value
        return f"{'' if part == 'all' else f'{part} of '}{name} is all {values}"
    text = f"{name_of(element, indexed=True)} is {value}"
    if symptom is Symptom.LARGE and element.node.size > 1 and is_float(element.node.dtype):
        sizes = np.abs(as_type(element.machine.cache.computed(element.node), FLOATS["f64"]))
        sizes = sizes[np.isfinite(sizes)]
        median = significant(float(np.median(sizes)))
        if abs(element.computed) > _OUTLIER * np.median(sizes):
            return f"{text}, where the median size is {median}"
        return f"{name} holds large values: up to {roughly(sizes.max())}, with a median size of {median}"
    return text
