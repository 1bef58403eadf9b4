"""What a traced run found, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nanpass.ir.locations import Place
from nanpass.origins.marks import Origin
from nanpass.origins.samples import Sample
from nanpass.origins.sites import Site


@dataclass(frozen=True, kw_only=True)
class Link:
    """One step on the way from a cause to its origin, or from an origin to its end."""

    event: str
    op: str
    value: str
    message: str
    locations: tuple[str, ...] = ()
    scope: str | None = None

    source_places: tuple[Place, ...] = field(default=(), repr=False)
    file_place: Place | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Cause:
    """The finite value that made an origin's operand what it was."""

    kind: str
    op: str
    message: str
    locations: tuple[str, ...] = ()
    scope: str | None = None
    path: tuple[Link, ...] = ()
    """The steps between the cause and the origin, without either. `move` is the event of a plain move."""
    value: str = ""
    """The element that `op` gave."""
    hint: str | None = None
    within: str | None = None
    iterations: tuple[int, ...] = ()
    backward: bool = False

    source_places: tuple[Place, ...] = field(default=(), repr=False)
    file_place: Place | None = field(default=None, repr=False)
    sites: tuple[Site, ...] = field(default=(), repr=False, compare=False)
    """Of `op` and of each step. Empty in a report that was unpickled."""

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no IR."""
        return self.__dict__ | {"sites": ()}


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
    cause: Cause | None = None
    no_cause: str | None = None
    """Why the search for the cause gave up, if it ran past its budget."""

    source_places: tuple[Place, ...] = field(default=(), repr=False)
    file_place: Place | None = field(default=None, repr=False)
    call_places: tuple[Place, ...] = field(default=(), repr=False)
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    """None if the interpreter did not see the finding."""
