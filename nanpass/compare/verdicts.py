"""The result of a comparison."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nanpass.compare.contrast import Output
from nanpass.compare.culprit import Culprit
from nanpass.compare.differences import Difference
from nanpass.compare.dump_stages import Stage
from nanpass.origins.findings import Finding
from nanpass.report.report import SCHEMA, as_json, public_fields

Verdict = Literal["agree", "differ", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Stages in a row that could not be run."""

    stages: tuple[Stage, ...]
    reason: str
    """Why the first of them could not."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """The fields that `repr` shows are public, and go into the JSON."""

    verdict: Verdict
    message: str
    stage: Stage | None = None
    """Of a dump: the first stage that differs."""
    difference: Difference | None = None
    results: tuple[Output, ...] = ()
    """Those that are out of tolerance."""
    findings: tuple[Finding, ...] = ()
    """Errors and warnings that the reference does not have."""
    failure: str | None = None
    not_run: tuple[Gap, ...] = ()
    remarks: tuple[str, ...] = ()

    backend: str | None = field(default=None, repr=False)
    culprit: Culprit | None = field(default=None, repr=False)
    source_roots: tuple[Path, ...] = field(default=(), repr=False)

    def render(self, *, colour: bool = False) -> str:
        from nanpass.compare.verdict_text import render  # it needs this class

        return render(self, colour)

    def __str__(self) -> str:
        return self.render()

    def to_json(self) -> str:
        return as_json({"schema": SCHEMA} | public_fields(self))
