"""Findings that are alike, so that a report can show one of them and count the others."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nanpass.origins.findings import Finding
from nanpass.origins.kinds import Fault
from nanpass.report.sources import place_of

_MOST_NAMES = 3
_VALUES = {
    Fault.NAN.value: "NaN",
    Fault.OUT_OF_RANGE.value: "a value out of range",
    Fault.UNDEFINED.value: "an undefined value",
}


@dataclass(frozen=True)
class Group:
    """Arguments that hold the same kind of value, or the runs of one source line in several places."""

    findings: tuple[Finding, ...]
    """In the report's order."""

    @property
    def words(self) -> str:
        """A phrase for all but the first finding, such as "999 more arguments hold NaN"; or ""."""
        first, *others = self.findings
        if not others:
            return ""
        value, count = _VALUES.get(first.value, first.value), f"{len(others):,} more"
        if _is_argument(first):
            holds = "argument holds" if len(others) == 1 else "arguments hold"
            return f"{count} {holds} {value}" + _listed([_argument_name(finding) for finding in others])
        # Where each has a layer of its own, the layers tell them apart.
        scopes = [finding.scope or "" for finding in self.findings]
        in_layers = all(scopes) and len(set(scopes)) == len(scopes)
        give = ("layer" if in_layers else "op") + (" gives" if len(others) == 1 else "s give")
        return f"{count} {give} {value} at this line" + _listed(scopes[1:] if in_layers else [])


def grouped(findings: Sequence[Finding]) -> list[Group]:
    """Each finding in one group. The groups are in the order of their first findings."""
    groups: dict[object, list[Finding]] = {}
    for position, finding in enumerate(findings):
        groups.setdefault(_likeness(finding) or position, []).append(finding)
    return [Group(tuple(alike)) for alike in groups.values()]


def _likeness(finding: Finding) -> tuple[object, ...] | None:
    """What findings must share to be alike. None for one that has no place, and so is like no other."""
    kind = (finding.severity, finding.allowed, finding.op, finding.value)
    if _is_argument(finding):
        return kind
    if (place := place_of(finding)) is None:
        return None
    cause = finding.cause and (finding.cause.kind, finding.cause.op)
    # A user's line that calls a whole model stands for many lines of the framework.
    return (*kind, finding.within, finding.backward, place, finding.source_places[:1], cause)


def _is_argument(finding: Finding) -> bool:
    return finding.op == "argument"


def _argument_name(finding: Finding) -> str:
    """As the message quotes it. A report that was unpickled has it nowhere else."""
    quoted = re.search(r"`.*`", finding.message)
    return quoted[0] if quoted else ""


def _listed(names: Sequence[str]) -> str:
    if not names or not all(names[:_MOST_NAMES]):
        return ""
    return f" ({', '.join(names[:_MOST_NAMES])}{', …' * (len(names) > _MOST_NAMES)})"
