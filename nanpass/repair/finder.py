"""The search for a small set of ops to widen. docs/repair.md tells the method."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, f64
from xdsl.ir import Attribute, Operation

from nanpass.interpreter.run import Run
from nanpass.ir.types import dtype_of
from nanpass.origins.sites import Site
from nanpass.repair.agreement import distance, tolerance
from nanpass.repair.op_graph import OpGraph, Ops, numbered
from nanpass.repair.peaks import Peaks
from nanpass.repair.suspects import Suspect, suspects
from nanpass.repair.trials import Trial, Trials
from nanpass.report.report import Report
from nanpass.transforms.widening.eligibility import Widths, unit_of


def first_faults(suspects: Sequence[Suspect], graph: OpGraph, peaks: Peaks) -> list[Suspect]:
    """Without those that may only follow from an overflow, as 0/0 follows when 1/inf has given zeros."""
    overflows = {each.origin for each in suspects if each.origin is not None and peaks.overflows(each.origin)}
    later = graph.after(overflows) - overflows
    return [each for each in suspects if each.origin not in later]


class Candidates:
    def __init__(self, graph: OpGraph, peaks: Peaks, wide: Attribute, suspects: Sequence[Suspect]) -> None:
        self._graph, self._peaks, self._widths = graph, peaks, Widths(wide)
        self._seeds: Ops = {op for each in suspects for op in each.ops}
        # A subtraction that cancels is exact itself; the digits were lost in its operands.
        cancels = any(each.finding.cause and each.finding.cause.kind == "cancellation" for each in suspects)
        self._back, self._ahead = 2 * cancels, 0
        self._has_met_more = False

    def current(self) -> Ops:
        """The seeds, the ops a few steps around them, and those that follow until their values fit again."""
        graph, fitted = self._graph, self._peaks.until_it_fits
        behind = fitted(graph.within(self._seeds, self._back, graph.producers, self._widths))
        return fitted(graph.within(behind, self._ahead, graph.consumers, self._widths))

    def reach_back(self) -> None:
        self._back = 2 * self._back or 2

    def reach_ahead(self) -> None:
        self._ahead = 2 * self._ahead or 2

    def take(self, suspects: Sequence[Suspect]) -> bool:
        """Adds the faults that a trial has met. Whether any of their ops is new."""
        faults = first_faults(suspects, self._graph, self._peaks)
        new = {op for each in faults for op in each.ops} - self.current()
        if new and self._has_met_more:  # one fault hides the next; do not meet them a run at a time
            new.update(filter(self._peaks.overflows, self._graph.after(new)))
        self._seeds |= new
        self._has_met_more |= bool(new)
        return bool(new)


# For each type. After that, every op is widened.
_MOST_CANDIDATES = 8


@dataclass(frozen=True)
class Repair:
    trial: Trial
    sites: list[Site]
    """Of the widened ops, in the program's order."""
    float_ops: int
    distance: float
    """From the results of the whole program in f64."""
    is_close: bool
    """Whether that distance is within the tolerance."""
    runs: int


@dataclass(frozen=True)
class NoRepair:
    trial: Trial
    """The whole program in f64."""
    obstacles: dict[Operation, str]
    """The ops before its faults that kept a narrow type, and why."""


def find_repair(run: Run, report: Report) -> Repair | NoRepair:
    """`report` is that of `run`, and fails. The run's module is not changed."""
    return _Finder(run, report).result()


class _Finder:
    def __init__(self, run: Run, report: Report) -> None:
        self._graph = graph = OpGraph(run.module, run.entry)
        self._trials, self._peaks = Trials(run, graph), Peaks(graph)
        self._tolerance = tolerance(graph.nodes)
        self._reference = self._trials.run(graph.nodes, f64, self._peaks)
        self._faults = first_faults(suspects(report, graph, numbered(run.module)), graph, self._peaks)

    def result(self) -> Repair | NoRepair:
        graph, reference = self._graph, self._reference
        if not reference.is_quiet:
            ends = {op for each in reference.suspects for op in (each.origin, *each.ops) if op is not None}
            before, left_out = graph.before(ends), reference.left_out.items()
            return NoRepair(reference, {op: reason for op, reason in left_out if unit_of(op) in before})
        trial = (self._in_type(f32) if self._may_do_in_f32() else None) or self._in_type(f64)
        if trial is None:
            return NoRepair(self._trials.run(graph.nodes, f64), {})
        sites = [graph.site(op) for op in graph.nodes if op in trial.widened]
        away = _distance(trial, reference)
        return Repair(trial, sites, len(graph.nodes), away, away <= self._tolerance, self._trials.count)

    def _may_do_in_f32(self) -> bool:
        ops = {op for fault in self._faults for op in fault.ops}
        if any(self._peaks.overflows(op, dtype_of(f32)) for op in self._peaks.until_it_fits(ops)):
            return False
        return bool(self._graph.narrow(self._graph.before(ops) or self._graph.nodes, f32))

    def _in_type(self, wide: Attribute) -> Trial | None:
        candidates = Candidates(self._graph, self._peaks, wide, self._faults)
        for attempt in range(_MOST_CANDIDATES):
            if not self._graph.narrow(chosen := candidates.current(), wide):
                candidates.reach_back()
                continue
            trial = self._trials.run(chosen, wide)
            if self._agrees(trial, self._reference):
                return trial
            if not trial.is_quiet and candidates.take(trial.suspects):
                continue
            if trial.is_quiet:
                # It is quiet for a wrong reason: a later op loses the value again, or an earlier one had lost
                # it. A run that is wide from here on tells which. An overflow loses nothing beforehand.
                from_here = self._trials.run(self._graph.after(chosen), wide)
                if self._only_overflows() and self._agrees(trial, from_here):
                    return trial
                if (self._only_overflows() and from_here.is_quiet) or self._agrees(
                    from_here, self._reference
                ):
                    candidates.reach_ahead()
                    continue
            if attempt and wide != f64 and self._whole(wide) is None:
                return None
            candidates.reach_back()
        return self._whole(wide)

    def _whole(self, wide: Attribute) -> Trial | None:
        trial = self._trials.run(self._graph.nodes, wide)
        return trial if self._agrees(trial, self._reference) else None

    def _only_overflows(self) -> bool:
        return all(fault.origin is not None and self._peaks.overflows(fault.origin) for fault in self._faults)

    def _agrees(self, trial: Trial, reference: Trial) -> bool:
        return trial.is_quiet and reference.is_quiet and _distance(trial, reference) <= self._tolerance


def _distance(trial: Trial, reference: Trial) -> float:
    assert trial.report.outputs is not None and reference.report.outputs is not None
    return distance(trial.report.outputs, reference.report.outputs)
