"""Turns the tracer's verdicts into findings."""

from nanpass.ir.ops import op_name
from nanpass.origins.findings import Finding, Link
from nanpass.origins.ledger import Verdict
from nanpass.origins.marks import Event
from nanpass.origins.samples import sample
from nanpass.origins.sites import host_of
from nanpass.report.causes import cause, spelled
from nanpass.scalars.elements import mlir_name

# For each kind of event: what the element is afterwards (None: as before), and the words.
_EVENTS: dict[str, tuple[str | None, str]] = {
    "nan": ("nan", "{value} becomes NaN in {op}"),
    "picks": ("nan", "{op} picks a NaN because of it"),
    "finite": ("finite", "{op} turns {value} finite"),
    "saturates": ("finite", "it only saturates in {op}"),
    "tested": ("finite", "{op} tests it on purpose"),
    "cast": ("finite", "{op} casts {value} to {detail}, which cannot hold it"),
    "ranked": ("finite", "{op} ranks the NaN, so its index is arbitrary"),
    "fastmath": ("poison", "{op} is flagged `{detail}`, so {value} makes its result poison"),
    "result": (None, "{value} reaches result {detail}"),
    "argument": (None, "{value} is left in argument {detail}"),
    "index": (None, "{value} is an index of {op}"),
    "control": (None, "{value} is used by {op}"),
    "check": (None, "{value} fails the check `{detail}`"),
}


def finding(verdict: Verdict) -> Finding:
    birth, site = verdict.birth, verdict.birth.site
    element = sample(birth, verdict.number)
    message, hint = cause(birth, element)
    host = host_of(site.op)
    return Finding(
        severity=verdict.severity,
        op=site.name,
        value=birth.value,
        message=message,
        index=element.index,
        locations=site.locations(),
        chain=tuple(_links(birth.value, verdict.chain)),
        type=mlir_name(birth.result.dtype),
        shape=element.shape,
        count=element.count,
        iterations=birth.iterations,
        backward=site.is_backward,
        hint=hint,
        within=None if host is site.op else op_name(host),
        source_places=site.source_places(),
        file_place=next(iter(site.file_places()), None),
        call_places=site.file_places()[1:],
        evidence=(birth, element),
    )


def _links(value: str, events: tuple[Event, ...]) -> list[Link]:
    links = []
    for event in events:
        after, words = _EVENTS[event.kind]
        shown = "that value" if value in ("finite", "out-of-range") else spelled(value)
        message = words.format(value=shown, op=event.site.name, detail=event.detail)
        value = after or value
        links.append(
            Link(
                event=event.kind,
                op=event.site.name,
                value=value,
                message=message,
                locations=event.site.locations(),
                source_places=event.site.source_places(),
            )
        )
    return links
