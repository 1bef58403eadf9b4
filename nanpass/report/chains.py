"""The steps from an origin to its end, in words."""

from nanpass.origins.findings import Link
from nanpass.origins.kinds import EventKind, Fault
from nanpass.origins.marks import Event
from nanpass.report.messages import spelled

# For each kind of event: what the element is afterwards (None: as before), and the words.
_EVENTS: dict[EventKind, tuple[str | None, str]] = {
    EventKind.BECOMES_NAN: ("nan", "{value} becomes NaN in {op}"),
    EventKind.PICKS_NAN: ("nan", "{op} picks a NaN because of it"),
    EventKind.TURNS_FINITE: ("finite", "{op} turns {value} finite"),
    EventKind.SATURATES: ("finite", "it only saturates in {op}"),
    EventKind.TESTED: ("finite", "{op} tests it on purpose"),
    EventKind.CAST: ("finite", "{op} casts {value} to {detail}, which cannot hold it"),
    EventKind.RANKED: ("finite", "{op} ranks the NaN, so its index is arbitrary"),
    EventKind.FASTMATH: ("poison", "{op} is flagged `{detail}`, so {value} makes its result poison"),
    EventKind.RESULT: (None, "{value} reaches result {detail}"),
    EventKind.ARGUMENT: (None, "{value} is left in argument {detail}"),
    EventKind.INDEX: (None, "{value} is an index of {op}"),
    EventKind.CONTROL: (None, "{value} is used by {op}"),
    EventKind.CHECK: (None, "{value} fails the check `{detail}`"),
}


def links(value: str, events: tuple[Event, ...]) -> list[Link]:
    steps = []
    for event in events:
        after, words = _EVENTS[event.kind]
        shown = "that value" if value in ("finite", Fault.OUT_OF_RANGE) else spelled(value)
        text = words.format(value=shown, op=event.site.name, detail=event.detail)
        value = after or value
        steps.append(
            Link(
                event=event.kind.value,
                op=event.site.name,
                value=value,
                message=text,
                locations=event.site.locations(),
                source_places=event.site.source_places(),
            )
        )
    return steps
