"""A report as text: which findings are shown, and the line that sums them up."""

from collections import Counter
from collections.abc import Sequence

from nanpass.errors import ProgramError
from nanpass.origins.findings import Finding
from nanpass.origins.kinds import Severity
from nanpass.report.diagnostic import DiagnosticWriter, counted
from nanpass.report.sources import Sources


def render(
    findings: Sequence[Finding],
    failure: ProgramError | None,
    sources: Sources,
    *,
    colour: bool,
    verbose: bool,
    remarks: Sequence[str] = (),
) -> str:
    writer = DiagnosticWriter(sources, colour)
    blocks = [] if failure is None else [writer.headline("error", str(failure))]
    blocks += ["\n".join(writer.finding(f)) for f in findings if verbose or f.severity != "note"]
    blocks += [writer.headline("note", remark) for remark in remarks]
    return "\n\n".join([*blocks, summary(findings, failure, verbose)])


def summary(findings: Sequence[Finding], failure: ProgramError | None, verbose: bool) -> str:
    counts = Counter(finding.severity for finding in findings)
    parts = [counted(counts[severity], severity) for severity in Severity if counts[severity]]
    if allowed := sum(finding.allowed for finding in findings):
        parts[-1] += f", {allowed} of them allowed"
    if counts["note"] and not verbose:
        parts[-1] += " (--verbose lists notes)"
    if failure is not None:
        parts.insert(0, "the run failed")
    elif not counts["error"] and not counts["warning"]:
        return "; ".join(
            [f"ok: no {'other ' * bool(allowed)}NaN, inf or bad cast affects the results", *parts]
        )
    return ", ".join(parts)
