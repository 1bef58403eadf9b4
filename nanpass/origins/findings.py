"""What a traced run found, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nanpass.ir.locations import Place
from nanpass.origins.marks import Origin
from nanpass.origins.samples import Sample


@dataclass(frozen=True, kw_only=True)
class Link:
    """One step on the way from an origin to its end."""

    event: str
    op: str
    value: str
    message: str
    locations: tuple[str, ...] = ()

    source_places: tuple[Place, ...] = field(default=(), repr=False)


class Evidence(NamedTuple):
    """What the tracer saw, from which a reproducer is made."""

    origin: Origin
    element: Sample


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One origin, at its worst severity. The fields that `repr` shows are public, and go into the JSON."""

    severity: str
    op: str
    value: str
    message: str
    index: tuple[int, ...] = ()
    locations: tuple[str, ...] = ()
    chain: tuple[Link, ...] = ()
    type: str = ""
    shape: tuple[int, ...] = ()
    count: int = 1
    iterations: tuple[int, ...] = ()
    stack_indices: tuple[int, ...] = ()
    backward: bool = False
    hint: str | None = None
    within: str | None = None
    allowed: bool = False
    scope: str | None = None
    device: int | None = None

    source_places: tuple[Place, ...] = field(default=(), repr=False)
    file_place: Place | None = field(default=None, repr=False)
    call_places: tuple[Place, ...] = field(default=(), repr=False)
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    """None if the interpreter did not see the finding."""
