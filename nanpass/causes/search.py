"""Gives findings their causes, in one more run of the program that ends at the last of their origins."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.causes.cells import Cell
from nanpass.causes.explanations import explained
from nanpass.causes.nodes import OverBudget, TapeNode
from nanpass.causes.taping import MOST_ITERATIONS, TOO_LONG, TapingMachine
from nanpass.causes.walk import Pause, Way, walk_back
from nanpass.errors import NanpassError
from nanpass.interpreter.body import MALFORMED
from nanpass.interpreter.entry import fit_arguments
from nanpass.interpreter.program import Program
from nanpass.interpreter.tables._runner_utils import SILENT
from nanpass.origins.findings import Evidence, Finding
from nanpass.origins.kinds import Severity
from nanpass.origins.sites import Site
from nanpass.report.saved_step import Run
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role

_MOST_RUNS = 3
# The findings after the first few share so many steps of their walks.
_FIRST_FINDINGS, _SHARED_STEPS = 20, 5000
_TOO_FAR = "it lies too far back in a loop"


class _Finished(Exception):
    """Nothing is left to wait for in this run."""


def find_causes(findings: Sequence[Finding], program: Program, run: Run) -> tuple[Finding, ...]:
    """The findings, each error and warning with its cause where nanpass can tell it."""
    search = _CauseSearch(findings, program, run)
    with np.errstate(all="ignore"):
        search.run()
    return tuple(search.findings)


class _CauseSearch:
    """Findings go by their positions."""

    _machine: TapingMachine

    def __init__(self, findings: Sequence[Finding], program: Program, run: Run) -> None:
        self._given, self.findings = findings, list(findings)
        self._program, self._run = program, run
        self._waiting: dict[int, Evidence] = {}
        self._at_site: defaultdict[Site, list[int]] = defaultdict(list)
        for position, finding in enumerate(findings):
            evidence = finding.evidence
            if finding.severity == Severity.NOTE or evidence is None or not _computes(evidence):
                continue
            if math.prod(count + 1 for count in evidence.origin.iterations) > MOST_ITERATIONS:
                self._give_up(position, TOO_LONG)
            else:
                self._waiting[position] = evidence
                self._at_site[evidence.origin.site].append(position)
        origins = [evidence.origin for evidence in self._waiting.values()]
        self._forms = {(origin.iterations, origin.result.shape, origin.result.dtype) for origin in origins}
        self._callers = {origin.site.calls[0] for origin in origins if origin.site.calls}
        self._paused: dict[int, Pause] = {}
        self._is_walking, self._steps_left = False, _SHARED_STEPS

    def run(self) -> None:
        if self._waiting:
            self._tape(self._watch_origins, self._waiting)
        for _ in range(_MOST_RUNS - 1):
            if self._paused:
                pauses, self._paused = self._paused, {}
                self._tape(partial(self._watch_bookmarks, pauses), pauses)

    def _tape(
        self, on_node: Callable[[TapeNode], None], awaited: dict[int, Evidence] | dict[int, Pause]
    ) -> None:
        def watch(node: TapeNode) -> None:
            if not self._is_walking:
                on_node(node)
                if not awaited:
                    raise _Finished

        machine = TapingMachine(self._program, watch, flush_subnormals=self._run.flush_subnormals)
        machine.callbacks, machine.state[SILENT] = self._run.callbacks.answered(), True
        self._machine = machine
        try:
            with _doubtful(), suppress(_Finished):
                machine.tape(fit_arguments(self._program.entry, self._run.arrays))
        except OverBudget as error:
            for position in awaited:
                self._give_up(position, str(error))

    def _watch_origins(self, node: TapeNode) -> None:
        if node.place is None or node.role is Role.MOVE:
            return
        if (node.iterations, node.shape, node.dtype) in self._forms:
            for position in self._at_site.get(self._machine.site(node), ()):
                if position in self._waiting and self._is_origin(node, self._waiting[position]):
                    cell = Cell(self._machine, node, self._waiting.pop(position).element.at)
                    self._walk(position, partial(walk_back, cell, partial(self._count_step, position)))
        # An origin may lie inside a fused operator.
        if self._waiting and (*node.place.calls, node.place.step.op)[0] in self._callers:
            self._machine.inside(node)

    def _watch_bookmarks(self, pauses: dict[int, Pause], node: TapeNode) -> None:
        for position, pause in list(pauses.items()):
            if (cell := pause.bookmark.found_at(self._machine, node)) is not None:
                self._walk(position, partial(pause.resume, cell))
            if pause.bookmark.is_past(node):
                del pauses[position]

    def _is_origin(self, node: TapeNode, evidence: Evidence) -> bool:
        """Ops that an exporter has unrolled share a site, and so do the lanes of a body that runs in turn."""
        origin, element = evidence
        assert node.place is not None
        ours = node.iterations, node.place.device, node.shape, node.role, _outermost(self._machine.site(node))
        theirs = origin.iterations, origin.device, origin.result.shape, origin.role, _outermost(origin.site)
        if ours != theirs:
            return False
        cell = Cell(self._machine, node, element.at)
        if not element.operands or not cell.operands:
            return not all_finite(cell.stored)
        pairs = zip(cell.operands, element.operands)
        return all(operand.stored.tobytes() == np.asarray(value).tobytes() for operand, value in pairs)

    def _walk(self, position: int, walk: Callable[[], Way | Pause | None]) -> None:
        """The nodes near the origin are kept only for now, so the run waits."""
        self._is_walking, self.findings[position] = True, self._given[position]
        self._paused.pop(position, None)
        try:
            with _doubtful():
                if isinstance(end := walk(), Way):
                    self.findings[position] = explained(self._given[position], end)
                elif end is not None:
                    self._paused[position] = end
                    self._give_up(position, _TOO_FAR)
        except OverBudget as error:
            self._give_up(position, str(error))
        finally:
            self._is_walking = False

    def _count_step(self, position: int) -> None:
        if position >= _FIRST_FINDINGS:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise OverBudget("there are too many findings")

    def _give_up(self, position: int, reason: str) -> None:
        self.findings[position] = replace(self._given[position], no_cause=reason)


@contextmanager
def _doubtful() -> Iterator[None]:
    """The findings stand even if a kernel refuses what the search asks of it."""
    with suppress(NanpassError, MemoryError, *(() if os.environ.get("NANPASS_DEBUG") else MALFORMED)):
        yield


def _computes(evidence: Evidence) -> bool:
    """An argument, a constant and unwritten memory have no cause."""
    role = evidence.origin.role
    return role.is_elementwise or role.mixes_elements


def _outermost(site: Site) -> Operation:
    return site.calls[0] if site.calls else site.op
