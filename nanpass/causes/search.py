"""Gives findings their causes, in one more run of the program that ends at the last of their origins."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np

from nanpass.causes.cells import Cell
from nanpass.causes.hints import cause_hint, keeps_origins_hint
from nanpass.causes.nodes import Node, OverBudget
from nanpass.causes.phrases import cause_message, shown, step_message
from nanpass.causes.taping import MOST_ITERATIONS, TOO_LONG, TapingMachine
from nanpass.causes.walk import Way, walk_back
from nanpass.errors import NanpassError
from nanpass.interpreter.body import MALFORMED
from nanpass.interpreter.entry import fit_arguments
from nanpass.interpreter.program import Program
from nanpass.interpreter.tables._runner_utils import SILENT
from nanpass.origins.findings import Cause, Evidence, Finding, Link
from nanpass.origins.kinds import EventKind, Severity
from nanpass.origins.sites import Site
from nanpass.report.saved_step import Run
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role

# Of a longer path, a report keeps both ends.
_MOST_LINKS = 200


class _Finished(Exception):
    """No origin is left to wait for."""


def find_causes(findings: Sequence[Finding], program: Program, run: Run) -> tuple[Finding, ...]:
    """The findings, each error and warning with its cause where nanpass can tell it."""
    search = _Search(findings, program, run)
    if search.waiting:
        with np.errstate(all="ignore"):
            search.run()
    return tuple(search.findings)


class _Search:
    def __init__(self, findings: Sequence[Finding], program: Program, run: Run) -> None:
        self.findings, self._run = list(findings), run
        self.waiting: dict[int, Evidence] = {}
        """By the finding's position."""
        self._at_site: defaultdict[Site, list[int]] = defaultdict(list)
        for position, finding in enumerate(findings):
            evidence = finding.evidence
            if finding.severity == Severity.NOTE or evidence is None or not _has_operands(evidence):
                continue
            if math.prod(count + 1 for count in evidence.origin.iterations) > MOST_ITERATIONS:
                self.findings[position] = replace(finding, no_cause=TOO_LONG)
            else:
                self.waiting[position] = evidence
                self._at_site[evidence.origin.site].append(position)
        origins = [evidence.origin for evidence in self.waiting.values()]
        self._forms = {(origin.iterations, origin.result.shape, origin.result.dtype) for origin in origins}
        self._callers = {origin.site.calls[0] for origin in origins if origin.site.calls}
        self._machine = TapingMachine(program, self._on_node, flush_subnormals=run.flush_subnormals)
        self._is_walking = False

    def run(self) -> None:
        machine = self._machine
        machine.callbacks = self._run.callbacks.answered()
        machine.state[SILENT] = True
        try:
            with _doubtful(), suppress(_Finished):
                machine.tape(fit_arguments(machine.program.entry, self._run.arrays))
        except OverBudget as error:
            for position in self.waiting:
                self.findings[position] = replace(self.findings[position], no_cause=str(error))

    def _on_node(self, node: Node) -> None:
        place = node.place
        if self._is_walking or place is None or node.role is Role.MOVE:
            return
        iterations = tuple(count for count in place.iterations if count >= 0)
        if (iterations, node.shape, node.dtype) in self._forms:
            site = self._machine.site(node)
            for position in self._at_site.get(site, ()):
                if position in self.waiting and self._is_origin(node, site, iterations, position):
                    self._explain(position, node)
        if not self.waiting:
            raise _Finished
        # An origin may lie inside a fused operator.
        if (place.calls[0] if place.calls else place.step.op) in self._callers:
            self._machine.inside(node)

    def _is_origin(self, node: Node, site: Site, iterations: tuple[int, ...], position: int) -> bool:
        origin, element = self.waiting[position]
        assert node.place is not None
        ours = (iterations, node.place.device, node.shape, (*site.calls, site.op)[0])
        theirs = (
            origin.iterations,
            origin.device,
            origin.result.shape,
            (*origin.site.calls, origin.site.op)[0],
        )
        if ours != theirs:
            return False
        cell = Cell(self._machine, node, element.at)
        if not element.operands or not cell.operands:
            return node.role is origin.role and not all_finite(cell.stored)
        stored = [each.stored.tobytes() for each in cell.operands]
        return node.role is origin.role and stored == [np.asarray(x).tobytes() for x in element.operands]

    def _explain(self, position: int, node: Node) -> None:
        finding, evidence = self.findings[position], self.waiting.pop(position)
        self._is_walking = True
        try:
            with _doubtful():
                if (way := walk_back(Cell(self._machine, node, evidence.element.at))) is not None:
                    self.findings[position] = _explained(finding, way)
        except OverBudget as error:
            self.findings[position] = replace(finding, no_cause=str(error))
        finally:
            self._is_walking = False


def _doubtful() -> suppress:
    """The findings stand even if a kernel refuses what the search asks of it."""
    return suppress(NanpassError, MemoryError, *(() if os.environ.get("NANPASS_DEBUG") else MALFORMED))


def _has_operands(evidence: Evidence) -> bool:
    role = evidence.origin.role
    return role.is_elementwise or role in (Role.CONTRACT, Role.REDUCE)


def _explained(finding: Finding, way: Way) -> Finding:
    cell = way.culprit.cell
    sited = [(each.site, each) for each in way.steps]
    site, origin = cell.site, way.origin.site
    reader = next((own for own, _ in sited if own.source_places()), origin)
    if cell.node.role is Role.CONSTANT:
        site = replace(site, reader=reader)
    # An op may be several primitives, of which the one that computes speaks for all.
    steps = [
        min(reversed(list(run)), key=lambda step: step[1].node.only_moves)
        for _, run in groupby(
            sited, key=lambda step: (step[0], step[1].node.place and step[1].node.place.iterations)
        )
    ]
    steps = [(own, each) for own, each in steps if not (each.node.only_moves and own in (site, origin))]
    sites = tuple(dict.fromkeys((site, *(own for own, _ in steps))))
    if len(steps) > _MOST_LINKS:
        steps = steps[: _MOST_LINKS // 2] + steps[-_MOST_LINKS // 2 :]
    cause = Cause(
        kind=way.culprit.kind.value,
        op=site.name,
        message=cause_message(way.culprit),
        locations=site.locations(),
        scope=(reader if cell.node.argument is not None else site).scope,
        path=tuple(_link(own, each) for own, each in steps),
        value=shown(cell),
        hint=cause_hint(way),
        within=site.within,
        iterations=tuple(count for count in cell.node.place.iterations if count >= 0)
        if cell.node.place
        else (),
        backward=site.is_backward,
        source_places=site.source_places(),
        file_place=next(iter(site.file_places()), None),
        sites=sites,
    )
    is_about_where = any(link.event == EventKind.UNSELECTED for link in finding.chain)
    if is_about_where and cause.kind == "exact":
        return replace(finding, cause=replace(cause, hint=None))
    return replace(
        finding, cause=cause, hint=finding.hint if is_about_where or keeps_origins_hint(way) else None
    )


def _is_move(cell: Cell) -> bool:
    """So are a cast and a select that hand the number on as it is."""
    if cell.node.only_moves:
        return True
    handed_on = (each.real == cell.real and not each.is_literal for each in cell.operands)
    return cell.node.role.keeps_value and any(handed_on)


def _link(site: Site, cell: Cell) -> Link:
    return Link(
        event="move" if _is_move(cell) else "step",
        op=site.name,
        value=shown(cell),
        message=step_message(cell),
        locations=site.locations(),
        scope=site.scope,
        source_places=site.source_places(),
        file_place=next(iter(site.file_places()), None),
    )
