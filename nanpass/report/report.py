"""The result of a traced run."""

import copy
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, count, filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from nanpass.errors import InputError, NanCheckError, ProgramError
from nanpass.files import write_text
from nanpass.history.document import to_document
from nanpass.history.series import History
from nanpass.interpreter.jumps import Carried
from nanpass.interpreter.run import Run
from nanpass.ir.selectors import names_place, names_result, names_scope
from nanpass.origins.findings import Finding, Where
from nanpass.origins.kinds import severity_rank
from nanpass.origins.tracer import Tracer
from nanpass.report.groups import as_one, unfold
from nanpass.report.layer_ranges import LayerRanges, float_type, layer_ranges
from nanpass.report.ranges import Ranges, measure_ranges
from nanpass.report.saved_step import write_step
from nanpass.report.sources import Sources, source_place_of
from nanpass.report.spoilt import Spoilt
from nanpass.report.text import render, summary
from nanpass.report.wording import finding as describe
from nanpass.scalars.elements import Array, DType
from nanpass.terminal import one_line

SCHEMA = 1
_UNTRACED = "the iterations that were not traced may hold another error; allow the finding before the run"


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    findings: tuple[Finding, ...]
    """Worst first, then in order of execution."""
    outputs: tuple[Array, ...] | None = field(repr=False)
    """None if the run was cut short."""
    failure: ProgramError | None = None
    """The first failed check or assertion."""
    source_roots: tuple[Path, ...] = field(default=(), repr=False)
    remarks: tuple[str, ...] = ()
    """What the reader should know of how the program was run."""
    run: Run | None = field(default=None, repr=False)
    """Not public. None in a report that was unpickled."""
    saved_to: Path | None = field(default=None, repr=False)
    """The folder in which `checked` saved the step."""
    spoilt: Spoilt = field(default=Spoilt(), repr=False)
    output_names: tuple[str, ...] = field(default=(), repr=False)
    """As the findings call the outputs."""
    step: int | None = field(default=None, repr=False)
    """Which step of a loop it is of, counted from 0."""
    history: History | None = field(default=None, repr=False)
    """How large the tensors of a loop were in its steps so far."""
    is_partial: bool = field(default=False, repr=False)
    """Not public. Some iterations of a loop were not traced."""
    untraced_error: Carried | None = field(default=None, repr=False)
    """Not public. An element that went bad in one of those, and did harm."""
    _ranges: list[LayerRanges] = field(default_factory=list, init=False, repr=False)
    """The last that were taken, for the page."""

    def fails(self, level: str = "error") -> bool:
        """Whether a check failed, or a finding is at or above `level`: "error", "warning" or "never"."""
        if level not in ("error", "warning", "never"):
            raise InputError(f"the level must be error, warning or never, not {level!r}")
        failing = (
            level != "never" and severity_rank(finding.severity) <= severity_rank(level)
            for finding in self.findings
        )
        return self.failure is not None or any(failing)

    def raise_if_failed(self, level: str = "error") -> None:
        """Raises `NanCheckError`, which holds this report, if it `fails` at `level`."""
        __tracebackhide__ = True  # pytest then shows the test's line
        if self.fails(level):
            raise as_error(self)

    def allowing(self, patterns: Sequence[str]) -> "Report":
        """The report with these findings made notes.

        They are those at the given ops, files, `file:line`s or scopes, or that reach only the given results.
        """
        patterns = [patterns] if isinstance(patterns, str) else list(patterns)
        harmless = self._reaching_only(patterns)

        def is_allowed(finding: Finding) -> bool:
            is_named = finding.origin in harmless or any(matches(finding, pattern) for pattern in patterns)
            return finding.severity != "note" and is_named

        findings = []
        for fault in (unfold([finding]) for finding in self.findings):
            allowed = filter(is_allowed, fault)
            if rest := list(filterfalse(is_allowed, fault)):
                findings.append(as_one(rest))
            findings += (
                replace(it, severity="note", allowed=True, cause=None, no_cause=None) for it in allowed
            )
        findings.sort(key=lambda finding: severity_rank(finding.severity))
        run = self.run and replace(self.run, allow=(*self.run.allow, *patterns))
        report = replace(self, findings=tuple(findings), run=run)
        if self.is_partial and any(self.fails(it) and not report.fails(it) for it in ("error", "warning")):
            report = replace(report, failure=ProgramError(_UNTRACED))
        report._ranges[:] = self._ranges
        return report

    def _reaching_only(self, patterns: Sequence[str]) -> set[object]:
        """A finding's chain names one result of many, so only another trace can tell."""
        new = tuple(pattern for pattern in patterns if self.run and pattern not in self.run.allow)
        if self.run is None or not any(names_result(it, name) for it in new for name in self.output_names):
            return set()
        tracer = Tracer(self.run.again(allow=(*self.run.allow, *new)), describe)
        tracer.trace()
        findings = tracer.findings()
        failing = {finding.origin for finding in findings if finding.severity != "note"}
        return set() if tracer.limit else {finding.origin for finding in findings} - failing

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the program and the inputs that it ran on, so that `nanpass-run FOLDER` runs it again."""
        write_step(Path(folder), self._held_run(), self.render())

    def ranges(self, limit: object = None) -> LayerRanges:
        """Each layer's largest value, and its headroom in its own type or in `limit`, such as "f16"."""
        run = self._held_run()
        dtype = None if limit is None else float_type(limit)
        return chart_ranges(self, measure_ranges(run), dtype)

    def _held_run(self) -> Run:
        if self.run is None:
            raise InputError(
                "this report holds no program, as after pickling, or where its step was not traced"
            )
        return self.run

    def render(self, *, colour: bool = False, verbose: bool = False) -> str:
        return render(
            self.findings,
            self.failure,
            Sources(self.source_roots),
            colour=colour,
            verbose=verbose,
            remarks=self.remarks,
            spoilt=self._spoilt_beyond_chains(),
            step=self.step,
        )

    def _spoilt_beyond_chains(self) -> Spoilt | None:
        has_error = any(finding.severity == "error" for finding in self.findings)
        return self.spoilt if has_error and len(self.spoilt) > 1 else None

    def _page_remarks(self) -> tuple[str, ...]:
        return self.remarks if self.step is None else (f"this is step {self.step:,}", *self.remarks)

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        loud = [finding for finding in self.findings if finding.severity != "note"]
        first = f": {self.failure}" if self.failure else f"; first {loud[0]!r}" if loud else ""
        return f"<Report {summary(self.findings, self.failure, True)}{one_line(first)}>"

    def to_json(self) -> str:
        failure: dict[str, Any] | None = None
        if self.failure is not None:
            failure = {"message": str(self.failure)}
        if failure is not None and isinstance(self.failure, NanCheckError):
            failure |= {"value": self.failure.kind, "index": self.failure.index, "label": self.failure.label}
        document = {"schema": SCHEMA, "findings": self.findings, "failure": failure}
        if self.remarks:
            document["remarks"] = self.remarks
        if self.spoilt:
            document["spoilt"] = self.spoilt
        if self.step is not None:
            document["step"] = self.step
        if self.history is not None:
            document["history"] = to_document(self.history)
        return as_json(document)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One page that needs no other file; also written to `path`. It charts the last `ranges()` taken."""
        from nanpass.report.html.document import page

        text = page(
            self.findings,
            self.failure,
            Sources(self.source_roots),
            remarks=self._page_remarks(),
            spoilt=self._spoilt_beyond_chains(),
            outputs=list(zip(chain(self.output_names, map("result {}".format, count())), self.outputs or ())),
            ranges=next(iter(self._ranges), None),
            history=self.history,
        )
        if path is not None:
            write_text(path, text)
        return text

    def _repr_html_(self) -> str:
        from nanpass.report.html.document import framed

        return framed(self.to_html())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what was found and the outputs, but no IR."""
        failure = self.failure
        if hasattr(failure, "op"):
            failure = copy.copy(failure)
            del failure.op  # type: ignore[union-attr]
        return self.__dict__ | {"failure": failure, "run": None}


def as_error(report: Report) -> NanCheckError:
    """Of a report that fails."""
    failure = report.failure
    if isinstance(failure, NanCheckError):
        return NanCheckError(failure.kind, failure.index, failure.label, report)
    first = next((finding for finding in report.findings if finding.severity != "note"), None)
    if first is None:
        return NanCheckError(NanCheckError.NO_VALUE, 0, str(failure), report)
    place = source_place_of(first)
    index = int(np.ravel_multi_index(first.index, first.shape)) if first.index else 0
    return NanCheckError(first.value, index, first.op if place is None else f"{first.op} at {place}", report)


def chart_ranges(report: Report, observed: Ranges, limit: DType | None = None) -> LayerRanges:
    """`Report.ranges`, from an observer that has watched the run."""
    report._ranges[:] = [layer_ranges(observed, limit)]
    return report._ranges[0]


def as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, allow_nan=False, default=public_fields) + "\n"


def public_fields(item: Any) -> dict[str, Any]:
    """Of a dataclass: those that it lists, or else those that its `repr` shows."""
    if isinstance(item, Where):
        return {name: getattr(item, name) for name in item.PUBLIC.split()}
    return {field.name: getattr(item, field.name) for field in fields(item) if field.repr}


def matches(finding: Finding, pattern: str) -> bool:
    return (
        pattern == finding.op
        or names_place(pattern, finding.locations)
        or names_scope(pattern, finding.scope)
    )


def with_sources(report: Report) -> Report:
    """Its locations are Python's own frames, not text from a file, so they may be shown wherever they lie."""
    findings = unfold(report.findings)
    causes = [finding.cause for finding in findings if finding.cause]
    steps = [
        *(step for cause in causes for step in cause.path),
        *(s for f in findings for s in f.chain),
    ]
    items: list[Where] = [*findings, *causes, *steps]
    files = dict.fromkeys(place.file for item in items for place in item.source_places)
    return replace(report, source_roots=tuple(dict.fromkeys(Path(file).parent for file in files)))
