"""The steps from an origin to its end, in words."""

import re

from nanpass.origins.findings import Link
from nanpass.origins.kinds import EventKind, Fault
from nanpass.origins.marks import Event
from nanpass.report.messages import spelled

# For each kind of event: what the element is afterwards (None: as before), and the words.
_EVENTS: dict[EventKind, tuple[str | None, str]] = {
    EventKind.BECOMES_NAN: ("nan", "{value} becomes NaN in {op}"),
    EventKind.PICKS_NAN: ("nan", "{op} picks a NaN because of it"),
    EventKind.UNSELECTED: ("nan", "a `where` drops the branch, but its zero gradient does not stop the NaN"),
    EventKind.SUMMED: (None, "{op} sums it with other elements, so it is no mask"),
    EventKind.MULTIPLIED: (None, "{op} multiplies it by data, so it is no mask"),
    EventKind.TURNS_FINITE: ("finite", "{op} turns {value} finite"),
    EventKind.SATURATES: ("finite", "it only saturates in {op}"),
    EventKind.LIMIT: ("finite", "it is exact, and {op} gives the true limit"),
    EventKind.TESTED: ("finite", "{op} tests it on purpose"),
    EventKind.CAST: ("finite", "{op} casts {value} to {detail}, which cannot hold it"),
    EventKind.RANKED: ("finite", "{op} ranks the NaN, so its index is arbitrary"),
    EventKind.ORDERS: ("finite", "{op} ranks the NaN, and its rank decides which values are used"),
    EventKind.FASTMATH: ("poison", "{op} is flagged `{detail}`, so {value} makes its result poison"),
    EventKind.RESULT: (None, "{value} reaches {detail}"),
    EventKind.ARGUMENT: (None, "{value} is left in argument {detail}"),
    EventKind.INDEX: (None, "{value} is an index of {op}"),
    EventKind.CONTROL: (None, "{value} is used by {op}"),
    EventKind.CHECK: (None, "{value} fails the check `{detail}`"),
}
_VALUES = {"finite": "that value", Fault.OUT_OF_RANGE: "that value", Fault.UNDEFINED: "an undefined value"}


def links(value: str, events: tuple[Event, ...]) -> list[Link]:
    steps = []
    for event in events:
        after, words = _EVENTS[event.kind]
        shown = _VALUES.get(value) or spelled(value)
        text = words.format(value=shown, op=event.site.name, detail=_detail(event))
        value = after or value
        steps.append(
            Link(
                event=event.kind.value,
                op=event.site.name,
                value=value,
                message=text,
                locations=event.site.locations(),
                scope=event.site.scope,
                source_places=event.site.source_places(),
                file_place=event.site.file_place,
            )
        )
    return steps


def _detail(event: Event) -> str:
    if event.kind is not EventKind.RESULT:
        return event.detail
    name = event.detail if re.match(r"result\b", event.detail) else f"`{event.detail}`"
    article = "the " if re.fullmatch(r"result( read out.*)?", name) else ""
    return article + name + (f" at {list(event.index)}" if event.index else "")
