"""Diagnoses of masks: which of them have emptied a row, and how the inf of one came to be used."""

from dataclasses import replace
from pathlib import PurePath

import numpy as np

from nanpass.causes.calls import call_words, is_same_call
from nanpass.causes.cases import Case
from nanpass.causes.decisions import Blame, CauseKind, CausePath, Symptom
from nanpass.causes.elements import Element
from nanpass.causes.selects import is_librarys, why_picked
from nanpass.causes.terms import terms_of
from nanpass.causes.trials import Trial, values_of, with_value
from nanpass.causes.walk import inside, unreached
from nanpass.causes.wording import cause_message, name_of, shown
from nanpass.origins.findings import Finding
from nanpass.report.sources import users_place
from nanpass.report.wording import masked_axis, spelled
from nanpass.scalars.elements import is_integer
from nanpass.semantics.arithmetic import SUBTRACT
from nanpass.semantics.problems import Problem
from nanpass.semantics.roles import Role

_MOST_IN_ROW, _MOST_STEPS = 12, 256


def masked_row(case: Case, origin: Element) -> Case | None:
    """Each mask may leave some of the row, as a causal mask and padding on the left do."""
    if case.finding.problem is not Problem.ROW_MASKED or not origin.computes(SUBTRACT):
        return None
    if case.finding.evidence is None:
        return None
    axis, scores = masked_axis(*case.finding.evidence), origin.operands[0]
    if axis is None or scores.node.shape != origin.node.shape:
        return None
    size = scores.node.shape[axis]
    masks: dict[object, Blame] = {}
    for position in np.unique(np.linspace(0, size - 1, min(size, _MOST_IN_ROW)).astype(int)):
        at = (*origin.at[:axis], int(position), *origin.at[axis + 1 :])
        score = scores.of(scores.node, at)
        path = Case(case.finding, origin.of(origin.node, at)).walked_from(score, Symptom.INFINITE)
        if path is None or path.blame.kind is not CauseKind.EXACT:
            return None
        if _is_hidden_anyway(path.blame.element, score):
            continue
        masks.setdefault(
            path.blame.element.node.argument or _maker(path).site.call,
            replace(path.blame, message=_mask_words(path)),
        )
    if len(masks) < 2:
        return None
    first, *others = sorted(masks.values(), key=lambda blame: blame.element.node.argument is None)
    *some, last = (blame.message or "" for blame in (first, *others))
    message = f"{', '.join(some)} and {last} hide this row between them"
    if first.element.node.argument is not None:
        message += f": {cause_message(replace(first, message=None))}"
    return case.blaming(first.element, message)


def _is_hidden_anyway(select: Element, score: Element) -> bool:
    """Whether another mask hides the score too, so that this one makes no difference to it."""
    if select.node.role is not Role.SELECT or not select.operands:
        return False
    condition = select.operands[0]
    return not Trial(condition.node, score).mends(with_value(condition, 1 - float(condition.computed)))


def _maker(path: CausePath) -> Element:
    """A constant has no line of its own."""
    elements = (path.blame.element, *path.steps, path.origin)
    return next((each for each in elements if each.site.call is not None), path.origin)


def _mask_words(path: CausePath) -> str:
    if path.blame.element.node.argument is not None:
        return name_of(path.blame.element)
    place = users_place(_maker(path).site.source_places())
    return "another mask" if place is None else f"the mask at {PurePath(place.file).name}:{place.line}"


def used_inf(finding: Finding, end: Element) -> Case:
    """Of an inf in a constant or an argument. `end` is the sum or the result that it has spoilt."""
    case, trail = Case(finding, end), _trail(end)
    assert finding.evidence is not None
    given, site = trail[-1], finding.evidence.origin.site
    if (
        (given.site.op, given.node.argument) != (site.op, site.argument)
        or finding.evidence.origin.is_data
        and not _is_mask(given)
    ):
        return Case(finding)
    if (scatter := unreached(trail)) is not None:
        path = CausePath(Blame(CauseKind.EXACT, scatter, Symptom.INFINITE, is_unreached=True), [], end)
        message = f"a segment is empty, so it keeps the {shown(given)} that it started with"
        return replace(case.diagnosed(message, Problem.EMPTY_SEGMENT), path=path)
    if (found := _masked_target(case, trail)) is not None:
        return found
    select = next((each for each in reversed(trail) if each.node.role is Role.SELECT), None)
    if select is not None and given.node.argument is None and is_librarys(select):
        choices = [it for it in trail if it.node.role is Role.SELECT and is_same_call(it.site, select.site)]
        # Where one choice leads to another, the last test is only half the reason.
        if len(choices) > 1 or (diagnosis := why_picked(select)) is None:
            message = f"{call_words(select.site)} gives {spelled(finding.value)} for these arguments"
            return Case(finding, select).diagnosed(message, Problem.OUTSIDE_SUPPORT)
        case = Case(finding, select).diagnosed(diagnosis.message, Problem.OUTSIDE_SUPPORT)
        return replace(case, path=case.walked_from(select.operands[0], Symptom.CONDITION))
    terms = terms_of(end) if end.node.role.folds_elements else None
    is_mask = select is not None
    is_first_sum = not any(each.node.role.folds_elements for each in trail[1:])
    if (
        terms
        and is_mask
        and is_first_sum
        and given.computed < 0
        and np.isfinite(terms.computed[: terms.count]).any()
    ):
        return case.diagnosed("a sum takes in the -inf of a mask", Problem.MASK_SUMMED)
    return Case(finding)


def _is_mask(element: Element) -> bool:
    values = values_of(element)
    return bool(((values == 0) | np.isinf(values)).all() and (values == 0).any())


def _trail(element: Element) -> list[Element]:
    """Back from an inf, through the operands that were infinite already."""
    trail: list[Element] = []
    for _ in range(_MOST_STEPS):
        trail += element.moves
        element = trail[-1]
        if (inner := inside(element, Symptom.INFINITE)) is not None:
            operands = [inner]
        elif element.node.role is Role.SELECT and element.operands:
            operands = [element.operands[1 if element.operands[0].computed else 2]]
        elif not (operands := element.operands) and (terms := terms_of(element)) is not None:
            operands = terms.factors(int(np.argmax(np.isinf(terms.computed))))
        if not (infinite := [each for each in operands if np.isinf(each.computed)]):
            break
        element = infinite[0]
    return trail


def _masked_target(case: Case, trail: list[Element]) -> Case | None:
    """An index picks a masked element of a row that has others."""
    for gather, picked in zip(trail, trail[1:]):
        if not gather.node.only_moves or gather.node.is_update or not picked.computed < 0:
            continue
        if (index := _index(gather, picked)) is None or not np.isfinite(values_of(picked)).any():
            continue
        is_class = any(each.computes(SUBTRACT) for each in trail)
        what = "the target is a class" if is_class else "an index picks an element"
        found = case.diagnosed(f"{what} that the mask has set to -inf", Problem.TARGET_MASKED)
        name = name_of(index, indexed=True) if index.node.argument is not None else "the index"
        return found.blaming(index, f"{name} is {shown(index)}, which the mask hides")
    return None


def _index(gather: Element, picked: Element) -> Element | None:
    """The index that has chosen the element, where the program was given it or has computed it."""
    position = [at for at, size in zip(gather.at, gather.node.shape) if size > 1]
    for node in (gather.node.operands[at] for at in gather.node.indices):
        axes = [axis for axis, size in enumerate(node.shape) if size > 1]
        if not is_integer(node.dtype) or not node.shape or len(axes) - len(position) not in (0, 1):
            continue
        # One more axis holds the coordinates of a point.
        for extra in reversed(range(node.shape[axes[-1]] if len(axes) > len(position) else 1)):
            at = dict(zip(axes, (*position, extra)))
            if any(index >= node.shape[axis] for axis, index in at.items()):
                break
            index = _as_given(gather.of(node, tuple(at.get(axis, 0) for axis in range(len(node.shape)))))
            if index.computed == picked.at[-1] or (index.node.argument and index.computed in picked.at):
                return index if index.node.role is not Role.CONSTANT or index.site.call else None
    return None


def _as_given(index: Element) -> Element:
    """Before a negative or an ignored one was replaced."""
    index = index.uncast
    while index.node.role in (Role.SELECT, Role.PICK):
        same = [
            each
            for each in index.operands[index.node.role is Role.SELECT :]
            if each.computed == index.computed
        ]
        if not same:
            break
        index = min(same, key=lambda each: each.is_literal).uncast
    return index
