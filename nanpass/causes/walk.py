"""Walks back from one element of an origin to its cause."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nanpass.causes import complex_zeros, exact_values, growth, lost_precision
from nanpass.causes.bookmarks import Bookmark
from nanpass.causes.cells import Cell
from nanpass.causes.decisions import Blame, CauseKind, Decision, Onward, Trouble, is_untrue
from nanpass.causes.epsilons import lost_epsilon
from nanpass.causes.local_losses import lost_addend, saturated, underflowed
from nanpass.causes.nodes import Foreign
from nanpass.causes.scatters import unreached
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.causes.troubles import first_step, lost_jitter
from nanpass.scalars.elements import BOOL, is_float
from nanpass.semantics.roles import Role

_SIZES = (Trouble.LARGE, Trouble.SMALL)
_VALUES = (Trouble.UNTRUE, Trouble.ZERO, Trouble.EDGE)
# A walk skips the rest of a loop after the most, or after the least if the rest is forgotten.
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 32


class Way(NamedTuple):
    blame: Blame
    steps: list[Cell]
    """Between the cause and the origin, in the order of the run."""
    origin: Cell


class Pause(NamedTuple):
    """The walk goes on in another run."""

    walk: "Walk"
    trouble: Trouble
    bookmark: Bookmark

    def resume(self, cell: Cell) -> "Way | Pause | None":
        path = self.walk.path[:-1]
        return replace(self.walk, path=path, visits=defaultdict(list)).go_on(Onward(cell, self.trouble))


def walk_back(origin: Cell, count_step: Callable[[], None]) -> Way | Pause | None:
    """`count_step` may raise `OverBudget`."""
    return Walk(origin, count_step).go_on(first_step(origin))


@dataclass
class Walk:
    origin: Cell
    count_step: Callable[[], None]
    path: list[Cell] = field(default_factory=list)
    """From the origin's operand backward."""
    otherwise: Blame | None = None
    fused: list[Cell] = field(default_factory=list)
    """The elements of fused operators that the walk has looked into."""
    visits: defaultdict[object, list[Cell]] = field(default_factory=lambda: defaultdict(list))
    """The elements in loops, by their statements."""

    def go_on(self, decision: Decision) -> Way | Pause | None:
        trouble = Trouble.UNTRUE
        while isinstance(decision, Onward):
            self.count_step()
            self.otherwise = self.otherwise or decision.otherwise
            user = next((each for each in reversed(self.path) if not each.node.only_moves), None)
            self.path += decision.cell.moves
            cell = self.path[-1]
            if cell.node.is_forgotten:
                if user is None or cell.node.is_update or not self._is_carried(user, _LEAST_ROUNDS):
                    return Pause(self, decision.trouble, Bookmark(cell, is_carried=False))
                del self.path[self.path.index(user) + 1 :]
                return Pause(self, trouble, Bookmark(user, is_carried=True))
            trouble = decision.trouble
            if cell.node.iterations:
                self.visits[cell.node.statement].append(cell)
                if self._is_carried(cell, _MOST_ROUNDS):
                    return Pause(self, trouble, Bookmark(cell, is_carried=True))
            decision = self._step(cell, trouble, user)
        if self.origin.node.role is Role.SELECT:
            if decision is not None and not (_explains_choice(decision) or _computes_number(decision.cell)):
                return None
        elif self.otherwise is not None and not (decision and _says_more(decision, self.otherwise)):
            decision = self.otherwise
        return None if decision is None else self._way_to(decision)

    def _step(self, cell: Cell, trouble: Trouble, user: Cell | None) -> Decision:
        node = cell.node
        if node.role is Role.EMPTY or (node.is_complex and trouble is not Trouble.ZERO):
            return None
        if not node.operands:
            return None if trouble is Trouble.UNTRUE else self._given(cell, trouble)
        if node.is_complex:
            return complex_zeros.step_back(cell)
        if (inner := _inside(cell, trouble)) is not None:
            self.fused.append(cell)
            return Onward(inner, trouble)
        terms = terms_of(cell)
        if trouble is Trouble.ABSORBED:
            return Onward(cell.operands[0], trouble) if node.role is Role.CAST else lost_addend(cell, terms)
        if trouble is Trouble.COMPARED:
            if node.role.keeps_value or node.role is Role.PICK:
                return exact_values.step_back(cell, terms, trouble)
            if (jitter := lost_jitter(cell)) or self.origin.node.role is not Role.SELECT:
                return jitter
            if cell.real != 0:
                return Blame(CauseKind.EXACT, cell, trouble)
            trouble = Trouble.ZERO
        loss = trouble in _VALUES and (
            lost_epsilon(cell, user) or saturated(cell) or underflowed(cell, terms)
        )
        if loss:
            return loss
        if trouble is Trouble.UNTRUE or (_needs_shadow(cell, terms, trouble) and is_untrue(cell, trouble)):
            return lost_precision.step_back(cell, terms)
        if trouble not in _SIZES:
            return exact_values.step_back(cell, terms, trouble)
        return self._growing(cell, trouble) or growth.step_back(cell, terms, trouble)

    def _given(self, cell: Cell, trouble: Trouble) -> Blame | None:
        if cell.node.primitive is None and cell.node.argument is None:
            # A routine has made it, as the zeros that a triangle is filled up with.
            moves = [x for x in self.path[-3:-1] if x.node.only_moves and len(x.node.operands) > 1]
            return Blame(CauseKind.EXACT, moves[-1], trouble) if moves else None
        if (scatter := unreached(self.path)) is not None:
            return Blame(CauseKind.EXACT, scatter, trouble, is_unreached=True)
        is_of_decomposition = cell.node.role is Role.CONSTANT and cell.site.calls and cell.site.within
        return None if is_of_decomposition else Blame(CauseKind.EXACT, cell, trouble)

    def _is_carried(self, cell: Cell, rounds: int) -> bool:
        """Whether the element has gone round its loop unchanged so many times."""
        recent = self.visits[cell.node.statement][-rounds:]
        return len(recent) == rounds and all((x.at, x.real) == (cell.at, cell.real) for x in recent)

    def _growing(self, cell: Cell, trouble: Trouble) -> Blame | None:
        """A value that grows with each iteration is not followed through them all."""
        if trouble is not Trouble.LARGE or not cell.node.iterations:
            return None
        visits = self.visits[cell.node.statement]
        if not growth.grows_in_loop(visits):
            return None
        latest, earlier = map(self.path.index, visits[-3:-1])
        cycle = [each for each in self.path[latest : earlier + 1] if not each.node.only_moves]
        steepest = cycle[growth.steepest(cycle) or 0]
        earliest = self.visits[steepest.node.statement][-1:]
        if earliest in ([], [steepest]):
            steepest, earliest = visits[-3], [cell]
        return Blame(CauseKind.EXACT, steepest, trouble, earlier=earliest[0])

    def _way_to(self, blame: Blame) -> Way:
        if blame.cell not in self.path:  # the origin itself, or a place in its matrix
            return Way(blame, [], self.origin)
        if blame.kind is CauseKind.EXACT and blame.trouble is Trouble.LARGE:
            cells = [x for x in self.path[: self.path.index(blame.cell) + 1] if not x.node.only_moves]
            blame = growth.with_greatest_leap(blame, cells)
        elif blame.kind is CauseKind.EXACT and blame.trouble in (Trouble.NEGATIVE, Trouble.OUTSIDE):
            # The user can make nothing of a sign that only a decomposition has.
            outer = (x for x in self.fused if x.site.op in blame.cell.site.calls[:1])
            blame = replace(blame, cell=next(outer, blame.cell))
        fused, steps = set(self.fused), self.path[: self.path.index(blame.cell)]
        return Way(blame, [each for each in reversed(steps) if each not in fused], self.origin)


def _says_more(found: Blame, otherwise: Blame) -> bool:
    is_choice = otherwise.cell.node.role is Role.SELECT or otherwise.cell.node.dtype.kind == "b"
    return _explains_choice(found) if is_choice else found.kind is not CauseKind.EXACT


def _explains_choice(found: Blame) -> bool:
    """A loss does, and so does the argument behind the condition."""
    return found.kind is not CauseKind.EXACT or found.cell.node.argument is not None


def _computes_number(cell: Cell) -> bool:
    """A truth value, a routine's status and a literal tell no more than the select's own words do."""
    node = cell.node
    if node.role is Role.OPAQUE:
        return is_float(node.dtype)
    return node.dtype != BOOL and (node.function is not None or node.role is Role.CONTRACT)


def _needs_shadow(cell: Cell, terms: Terms | None, trouble: Trouble) -> bool:
    """A float that is about as large as its terms is true enough, so most overflows cost no shadow."""
    if trouble is not Trouble.LARGE or not is_float(cell.node.dtype):
        return True
    if terms is None or not is_sum(cell):
        return False
    return bool(np.abs(terms.real).max() * cell.slight_error > abs(cell.real))


def _inside(cell: Cell, trouble: Trouble) -> Cell | None:
    """The element as a fused operator's simpler steps give it, if they come to the same."""
    if not isinstance(cell.node.primitive, Foreign) or (node := cell.machine.inside(cell.node)) is None:
        return None
    inner = cell.of(node, cell.at)
    is_near = abs(inner.real - cell.real) < cell.slight_error * abs(cell.real)
    is_same = inner.real == cell.real or (is_near and (trouble in _SIZES or trouble is Trouble.NEGATIVE))
    return inner if is_same else None
