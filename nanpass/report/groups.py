"""Findings that are alike, or are one fault, so that a report can show one of them and count the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from nanpass.origins.findings import Finding
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.report.sources import place_of
from nanpass.semantics.problems import Problem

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
        if any((place_of(it), it.value) != (place_of(first), first.value) for it in others):
            places = filter(None, map(place_of, others))
            lines = list(dict.fromkeys(f"{PurePath(place.file).name}:{place.line}" for place in places))
            return f"{count} {'op fails' if len(others) == 1 else 'ops fail'} by the same fault" + _listed(
                lines
            )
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


def fold(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """One error for each fault. The later ones that share its cause or its line are `folded` in it."""
    faults: list[list[Finding]] = []
    by_key: dict[object, list[Finding]] = {}
    for finding in unfold(findings):
        own, behind = _keys(finding)
        fault = next((by_key[key] for key in (*own, *behind) if key in by_key), None)
        if fault is None:
            faults.append(fault := [])
        fault.append(finding)
        for key in own:
            by_key.setdefault(key, fault)
    # JAX works out a derivative's factors between the forward ops, which are nearer to the fault.
    return tuple(as_one(sorted(fault, key=lambda finding: finding.backward)) for fault in faults)


def as_one(findings: Sequence[Finding]) -> Finding:
    first, *others = findings
    return replace(first, folded=tuple(others)) if others else first


def unfold(findings: Sequence[Finding]) -> list[Finding]:
    return [
        each for it in findings for each in ((replace(it, folded=()), *it.folded) if it.folded else (it,))
    ]


def _keys(finding: Finding) -> tuple[list[object], list[object]]:
    """What a later error of the same fault has too; and the ops that have led to this one's overflow."""
    if finding.severity == Severity.ERROR and finding.problem is Problem.SETTING:
        return [finding.problem], []
    if finding.severity != Severity.ERROR or _is_argument(finding):
        return [], []
    cause = finding.cause
    own: list[object] = [_likeness(finding), cause and cause.identity]
    if finding.problem is Problem.ROW_MASKED and finding.is_in_kernel:
        own.append((finding.within, finding.scope, finding.program, finding.iterations))
    behind: list[object] = []
    # An op that overflows also gives values just short of that, which overflow in the next ops.
    if finding.problem is Problem.OVERFLOW and finding.evidence is not None:
        own.append(finding.evidence.origin.site)
        behind += cause.sites if cause else ()
    # An undefined result is a fault of its own, which a guard mends.
    is_undefined = any(link.event in (EventKind.CAST, EventKind.FASTMATH) for link in finding.chain)
    return [(key, is_undefined) for key in own if key is not None], [(key, is_undefined) for key in behind]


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
    return f"`{finding.argument_name}`" if finding.argument_name else ""


def _listed(names: Sequence[str]) -> str:
    if not names or not all(names[:_MOST_NAMES]):
        return ""
    return f" ({', '.join(names[:_MOST_NAMES])}{', …' * (len(names) > _MOST_NAMES)})"
