"""Source lines for a program that was exported from the running process."""

from dataclasses import replace
from pathlib import Path

from nanpass.origins.findings import Cause, Finding, Link
from nanpass.report.report import Report


def with_sources(report: Report) -> Report:
    """Its locations are Python's own frames, not text from a file, so they may be shown wherever they lie."""
    causes = [finding.cause for finding in report.findings if finding.cause]
    steps = [
        *(step for cause in causes for step in cause.path),
        *(s for f in report.findings for s in f.chain),
    ]
    items: list[Finding | Cause | Link] = [*report.findings, *causes, *steps]
    files = dict.fromkeys(place.file for item in items for place in item.source_places)
    return replace(report, source_roots=tuple(dict.fromkeys(Path(file).parent for file in files)))
