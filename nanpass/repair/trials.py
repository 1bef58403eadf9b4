"""Runs widened copies of a program."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation

from nanpass import api
from nanpass.errors import LimitError, ProgramError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Value
from nanpass.repair.op_graph import OpGraph, Ops, fresh_tree, numbered
from nanpass.repair.peaks import Peaks
from nanpass.repair.suspects import Suspect, suspects
from nanpass.report.report import Report
from nanpass.status import failure_in_results
from nanpass.transforms.widening.eligibility import unit_of
from nanpass.transforms.widening.widening import Widening


@dataclass(frozen=True)
class Trial:
    module: ModuleOp
    report: Report
    wide: Attribute
    widened: Ops
    """The graph's ops whose types changed."""
    left_out: dict[Operation, str]
    """Those that could not be widened, and why."""
    suspects: list[Suspect]

    @property
    def is_quiet(self) -> bool:
        return not self.report.fails("warning") and self.report.outputs is not None


class Trials:
    def __init__(self, run: Run, graph: OpGraph) -> None:
        self._run, self._graph = run, graph
        self._done: dict[tuple[frozenset[Operation], Attribute], Trial] = {}
        self.count = 0

    def run(self, chosen: Iterable[Operation], wide: Attribute, peaks: Peaks | None = None) -> Trial:
        """`peaks` is told of each result. Such a run keeps a function for each call, and is no repair."""
        ops = self._graph.narrow(chosen, wide)
        if peaks is not None:
            return self._try(ops, wide, peaks)
        if (key := (frozenset(ops), wide)) not in self._done:
            self._done[key] = self._try(ops, wide, None)
        return self._done[key]

    def _try(self, wanted: Ops, wide: Attribute, peaks: Peaks | None) -> Trial:
        self.count += 1
        tree = fresh_tree(self._run.module, self._run.entry)
        module = tree.module
        assert isinstance(module, ModuleOp)
        own, theirs = dict(zip(self._graph.tree.ops, tree.ops)), dict(zip(tree.ops, self._graph.tree.ops))
        numbers = numbered(module)
        widening = Widening(tree, (own[op] for op in self._graph.nodes if op in wanted), wide)
        widened = {unit_of(theirs[op]) for op in widening.ops} & wanted
        left_out = {theirs[op]: reason for op, reason in widening.left_out.items()}
        widening.apply()

        def observe(op: Operation, calls: object, operands: object, results: Sequence[Value]) -> None:
            if peaks is not None and op in theirs:
                peaks.note(theirs[op], results)

        if peaks is None:  # the peaks go by op, so they need the copies apart
            tree.merge()
        run = self._run.again(module=module, observers=() if peaks is None else (observe,))
        report = _trace_candidate(run) if peaks is None else api.trace(run, causes=False)
        if report.failure is None and report.outputs is not None:
            failure = failure_in_results(find_entry(module, self._run.entry), report.outputs)
            report = replace(report, failure=failure)
        return Trial(module, report, wide, widened, left_out, suspects(report, self._graph, numbers))


def _trace_candidate(run: Run) -> Report:
    """A loop may never converge if only a part of it is wide. That rules out only this candidate."""
    try:
        return api.trace(run)
    except LimitError as limit:
        return Report((), None, ProgramError(str(limit)))
