"""Decides a claim: first by analysis, and then by a search for an input that fails."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass import api
from nanpass.errors import NanpassError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import Parameters, fit_arrays
from nanpass.interpreter.run import Run
from nanpass.ir.triton.launches import refuse_kernel
from nanpass.limits import Limits
from nanpass.progress import Progress
from nanpass.proofs.analysis import Analysis, Claim, analyse
from nanpass.proofs.bounds import Bounds, Variable, resolve
from nanpass.proofs.budget import Budget, OutOfTime
from nanpass.proofs.candidates import Point
from nanpass.proofs.formats import Model
from nanpass.proofs.hazards import Kind
from nanpass.proofs.proof import Proof, Span, held
from nanpass.proofs.risks import risk_of
from nanpass.proofs.search import Search, run_at
from nanpass.reader.runnable import runnable
from nanpass.report.groups import unfold
from nanpass.report.report import Report
from nanpass.scalars.elements import Array

# Each runs the user's own function.
_MOST_CONFIRMATIONS, _MOST_BLIND_RUNS = 48, 32
_IF_FLUSHED = "the proof counts on subnormals being flushed to 0, as XLA does on a CPU but not on a GPU"
_IF_EAGER = "the proof counts on each op being rounded by itself, so it does not cover torch.compile"
_RECORDING = (
    "the proof is of the recorded ops. Python code that chose them by a tensor's value is not in the file"
)
_UNREACHED = "no input was tried, since an index that is out of range can take a GPU down; narrow its bounds"


class Witness(NamedTuple):
    inputs: tuple[Any, ...]
    values: Mapping[str, Any]
    report: Report
    remarks: Sequence[str] = ()
    is_weak: bool = False
    """A better one is worth a little more searching."""


# Given a point, and the interpreter's report if that fails: what the user's own framework makes of it.
Confirm = Callable[[Point, Report | None], Witness | None]
# Whether it is worth calling that without a report.
Rerun = Callable[[Analysis], bool]


def prove(
    module: ModuleOp,
    *arrays: object,
    bounds: Bounds,
    seconds: float = 10,
    entry: str | None = None,
    flush_subnormals: bool = False,
    limits: Limits | None = None,
    source_roots: Sequence[str | PathLike[str]] = (),
) -> Proof:
    """Shows that `entry` fails for no arrays within `bounds`, or looks for some for which it does.

    `arrays` are an example. `bounds` gives a least and a greatest value for names, patterns or positions,
    and any other array keeps its value.
    """
    budget, module = Budget(seconds), runnable(module, limits)
    refuse_kernel(function := find_entry(module, entry), "a proof")
    fitted = fit_arrays(function, arrays)
    run = Run(module, fitted, entry=entry, flush_subnormals=flush_subnormals, limits=limits)
    return prove_run(run, bounds, budget, tuple(map(Path, source_roots)))


def prove_run(run: Run, bounds: Bounds, budget: Budget, source_roots: tuple[Path, ...]) -> Proof:
    """`prove`, for nanpass's own use."""
    resolved = resolve(bounds, _variables(run.program.entry, [array.shape for array in run.arrays]))
    inside = {at: bound.clip(run.arrays[at]) for at, bound in resolved.items()}
    # The arrays of a recording need not be those with which it was made.
    claim = Claim(run_at(run, inside), resolved, is_example_inside=False)

    def confirm(point: Point, report: Report | None) -> Witness | None:
        if report is None:
            return None
        inputs = tuple(point.get(at, array.copy()) for at, array in enumerate(run.arrays))
        values = {resolved[at].name: array for at, array in point.items()}
        return Witness(inputs, values, replace(api.with_causes(report), source_roots=source_roots))

    proof = decide(claim, confirm, budget, Model(flushes=run.flush_subnormals))
    remarks = (*proof.remarks, *[_RECORDING] * (claim.is_recording and proof.verdict == "safe"))
    return replace(proof, remarks=remarks, source_roots=source_roots)


def _variables(entry: Operation, shapes: Sequence[tuple[int, ...]]) -> list[Variable]:
    return [
        Variable([*filter(None, [it.name]), f"arg{it.position}"], it.position, shape, it.dtype)
        for it, shape in zip(Parameters(entry).all, shapes)
    ]


def zeros_within(entry: Operation, bounds: Bounds, limits: Limits) -> list[Array]:
    """An example for an entry all of whose arguments have bounds."""
    parameters = Parameters(entry)
    for it in parameters.all:
        if it.shape is None or min(it.shape, default=0) < 0:
            raise parameters.refusal(f"{it} has no fixed shape, so give an example with --inputs")
        limits.check_size(it.shape, it.dtype.itemsize)
    resolved = resolve(bounds, _variables(entry, [it.shape or () for it in parameters.all]))
    for it in parameters.all:
        if it.position not in resolved:
            raise parameters.refusal(f"{it} has neither bounds nor a value; give --bounds or --inputs")
    return [bound.clip(0.0) for bound in resolved.values()]


def with_sources(proof: Proof) -> Proof:
    """For a function in Python, whose locations are its own frames."""
    folders = (Path(place.file).parent for risk in proof.risks for place in risk.source_places)
    return replace(proof, source_roots=tuple(dict.fromkeys(folders)))


def is_failure(report: Report) -> bool:
    """A cast that does not fit counts even where it is defined to clamp."""
    casts = (it for it in unfold(report.findings) if it.value == "out-of-range" and it.severity != "note")
    return report.fails() or any(casts)


def decide(
    claim: Claim, confirm: Confirm, budget: Budget, own: Model, can_rerun: Rerun = lambda _: False
) -> Proof:
    """`own` is what can be counted on where the example runs."""
    budget.start()
    with (progress := Progress(sys.stderr)).stage("nanpass is proving"):
        return _Decision(claim, confirm, budget, progress, can_rerun).proof(own)


class _Decision:
    def __init__(
        self, claim: Claim, confirm: Confirm, budget: Budget, progress: Progress, can_rerun: Rerun
    ) -> None:
        self.claim, self.confirm, self.budget, self.progress = claim, confirm, budget, progress
        self.can_rerun = can_rerun
        self.analysis: Analysis | None = None
        self.model = Model()
        self.witness: Witness | None = None
        self._point: Point = {}
        self.remarks: list[str] = []
        self._tried: set[int] = set()
        self._confirmations = self._runs = 0

    def proof(self, own: Model) -> Proof:
        try:
            self._decide(own)
        except OutOfTime:
            if self.analysis is None:
                self.remarks.append("the time was up before the analysis had reached the end of the program")
        claim, hazards = self.claim, self.analysis.hazards if self.analysis else ()
        spans = tuple(map(Span.of, claim.bounds.values()))
        proof = Proof(
            "unknown", spans, tuple(map(risk_of, hazards)), tried=self._runs, seconds=self.budget.seconds
        )
        if (found := self.witness) is not None:
            words = {claim.bounds[at].name: held(array) for at, array in self._point.items()}
            proof = replace(proof, inputs=found.inputs, values=dict(found.values), report=found.report)
            return replace(proof, verdict="fails", remarks=tuple(found.remarks), found=words)
        if self.analysis is not None and not hazards:
            remarks = [_IF_FLUSHED] * self.model.flushes + [_IF_EAGER] * self.model.rounds_each_op
            return replace(proof, verdict="safe", remarks=tuple(remarks))
        return replace(proof, remarks=tuple(self.remarks))

    def _decide(self, own: Model) -> None:
        general = Model(keeps_algebra=self.claim.is_recording)
        own = own._replace(keeps_algebra=general.keeps_algebra)
        analysis = self._analyse(general)
        if analysis.hazards and own != general and all(it.kind is not Kind.STOPS for it in analysis.hazards):
            analysis = self._analyse(own)
        if not analysis.hazards:
            return
        search = Search(self.claim.run, self.claim.bounds, self.budget.tick)
        if analysis.may_raise:
            self.remarks.append(_UNREACHED)
            return
        rounds = search.rounds(analysis.hazards)
        if analysis.has_cut_short:
            with self.budget.share(1 / 3):
                self._try(next(rounds))
            for model in dict.fromkeys((general, own)) if self.witness is None else ():
                with self.budget.share(3 / 4):
                    if not self._analyse(model, unrolled=math.inf).hazards:
                        return
        goes_on = self.witness is None and self._try(next(rounds))
        if self.witness is None and self.can_rerun(analysis):
            self._try_blindly(islice(search.likely_points(), _MOST_BLIND_RUNS))
        while self.witness is None and goes_on and self._try(next(rounds)):
            pass
        if self.witness is not None and self.witness.is_weak:
            with self.budget.share(1 / 4):
                self._try(chain(next(rounds), next(rounds)))

    def _analyse(self, model: Model, unrolled: float = 32) -> Analysis:
        self.progress.detail = "nanpass is working out the range of each value"
        self.analysis, self.model = analyse(self.claim, model, self.budget.tick, unrolled=unrolled), model
        return self.analysis

    def _try(self, points: Iterable[Point]) -> bool:
        """False if there is no use in going on."""
        runs = self._runs
        for point in points:
            self.budget.tick()
            if (key := hash(tuple(point[at].tobytes() for at in self.claim.bounds))) in self._tried:
                continue
            self._tried.add(key)
            self.progress.detail = f"nanpass is searching for an input that fails; {self._runs:,} tried"
            if (found := self._witness_at(point)) is not None:
                found = found._replace(is_weak=found.is_weak or not found.report.fails())
                if self.witness is None or not found.is_weak:
                    self.witness, self._point = found, point
                if not found.is_weak:
                    break
            if self._confirmations >= _MOST_CONFIRMATIONS:
                self.remarks.append(
                    "many inputs fail on nanpass's interpreter, and none of them in a real run"
                )
                return False
        return self._runs > runs

    def _witness_at(self, point: Point) -> Witness | None:
        run = run_at(self.claim.run, point).again(observers=(self.budget.tick,))
        try:
            report: Report | None = api.trace(run, causes=False)
            self._runs += 1
        except NanpassError:
            report = None
        if report is not None and is_failure(report):
            if self.witness is not None and not report.fails():
                return None
            self._confirmations += 1
            return self.confirm(point, report)
        return None

    def _try_blindly(self, points: Iterable[Point]) -> None:
        """Where the interpreter sees nothing, a real run may still fail."""
        for point in points:
            self.budget.tick()
            if (found := self.confirm(point, None)) is not None:
                self.witness, self._point = found._replace(is_weak=False), point
                return
