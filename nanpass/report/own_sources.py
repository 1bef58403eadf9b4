"""Source lines for a program that was exported from the running process."""

from dataclasses import replace
from pathlib import Path

from nanpass.report.report import Report


def with_sources(report: Report) -> Report:
    """Its locations are Python's own frames, not text from a file, so they may be shown wherever they lie."""
    places = (place for finding in report.findings for place in finding.source_places)
    return replace(report, source_roots=tuple(dict.fromkeys(Path(place.file).parent for place in places)))
