"""The result of a traced run."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from nanpass.errors import InputError, NanCheckError, ProgramError
from nanpass.origins.findings import Finding, Link
from nanpass.origins.kinds import severity_rank
from nanpass.report.sources import Sources
from nanpass.report.text import render
from nanpass.scalars.elements import Array

SCHEMA = 1


@dataclass(frozen=True, eq=False)
class Report:
    findings: tuple[Finding, ...]
    """Worst first, then in order of execution."""
    outputs: tuple[Array, ...] | None = field(repr=False)
    """None if the run was cut short."""
    failure: ProgramError | None = None
    """The first failed check or assertion."""
    source_roots: tuple[Path, ...] = field(default=(), repr=False)

    def fails(self, level: str = "error") -> bool:
        """Whether a check failed, or a finding is at or above `level`: "error", "warning" or "never"."""
        if level not in ("error", "warning", "never"):
            raise InputError(f"the level must be error, warning or never, not {level!r}")
        failing = (
            level != "never" and severity_rank(finding.severity) <= severity_rank(level)
            for finding in self.findings
        )
        return self.failure is not None or any(failing)

    def allowing(self, patterns: Sequence[str]) -> "Report":
        """The report with each finding at one of these ops, files or `file:line`s lowered to a note."""
        findings = [
            replace(finding, severity="note", allowed=True)
            if finding.severity != "note" and any(_matches(finding, pattern) for pattern in patterns)
            else finding
            for finding in self.findings
        ]
        return replace(self, findings=tuple(sorted(findings, key=lambda f: severity_rank(f.severity))))

    def render(self, *, colour: bool = False, verbose: bool = False) -> str:
        return render(self.findings, self.failure, Sources(self.source_roots), colour=colour, verbose=verbose)

    def __str__(self) -> str:
        return self.render()

    def to_json(self) -> str:
        failure: dict[str, Any] | None = None
        if self.failure is not None:
            failure = {"message": str(self.failure)}
        if failure is not None and isinstance(self.failure, NanCheckError):
            failure |= {"value": self.failure.kind, "index": self.failure.index, "label": self.failure.label}
        document = {"schema": SCHEMA, "findings": self.findings, "failure": failure}
        return json.dumps(document, indent=2, allow_nan=False, default=_public_fields) + "\n"


def _public_fields(item: Finding | Link) -> dict[str, Any]:
    return {field.name: getattr(item, field.name) for field in fields(item) if field.repr}


def _matches(finding: Finding, pattern: str) -> bool:
    at_place = re.compile(rf"(^|[/\\]){re.escape(pattern)}(:\d+){{0,2}}$")
    return pattern == finding.op or any(map(at_place.search, finding.locations))
