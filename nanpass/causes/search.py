"""Runs the program again on a tape, as far as the last element of interest, and walks back from each."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.causes.cases import Case
from nanpass.causes.decisions import CauseKind, CausePath
from nanpass.causes.diagnoses import diagnosed
from nanpass.causes.elements import Element
from nanpass.causes.hints import hint_for
from nanpass.causes.masks import used_inf
from nanpass.causes.nodes import OverBudget, TapeNode
from nanpass.causes.selects import why_picked, zeroing_select
from nanpass.causes.tape import MOST_ITERATIONS, TOO_FAR, TOO_LONG, TapingMachine
from nanpass.causes.walk import Pause, walk_back
from nanpass.causes.wording import cause_of
from nanpass.errors import NanpassError
from nanpass.interpreter.body import MALFORMED
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.backward import unravelled
from nanpass.origins.findings import Arrival, Evidence, Finding
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.marks import Event
from nanpass.origins.samples import occurrence
from nanpass.origins.sites import Occurrence, Site
from nanpass.report.wording import links
from nanpass.scalars.conversion import widen
from nanpass.scalars.scan import all_finite
from nanpass.semantics.problems import Diagnosis
from nanpass.semantics.roles import Role

_MOST_RUNS = 3
# The findings after the first few share so many steps of their walks.
_FIRST_FINDINGS, _SHARED_STEPS = 20, 5000


class _Finished(Exception):
    """Nothing is left to wait for in this run."""


def find_causes(findings: Sequence[Finding], run: Run) -> tuple[Finding, ...]:
    """The findings, with their selects explained, and each error and warning with its cause and its hint."""
    with np.errstate(all="ignore"):
        return _CauseSearch(_with_selects(findings, run), run).findings()


class _Replay:
    """One run on a tape. It waits while a walk is under way, since it keeps the nearby nodes only for now."""

    def __init__(self, run: Run, near: Collection[tuple[int, ...]] = ()) -> None:
        self._run, self._near, self._is_walking = run, near, False

    def until_done(self, on_node: Callable[[TapeNode], None], awaited: Sized) -> None:
        """It ends once `on_node` has emptied `awaited`, and may raise `OverBudget`."""

        def watch(node: TapeNode) -> None:
            if not self._is_walking:
                on_node(node)
                if not awaited:
                    raise _Finished

        self.machine, self._results = TapingMachine(self._run, watch, self._near), list[Tensor]()
        with _doubtful(), suppress(_Finished):
            self._results += self.machine.execute()

    def find(self, wanted: dict[int, Occurrence], on_found: Callable[[int, Element], None]) -> None:
        """Takes each occurrence out of `wanted` as it is found."""
        at_site: defaultdict[Site, list[int]] = defaultdict(list)
        for key, each in wanted.items():
            at_site[each.site].append(key)
        forms = {(each.iterations, each.shape, each.dtype) for each in wanted.values()}
        callers = {site.calls[0] for site in at_site if site.calls}

        def on_node(node: TapeNode) -> None:
            if node.place is None or node.role is Role.MOVE:
                return
            if (node.iterations, node.shape, node.dtype) in forms:
                for key in at_site.get(self.machine.site(node), ()):
                    if key in wanted and _is_occurrence(
                        element := Element(self.machine, node, wanted[key].at), wanted[key]
                    ):
                        del wanted[key]
                        on_found(key, element)
            # It may lie inside a fused operator.
            if wanted and (*node.place.calls, node.place.step.op)[0] in callers:
                self.machine.inside(node)

        if wanted:
            self.until_done(on_node, wanted)

    def find_arrivals(self, wanted: dict[int, Arrival], on_found: Callable[[int, Element], None]) -> None:
        """As `find`, for the first inf of a sum, or an element of a result."""
        sites = {each.site for each in wanted.values() if each.site}
        callers = {site.calls[0] for site in sites if site.calls}

        def on_node(node: TapeNode) -> None:
            if node.place is None or node.role is Role.MOVE:
                return
            if node.role.folds_elements and (site := self.machine.site(node)) in sites:
                infinite = np.isinf(widen(self.machine.cache.computed(node)))
                for key in [key for key, each in wanted.items() if each.site == site and infinite.any()]:
                    del wanted[key]
                    on_found(key, Element(self.machine, node, unravelled(int(infinite.argmax()), node.shape)))
            if wanted and (*node.place.calls, node.place.step.op)[0] in callers:
                self.machine.inside(node)

        if wanted:
            self.until_done(on_node, wanted)
        for key, (site, position, index) in wanted.items():
            if site is None and self._results:
                on_found(
                    key, Element(self.machine, self.machine.node_of(peek(self._results[position])), index)
                )

    @contextmanager
    def walking(self) -> Iterator[None]:
        self._is_walking = True
        try:
            with _doubtful():
                yield
        finally:
            self._is_walking = False


def _is_occurrence(element: Element, wanted: Occurrence) -> bool:
    """Ops that an exporter has unrolled share a site, and so do the lanes of a body that runs in turn."""
    node = element.node
    assert node.place is not None
    ours = node.iterations, node.place.device, node.shape, node.role, _outermost(element.site)
    if ours != (wanted.iterations, wanted.device, wanted.shape, wanted.role, _outermost(wanted.site)):
        return False
    if not wanted.operands or not element.operands:
        return not all_finite(element.stored)
    return all(operand.stored.tobytes() == value for operand, value in zip(element.operands, wanted.operands))


def _is_too_far(occurrence: Occurrence, run: Run) -> bool:
    return not run.jumps and math.prod(count + 1 for count in occurrence.iterations) > MOST_ITERATIONS


def _with_selects(findings: Sequence[Finding], run: Run) -> list[Finding]:
    """These walks are short, so a loop that is too long for the tape is only written down near them."""
    questions = [finding.selects for finding in findings if finding.selects]
    # By identity, since unrolled ops share a site.
    wanted = {id(it): it for picked, zeros in questions for it in (picked, *(z for _, z in zeros)) if it}
    operands = {key: each.operand for key, each in wanted.items()}
    words: dict[int, Diagnosis | None] = {}
    selects: dict[int, Site | None] = {}

    def walk(replay: _Replay, key: int, element: Element) -> None:
        with suppress(OverBudget), replay.walking():
            if (operand := operands[key]) is None:
                words[key] = why_picked(element)
            else:
                selects[key] = zeroing_select(element.elementwise_operands()[operand])

    try:
        if any(_is_too_far(each, run) for each in wanted.values()):
            raise OverBudget(TOO_LONG)
        replay = _Replay(run)
        replay.find(wanted, partial(walk, replay))
    except OverBudget:
        with suppress(OverBudget):
            replay = _Replay(run, {each.iterations for each in wanted.values()})
            replay.find(wanted, partial(walk, replay))

    def worded(finding: Finding) -> Finding:
        if finding.selects is None:
            return finding
        (picked, zeros), chain = finding.selects, list(finding.chain)
        message, problem = words.get(id(picked)) or (finding.message, finding.problem)
        for position, zero in zeros:
            if (select := selects.get(id(zero))) is not None:
                chain[position:position] = links(Fault.NAN, [Event(EventKind.UNSELECTED, select)])
                break
        return replace(finding, message=message, problem=problem, chain=tuple(chain), selects=None)

    return list(map(worded, findings))


class _CauseSearch:
    """Findings go by their positions."""

    def __init__(self, findings: Sequence[Finding], run: Run) -> None:
        self._given, self._replay = [replace(it, arrival=None) for it in findings], _Replay(run)
        self._findings = [_advised(Case(it)) for it in self._given]
        self._arrivals = {at: it.arrival for at, it in enumerate(findings[:_FIRST_FINDINGS]) if it.arrival}
        self._run = run
        self._paused: dict[int, Pause] = {}
        self._steps_left = _SHARED_STEPS

    def findings(self) -> tuple[Finding, ...]:
        origins: dict[int, Occurrence] = {}
        for position, finding in enumerate(self._given):
            if finding.severity != Severity.NOTE and finding.evidence and _computes(finding.evidence):
                if _is_too_far(origin := occurrence(*finding.evidence), self._run):
                    self._give_up(position, TOO_LONG)
                else:
                    origins[position] = origin
        with self._within_budget(origins):
            self._replay.find(origins, self._start)
        for _ in range(_MOST_RUNS - 1):
            if self._paused:
                pauses, self._paused = self._paused, {}
                with self._within_budget(pauses):
                    self._replay.until_done(partial(self._watch_bookmarks, pauses), pauses)
        with suppress(OverBudget):
            self._replay.find_arrivals(self._arrivals, self._arrive)
        return tuple(self._findings)

    @contextmanager
    def _within_budget(self, awaited: Iterable[int]) -> Iterator[None]:
        try:
            yield
        except OverBudget as error:
            for position in awaited:
                self._give_up(position, str(error))

    def _start(self, position: int, origin: Element) -> None:
        self._walk(position, origin, partial(walk_back, origin, partial(self._count_step, position)))

    def _arrive(self, position: int, end: Element) -> None:
        with suppress(OverBudget), self._replay.walking():
            if (case := used_inf(self._given[position], end)).origin is not None:
                self._findings[position] = _advised(case, is_diagnosed=True)

    def _watch_bookmarks(self, pauses: dict[int, Pause], node: TapeNode) -> None:
        for position, pause in list(pauses.items()):
            if (element := pause.bookmark.found_at(self._replay.machine, node)) is not None:
                self._walk(position, pause.walk.origin, partial(pause.resume, element))
            if pause.bookmark.is_past(node):
                del pauses[position]

    def _walk(self, position: int, origin: Element, walk: Callable[[], CausePath | Pause | None]) -> None:
        self._findings[position] = _advised(Case(self._given[position]))
        self._paused.pop(position, None)
        with self._within_budget([position]), self._replay.walking():
            if isinstance(end := walk(), Pause):
                self._paused[position] = end
                self._give_up(position, TOO_FAR)
                return
            # The cause stands even if the trials of the hints go past the budget.
            self._findings[position] = replace(self._findings[position], cause=end and cause_of(end))
            with suppress(OverBudget):
                self._findings[position] = _advised(Case(self._given[position], origin, end))

    def _count_step(self, position: int) -> None:
        if position >= _FIRST_FINDINGS:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise OverBudget("there are too many findings")

    def _give_up(self, position: int, reason: str) -> None:
        self._findings[position] = replace(_advised(Case(self._given[position])), no_cause=reason)


def _advised(case: Case, *, is_diagnosed: bool = False) -> Finding:
    """Where precision was lost or a value grows, the hint is about the cause, and so stands with it."""
    if case.finding.severity == Severity.NOTE:
        return case.finding
    case = case if is_diagnosed else diagnosed(case)
    finding, hint = case.finding, case.finding.hint or hint_for(case)
    if case.path is None:
        return replace(finding, hint=hint)
    cause = cause_of(case.path)
    if case.path.blame.kind is CauseKind.EXACT and case.path.blame.rounds is None:
        return replace(finding, cause=cause, hint=hint)
    return replace(finding, cause=replace(cause, hint=hint), hint=None)


@contextmanager
def _doubtful() -> Iterator[None]:
    """The findings stand even if a kernel refuses what the search asks of it."""
    try:
        yield
    except (NanpassError, MemoryError):
        pass
    except MALFORMED as error:
        if os.environ.get("NANPASS_DEBUG"):
            raise RuntimeError("the search for a cause has failed") from error  # a machine lets this through


def _computes(evidence: Evidence) -> bool:
    """An argument, a constant and unwritten memory have no cause."""
    role = evidence.origin.role
    return role.is_elementwise or role.mixes_elements


def _outermost(site: Site) -> Operation:
    return site.calls[0] if site.calls else site.op
