"""Walks back from one element of an origin to its cause."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, takewhile
from typing import NamedTuple

import numpy as np

from nanpass.causes import complex_zeros, exact_values, growth, loop_growth, lost_precision
from nanpass.causes.calls import is_draw, is_relu, is_same_call
from nanpass.causes.decisions import Blame, CauseKind, CausePath, Continue, Decision, Symptom, is_inaccurate
from nanpass.causes.elements import Element
from nanpass.causes.epsilons import lost_epsilon
from nanpass.causes.first_step import first_step, lost_jitter
from nanpass.causes.local_losses import lost_addend, saturated, underflowed
from nanpass.causes.nodes import OverBudget, TapeNode
from nanpass.causes.tape import TOO_FAR, TapingMachine
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.causes.trials import Trial, remedies, stored_as, values_of
from nanpass.scalars.elements import BOOL, Array, is_float
from nanpass.semantics.roles import Role

_SIZES = (Symptom.LARGE, Symptom.SMALL)
_VALUES = (Symptom.INACCURATE, Symptom.ZERO, Symptom.EDGE)
# A walk skips the rest of a loop after the most, or after the least if the rest is forgotten.
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 32
_MOST_TRIED, _MOST_LATER = 4, 24


class Bookmark:
    """Where a walk goes on in another run, if it leads far back into a loop.

    The other run keeps the steps before that place. A walk need not go through every iteration to get there:

    - An element of a loop's stacked results comes from the one update that covers it.
    - A value that has gone round the loop unchanged, as the 0 of `p *= q` does, comes from the iteration
      since which it has been so.
    """

    def __init__(self, element: Element, *, is_carried: bool) -> None:
        self.element, self._is_carried = element, is_carried
        self._was_so = False

    def is_past(self, node: TapeNode) -> bool:
        return node.number >= self.element.node.number

    def found_at(self, machine: TapingMachine, node: TapeNode) -> Element | None:
        """The element to go on from. A later one overrules it."""
        ours = self.element.node
        if node.shape != ours.shape or node.statement != ours.statement:
            return None
        element = Element(machine, node, self.element.at)
        if ours.is_update:
            return element if element.in_update() is not None else None
        if not self._is_carried:
            return element if node.number == ours.number else None
        was_so, self._was_so = self._was_so, bool(element.computed == self.element.computed)
        return element if self._was_so and not was_so else None


class Pause(NamedTuple):
    """The walk goes on in another run."""

    walk: "Walk"
    symptom: Symptom
    bookmark: Bookmark

    def resume(self, element: Element) -> "CausePath | Pause | None":
        path = self.walk.path[:-1]
        return replace(self.walk, path=path, visits=defaultdict(list)).go_on(Continue(element, self.symptom))


def walk_back(origin: Element, count_step: Callable[[], None]) -> CausePath | Pause | None:
    """`count_step` may raise `OverBudget`."""
    return Walk(origin, count_step).go_on(first_step(origin))


@dataclass
class Walk:
    origin: Element
    count_step: Callable[[], None]
    path: list[Element] = field(default_factory=list)
    """From the origin's operand backward."""
    otherwise: Blame | None = None
    fused: list[Element] = field(default_factory=list)
    """The elements of fused operators that the walk has looked into."""
    visits: defaultdict[object, list[Element]] = field(default_factory=lambda: defaultdict(list))
    """The elements in loops, by their statements."""
    symptoms: dict[Element, Symptom] = field(default_factory=dict)
    """Of the elements on the path that were computed."""
    _guards: list[Element] = field(default_factory=list)

    def go_on(self, decision: Decision) -> CausePath | Pause | None:
        symptom = Symptom.INACCURATE
        while isinstance(decision, Continue):
            self.count_step()
            self.otherwise = self.otherwise or decision.otherwise
            user = next((each for each in reversed(self.path) if not each.node.only_moves), None)
            self.path += decision.element.moves
            element = self.path[-1]
            if element.node.is_restored:
                raise OverBudget(TOO_FAR)
            if element.node.is_forgotten:
                if user is None or element.node.is_update or not self._is_carried(user, _LEAST_ROUNDS):
                    return Pause(self, decision.symptom, Bookmark(element, is_carried=False))
                del self.path[self.path.index(user) + 1 :]
                return Pause(self, symptom, Bookmark(user, is_carried=True))
            symptom = self.symptoms[element] = decision.symptom
            if element.node.iterations:
                self.visits[element.node.statement].append(element)
                if self._is_carried(element, _MOST_ROUNDS):
                    return Pause(self, symptom, Bookmark(element, is_carried=True))
            decision = self._past_guard(self._step(element, symptom, user), user or self.origin)
        if self.origin.node.role is Role.SELECT:
            if decision is not None and not (
                _explains_choice(decision) or _computes_number(decision.element)
            ):
                return None
        elif self.otherwise is not None and not (decision and _says_more(decision, self.otherwise)):
            decision = self.otherwise
        return None if decision is None else self._confirmed(decision)

    def _confirmed(self, found: Blame) -> CausePath | None:
        """If the fault stays without what was found, that was a coincidence, and a later step is tried."""
        for blame in islice(chain([found], self._later(found)), _MOST_TRIED):
            path = self._path_to(blame)
            if self._is_confirmed(path.blame):
                return path
        return None

    def _later(self, refuted: Blame) -> Iterator[Blame]:
        """The steps after it that are as they were when it is changed, as the difference `x - x` is."""
        if refuted.element not in self.path or self.origin.node.role is Role.SELECT:
            return
        changed = next(remedies(refuted), None)
        later = takewhile(
            lambda it: it not in self._guards, reversed(self.path[: self.path.index(refuted.element)])
        )
        steps = (
            it
            for it in later
            if it in self.symptoms and it not in self.fused and it.node.role is not Role.CAST
        )
        for element in islice(steps, _MOST_LATER):
            symptom = self.symptoms[element]
            if changed is None or element.machine is not refuted.element.machine:
                return
            if symptom in (Symptom.INACCURATE, Symptom.ABSORBED) or is_inaccurate(element, symptom):
                continue
            value = Trial(refuted.element.node, element, self.fused).value(changed)
            if value is not None and _has_still(element, symptom, value):
                yield Blame(CauseKind.EXACT, element, symptom)

    def _is_confirmed(self, blame: Blame) -> bool:
        element = blame.element
        if element is self.origin:
            return True
        if element.machine is self.origin.machine:
            return Trial(element.node, self.origin, self.fused).mends(remedies(blame))
        # The walk has skipped iterations, so the trial ends where it took up again.
        last = next(each for each in self.path if each.machine is element.machine)
        return Trial(element.node, last, self.fused).moves(remedies(blame))

    def _past_guard(self, decision: Decision, user: Element) -> Decision:
        """A library's own clamp is no cause if the program would fail without it too."""
        if not isinstance(decision, Blame) or decision.kind is not CauseKind.EXACT:
            return decision
        clamp = decision.element
        variables = [each for each in clamp.operands if not each.is_literal]
        if (
            clamp.node.role is not Role.PICK
            or len(variables) != 1
            or clamp.machine is not self.origin.machine
        ):
            return decision
        (value,) = variables
        if not is_same_call(clamp.site, user.site) or is_relu(clamp):
            return decision
        unclamped = np.broadcast_to(stored_as(values_of(value), clamp.node.dtype), clamp.node.shape)
        if value.computed >= 0 and Trial(clamp.node, self.origin, self.fused).mends([unclamped]):
            return decision
        self._guards.append(clamp)
        is_below = value.computed < clamp.computed
        below = Symptom.NEGATIVE if value.computed < 0 else Symptom.SMALL if value.computed else Symptom.ZERO
        return Continue(value, below if is_below else decision.symptom)

    def _step(self, element: Element, symptom: Symptom, user: Element | None) -> Decision:
        node = element.node
        if node.role is Role.EMPTY or (node.is_complex and symptom is not Symptom.ZERO):
            return None
        if (
            symptom is not Symptom.INACCURATE
            and is_draw(element.site)
            and not is_inaccurate(element, symptom)
        ):
            return Blame(CauseKind.EXACT, element, symptom)
        if not node.operands:
            return None if symptom is Symptom.INACCURATE else self._given(element, symptom)
        if node.is_complex:
            return complex_zeros.step_back(element)
        if (inner := inside(element, symptom)) is not None:
            self.fused.append(element)
            return Continue(inner, symptom)
        terms = terms_of(element)
        if symptom is Symptom.ABSORBED:
            return (
                Continue(element.operands[0], symptom)
                if node.role is Role.CAST
                else lost_addend(element, terms)
            )
        if symptom is Symptom.COMPARED:
            if node.role.keeps_value or node.role is Role.PICK:
                return exact_values.step_back(element, terms, symptom)
            if (jitter := lost_jitter(element)) or self.origin.node.role is not Role.SELECT:
                return jitter
            if element.computed != 0:
                return Blame(CauseKind.EXACT, element, symptom)
            symptom = Symptom.ZERO
        loss = symptom in _VALUES and (
            lost_epsilon(element, user) or saturated(element) or underflowed(element, terms)
        )
        if loss:
            return loss
        if symptom is Symptom.INACCURATE or (
            _needs_shadow(element, terms, symptom) and is_inaccurate(element, symptom)
        ):
            return lost_precision.step_back(element, terms)
        if symptom not in _SIZES:
            return exact_values.step_back(element, terms, symptom)
        return self._growing(element, symptom) or growth.step_back(element, terms, symptom)

    def _given(self, element: Element, symptom: Symptom) -> Blame | None:
        if element.node.primitive is None and element.node.argument is None:
            # A routine has made it, as the zeros that a triangle is filled up with.
            moves = [x for x in self.path[-3:-1] if x.node.only_moves and len(x.node.operands) > 1]
            return Blame(CauseKind.EXACT, moves[-1], symptom) if moves else None
        if (scatter := unreached(self.path)) is not None:
            return Blame(CauseKind.EXACT, scatter, symptom, is_unreached=True)
        is_of_decomposition = (
            element.node.role is Role.CONSTANT and element.site.calls and element.site.within
        )
        return None if is_of_decomposition else Blame(CauseKind.EXACT, element, symptom)

    def _is_carried(self, element: Element, rounds: int) -> bool:
        """Whether the element has gone round its loop unchanged so many times."""
        recent = self.visits[element.node.statement][-rounds:]
        return len(recent) == rounds and all(
            (x.at, x.computed) == (element.at, element.computed) for x in recent
        )

    def _growing(self, element: Element, symptom: Symptom) -> Blame | None:
        """A value that grows with each iteration is not followed through them all."""
        if symptom is not Symptom.LARGE or not element.node.iterations:
            return None
        visits = self.visits[element.node.statement]
        if not growth.grows_in_loop(visits):
            return None
        latest, earlier = map(self.path.index, visits[-3:-1])
        cycle = [each for each in self.path[latest : earlier + 1] if not each.node.only_moves]
        steepest = cycle[growth.steepest(cycle) or 0]
        if len(own := self.visits[steepest.node.statement]) < 2:
            steepest, own = visits[-3], visits
        rounds = loop_growth.looped_history(own[own.index(steepest) :])
        return Blame(CauseKind.EXACT, steepest, symptom, rounds=rounds)

    def _path_to(self, blame: Blame) -> CausePath:
        if blame.element not in self.path:  # the origin itself, or a place in its matrix
            return CausePath(blame, [], self.origin)
        if blame.kind is CauseKind.EXACT and blame.symptom is Symptom.LARGE:
            elements = [x for x in self.path[: self.path.index(blame.element) + 1] if not x.node.only_moves]
            blame = loop_growth.in_unrolled_loop(elements) or growth.with_greatest_leap(blame, elements)
        elif blame.kind is CauseKind.EXACT and blame.symptom in (Symptom.NEGATIVE, Symptom.OUTSIDE):
            # The user can make nothing of a sign that only a decomposition has.
            outer = (x for x in self.fused if x.site.op in blame.element.site.calls[:1])
            blame = replace(blame, element=next(outer, blame.element))
        fused, steps = set(self.fused), self.path[: self.path.index(blame.element)]
        return CausePath(blame, [each for each in reversed(steps) if each not in fused], self.origin)


def _has_still(element: Element, symptom: Symptom, value: Array) -> bool:
    if symptom is Symptom.NEGATIVE:
        return bool(value < 0)
    if symptom in (Symptom.LARGE, Symptom.OUTSIDE):
        return bool(abs(value) >= abs(element.stored) / 2)
    return bool(value == element.stored)


def _says_more(found: Blame, otherwise: Blame) -> bool:
    is_choice = otherwise.element.node.role is Role.SELECT or otherwise.element.node.dtype.kind == "b"
    return _explains_choice(found) if is_choice else found.kind is not CauseKind.EXACT


def _explains_choice(found: Blame) -> bool:
    """A loss does, and so does the argument behind the condition."""
    return found.kind is not CauseKind.EXACT or found.element.node.argument is not None


def _computes_number(element: Element) -> bool:
    """A truth value, a routine's status and a literal tell no more than the select's own words do."""
    node = element.node
    if node.role is Role.OPAQUE:
        return is_float(node.dtype)
    return node.dtype != BOOL and (node.function is not None or node.role is Role.CONTRACT)


def _needs_shadow(element: Element, terms: Terms | None, symptom: Symptom) -> bool:
    """A float that is about as large as its terms is true enough, so most overflows cost no shadow."""
    if symptom is not Symptom.LARGE or not is_float(element.node.dtype):
        return True
    if terms is None or not is_sum(element):
        return False
    return bool(np.abs(terms.computed).max() * element.slight_error > abs(element.computed))


def inside(element: Element, symptom: Symptom) -> Element | None:
    """The element as a fused operator's simpler steps give it, if they come to the same."""
    if not element.node.is_foreign or (node := element.machine.inside(element.node)) is None:
        return None
    inner = element.of(node, element.at)
    is_near = abs(inner.computed - element.computed) < element.slight_error * abs(element.computed)
    is_same = inner.computed == element.computed or (
        is_near and (symptom in _SIZES or symptom is Symptom.NEGATIVE)
    )
    return inner if is_same else None


def unreached(path: Sequence[Element]) -> Element | None:
    """The scatter that has left an element as it started, as for an empty segment.

    That is if `path` leads on from there to a constant by moves alone.
    """
    if path[-1].node.role is not Role.CONSTANT:
        return None
    for position in reversed(range(len(path) - 1)):
        element, before = path[position], path[position + 1]
        if _scatters(element) and before.node is element.node.operands[0]:
            return _as_result(element, path[:position])
        if not element.node.only_moves:
            break
    return None


def _as_result(element: Element, later: Sequence[Element]) -> Element:
    """The op's own last move gives the index that the user knows."""
    return [element, *takewhile(lambda x: x.node.only_moves and x.site == element.site, reversed(later))][-1]


def _scatters(element: Element) -> bool:
    node = element.node
    if node.is_foreign and node.role is Role.REDUCE and len(node.operands) > 2:
        # A framework's sum into an array: it takes indices and updates too, yet has only one term.
        terms = terms_of(element)
        return terms is not None and len(terms.computed) == 1
    return node.primitive is not None and node.primitive.scatters
