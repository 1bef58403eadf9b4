"""What `nanpass-run --fix` does after the run."""

import gzip
from typing import IO

from nanpass.errors import NanpassError
from nanpass.reader import parse, to_text
from nanpass.repair.finder import NoRepair, find_repair
from nanpass.repair.repair_text import describe_no_repair, describe_repair
from nanpass.report.report import Report
from nanpass.report.sources import Sources
from nanpass.terminal import one_line


def write_repair(report: Report, path: str, file: IO[bytes]) -> str:
    """Writes the repaired program, or closes the file so that nothing lands. Gives what to tell the user."""
    name = "standard output" if path == "-" else path
    try:
        message, text = _repair(report, name)
    except NanpassError as error:  # the report on the program itself is still worth having
        message, text = one_line(f"no repair: a widened program cannot be run: {error}"), None
    if text is None:
        file.close()
    else:
        file.write(gzip.compress(text.encode()) if path.endswith(".gz") else text.encode())
    return message


def _repair(report: Report, name: str) -> tuple[str, str | None]:
    if report.run is None or not report.fails("warning"):
        return one_line(f"no repair is needed, so {name} is not written"), None
    outcome = find_repair(report.run, report)
    if isinstance(outcome, NoRepair):
        return describe_no_repair(outcome, name, report), None
    text = to_text(outcome.trial.module)
    parse(text, name, limits=report.run.limits)  # has real MLIR verify it, where that is installed
    return describe_repair(outcome, name, Sources(report.source_roots)), text
