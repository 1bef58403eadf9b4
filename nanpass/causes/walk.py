"""Walks back from one element of an origin to its cause."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nanpass.causes import exact_values, growth, lost_precision
from nanpass.causes.cells import Cell
from nanpass.causes.epsilons import lost_epsilon
from nanpass.causes.nodes import Foreign
from nanpass.causes.outcomes import Culprit, Kind, Onward, Outcome, Trouble
from nanpass.causes.saturations import saturated, underflowed
from nanpass.causes.terms import Terms, is_sum, terms_of
from nanpass.causes.troubles import first_step, is_untrue
from nanpass.scalars.elements import is_float
from nanpass.semantics.roles import Role

_SIZES = (Trouble.LARGE, Trouble.SMALL)
_VALUES = (Trouble.UNTRUE, Trouble.ZERO, Trouble.EDGE)


class Way(NamedTuple):
    culprit: Culprit
    steps: list[Cell]
    """Between the cause and the origin, in the order of the run."""
    origin: Cell


def walk_back(origin: Cell) -> Way | None:
    return _Walk(origin).run()


class _Walk:
    def __init__(self, origin: Cell) -> None:
        self._origin = origin
        self._path: list[Cell] = []
        """From the origin's operand backward."""
        self._fused: list[Cell] = []
        """The elements of fused operators that the walk has looked into."""
        self._visits: defaultdict[object, list[Cell]] = defaultdict(list)

    def run(self) -> Way | None:
        outcome, otherwise = first_step(self._origin), None
        while isinstance(outcome, Onward):
            otherwise = otherwise or outcome.otherwise
            outcome = self._step(outcome.cell, outcome.trouble)
        if otherwise is not None and not (outcome and _says_more(outcome, otherwise)):
            outcome = otherwise
        if outcome is None or (self._origin.node.role is Role.SELECT and not _explains_choice(outcome)):
            return None
        culprit = self._steepest(outcome) if outcome.trouble is Trouble.LARGE else outcome
        if culprit.kind is Kind.EXACT and culprit.trouble in (Trouble.NEGATIVE, Trouble.EDGE):
            # The user can make nothing of a step that only a decomposition has.
            outer = (x for x in self._fused if x.site.op in culprit.cell.site.calls[:1])
            culprit = replace(culprit, cell=next(outer, culprit.cell))
        end = self._path.index(culprit.cell) if culprit.cell in self._path else 0
        fused = set(self._fused)
        return Way(culprit, [x for x in reversed(self._path[:end]) if x not in fused], self._origin)

    def _step(self, cell: Cell, trouble: Trouble) -> Outcome:
        user = next((each for each in reversed(self._path) if not each.node.only_moves), None)
        self._path += cell.moves
        cell = cell.source
        cell.check_is_kept()
        if cell.node.dtype.kind == "c":
            return None
        if cell.node.argument is not None or cell.node.role is Role.CONSTANT:
            return None if trouble is Trouble.UNTRUE else Culprit(Kind.EXACT, cell, trouble)
        if cell.node.primitive is None or cell.node.role is Role.EMPTY:
            return None
        if (inner := _inside(cell, trouble)) is not None:
            self._fused.append(cell)
            return Onward(inner, trouble)
        terms = terms_of(cell)
        if trouble is Trouble.COMPARED:
            return exact_values.step_back(cell, terms, trouble) if _keeps_value(cell) else None
        if trouble in _VALUES and (
            loss := lost_epsilon(cell, user) or saturated(cell) or underflowed(cell, terms)
        ):
            return loss
        if trouble is Trouble.UNTRUE or (_needs_shadow(cell, terms, trouble) and is_untrue(cell, trouble)):
            if cell.operands or terms is not None:
                return lost_precision.step_back(cell, terms)
            return lost_precision.in_unknown_kernel(cell)
        if trouble not in _SIZES:
            return exact_values.step_back(cell, terms, trouble)
        return self._in_loop(cell, trouble) or growth.step_back(cell, terms, trouble)

    def _in_loop(self, cell: Cell, trouble: Trouble) -> Culprit | None:
        """A value that grows with each iteration is not followed through them all."""
        place = cell.node.place
        if trouble is not Trouble.LARGE or place is None or not place.iterations:
            return None
        visits = self._visits[_key(cell)]
        visits.append(cell)
        if not growth.grows_in_loop(visits[-8:]):
            return None
        latest, earlier = (self._path.index(each) for each in visits[-8:][:2])
        cycle = [each for each in self._path[latest : earlier + 1] if not each.node.only_moves]
        steepest = cycle[growth.steepest(cycle) or 0]
        again = self._visits[_key(steepest)]
        return Culprit(Kind.EXACT, steepest, trouble, earlier=again[-1] if again[-1:] != [steepest] else None)

    def _steepest(self, culprit: Culprit) -> Culprit:
        """Where a value first passed the ordinary matters less than where it then leapt."""
        if culprit.earlier is not None or culprit.cell.given is not None or culprit.cell not in self._path:
            return culprit
        cells = [x for x in self._path[: self._path.index(culprit.cell) + 1] if not x.node.only_moves]
        at = growth.steepest(cells)
        if at is None or not abs(cells[at].real / cells[at + 1].real) > 2 * abs(culprit.cell.real) > 2:
            return culprit
        return replace(culprit, cell=cells[at])


def _key(cell: Cell) -> object:
    place = cell.node.place
    return place and (place.step.op, place.calls, cell.node.role, place.iterations[:-1])


def _says_more(found: Culprit, otherwise: Culprit) -> bool:
    is_choice = otherwise.cell.node.role is Role.SELECT or otherwise.cell.node.dtype.kind == "b"
    return _explains_choice(found) if is_choice else found.kind is not Kind.EXACT


def _explains_choice(found: Culprit) -> bool:
    """A loss does, and so does the argument behind the condition."""
    return found.kind is not Kind.EXACT or found.cell.node.argument is not None


def _keeps_value(cell: Cell) -> bool:
    return cell.node.role.keeps_value or cell.node.role is Role.PICK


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
