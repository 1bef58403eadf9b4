"""What `--fix` says."""

import math
from collections.abc import Iterable

from nanpass.ir.locations import Place, describe
from nanpass.origins.findings import Cause, Finding
from nanpass.repair.finder import NoRepair, Repair
from nanpass.report.groups import unfold
from nanpass.report.report import Report
from nanpass.report.sources import Sources, place_of, users_place
from nanpass.terminal import one_line

_MOST_LISTED = 20


def describe_repair(repair: Repair, path: str, sources: Sources) -> str:
    wide = repair.trial.wide
    lines: dict[tuple[str, int], str] = {}
    for site in repair.sites:
        model = site.file_place
        place = users_place(site.source_places()) or model
        if place is not None and (place.file, place.line) not in lines:
            lines[place.file, place.line] = _source_line(place, model, sources)
    layers = dict.fromkeys(filter(None, (site.scope for site in repair.sites)))

    text = [f"repair: {path} computes {len(repair.sites)} of the {repair.float_ops} float ops in {wide}"]
    text += _listed(f"lines to keep in {wide}", (lines[key] for key in sorted(lines)))
    text += _listed(f"layers to keep in {wide}", layers)
    text.append(f"  = proof: on these inputs it has no error or warning (found in {repair.runs} runs)")
    text.append(f"  = accuracy: {accuracy_words(repair.distance)}")
    if not repair.is_close:
        text.append("  = note: values this large magnify the rounding of earlier ops; better scale them down")
    return "\n".join(map(one_line, text))


def accuracy_words(distance: float) -> str:
    if not math.isfinite(distance):
        return "its results differ from those of a run in f64, which are 0 or finite where these are not"
    percent = float(f"{100 * distance:.2g}")
    return f"its results {f'differ by {percent:g}% from' if percent else 'equal'} those of a run in f64"


def describe_no_repair(outcome: NoRepair, path: str, original: Report) -> str:
    causes = (finding.cause for finding in unfold(original.findings) if finding.severity != "note")
    lost = next((cause for cause in causes if cause is not None and cause.kind == "constant"), None)
    reason = "not every op can be widened" if outcome.obstacles else "no wider type helps"
    remains = "what remains" if outcome.obstacles else "widened to f64"
    text = [f"no repair: {reason}, so {path} is not written"]
    for suspect in outcome.trial.suspects[:1]:
        finding = suspect.finding
        text.append(f"  = {remains}: {finding.message}{_where(finding)}")
        if suspect.is_at_edge and not outcome.obstacles:
            text.append(
                "  = hint: the true value is too large for the type in which the program gives it; "
                "scale it down, or change the signature"
            )
    if not outcome.trial.suspects:
        text.append(f"  = {remains}: {outcome.trial.report.failure}")
    if lost is not None:
        text.append(
            f"  = hint: the exporter had already rounded a constant away{_where(lost)}; "
            "compute that line in a wider type in the source"
        )
    reasons = {reason: op for op, reason in outcome.obstacles.items()}  # each one's last op is nearest
    text += (f"  = not widened: {describe(op)}: {reason}" for reason, op in reasons.items())
    return "\n".join(map(one_line, text))


def _where(subject: Finding | Cause) -> str:
    place = place_of(subject)
    return "" if place is None else f" ({place.file}:{place.line})"


def _source_line(place: Place, model: Place | None, sources: Sources) -> str:
    return f"{place.file}:{place.line}  {(sources.line(place, model) or '').strip()}".rstrip()


def _listed(title: str, entries: Iterable[str]) -> list[str]:
    items = list(entries)
    if len(items) > _MOST_LISTED:
        items[_MOST_LISTED:] = [f"and {len(items) - _MOST_LISTED} more"]
    return [f"  = {title}:", *(f"      {item}" for item in items)] if items else []
