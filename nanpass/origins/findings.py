"""What a traced run found, as plain data."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, ClassVar, NamedTuple, Self

from nanpass.history.series import History
from nanpass.ir.locations import Place, is_in_library
from nanpass.origins.marks import Origin
from nanpass.origins.samples import Sample
from nanpass.origins.sites import Occurrence, Site
from nanpass.semantics.problems import Problem
from nanpass.terminal import one_line


@dataclass(frozen=True, kw_only=True)
class Where:
    """An op and its place, in words. All in a report that points at an op derives from this."""

    op: str
    locations: tuple[str, ...] = ()
    scope: str | None = None
    within: str | None = None
    backward: bool = False
    is_in_kernel: bool = field(default=False, repr=False)
    source_places: tuple[Place, ...] = field(default=(), repr=False)
    file_place: Place | None = field(default=None, repr=False)
    call_places: tuple[Place, ...] = field(default=(), repr=False)

    PUBLIC: ClassVar[str]
    """The attributes that are public and go into the JSON, in its order."""

    @classmethod
    def at(cls, site: Site, **fields: Any) -> Self:
        where: dict[str, Any] = {
            "op": site.name,
            "locations": site.locations,
            "scope": site.scope,
            "within": site.within,
            "backward": site.is_backward,
            "is_in_kernel": site.kernel is not None,
            "source_places": site.source_places(),
            "file_place": site.file_place,
            "call_places": site.file_places()[1:],
        }
        return cls(**where | fields)


@dataclass(frozen=True, kw_only=True)
class Link(Where):
    """One step on the way from a cause to its origin, or from an origin to its end."""

    PUBLIC = "event op value message locations scope"

    event: str
    value: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Cause(Where):
    """The finite value that made an origin's operand what it was."""

    PUBLIC = "kind op message locations scope path value hint within iterations backward since leaders"

    kind: str
    message: str
    path: tuple[Link, ...] = ()
    """The steps between the cause and the origin, without either. `move` is the event of a plain move."""
    value: str = ""
    """The element that `op` gave."""
    hint: str | None = None
    iterations: tuple[int, ...] = ()
    since: int | None = None
    """Of a growth: the step or the iteration at which it began."""
    leaders: tuple[str, ...] = ()
    """The first series of the history to grow."""
    rounds: History | None = field(default=None, repr=False, compare=False)
    """Of a value that grows within the call: its size in each iteration."""
    sites: tuple[Site, ...] = field(default=(), repr=False, compare=False)
    """Of `op` and of each step. Empty in a report that was unpickled."""
    identity: object = field(default=None, repr=False, compare=False)
    """It is equal for two findings that have the same cause. None if that cannot be told."""

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no IR."""
        return self.__dict__ | {"sites": (), "identity": None}


class Evidence(NamedTuple):
    """What the tracer saw, from which a reproducer is made."""

    origin: Origin
    element: Sample


class Arrival(NamedTuple):
    """Where an inf that was given did harm: in a sum, or else in an element of a result."""

    site: Site | None
    position: int = 0
    at: tuple[int, ...] = ()


class Selects(NamedTuple):
    """What only a walk back can tell of a finding. `causes/selects.py` puts it into words."""

    picked: Occurrence | None
    """The origin, if it is a select that picks a NaN: why does it?"""
    zeros: tuple[tuple[int, Occurrence], ...]
    """Gradients of 0 that the NaN has met, each with its place in the chain: did a `where` give it?"""


@dataclass(frozen=True, kw_only=True, repr=False)
class Finding(Where):
    """One origin, at its worst severity."""

    PUBLIC = (
        "severity op value message index locations chain type shape count iterations stack_indices backward "
        "hint within allowed scope device program cause no_cause folded"
    )

    severity: str
    value: str
    message: str
    index: tuple[int, ...] = ()
    chain: tuple[Link, ...] = ()
    type: str = ""
    shape: tuple[int, ...] = ()
    count: int = 1
    iterations: tuple[int, ...] = ()
    stack_indices: tuple[int, ...] = ()
    hint: str | None = None
    allowed: bool = False
    device: int | None = None
    program: tuple[int, ...] | None = None
    """In a Triton kernel: the position in the grid."""
    cause: Cause | None = None
    no_cause: str | None = None
    """Why the search for the cause gave up, if it ran past its budget."""
    folded: tuple["Finding", ...] = ()
    """The other errors of the same fault."""
    problem: Problem | None = None
    argument_name: str | None = None
    is_recomputed: bool = field(default=False, repr=False, compare=False)
    """The op is a copy that `jax.checkpoint` runs again in the backward pass."""
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    """None if the interpreter did not see the finding."""
    selects: Selects | None = field(default=None, repr=False, compare=False)
    arrival: Arrival | None = field(default=None, repr=False, compare=False)
    """Both are None once the causes have been looked for."""

    def __repr__(self) -> str:
        place = next((it for it in self.source_places if not is_in_library(it)), self.file_place)
        where = "" if place is None else f" at {PurePath(place.file).name}:{place.line}"
        return f"<Finding {self.severity}: {one_line(self.message)}{one_line(where)}>"

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no IR."""
        return self.__dict__ | {"evidence": None, "selects": None, "arrival": None}

    @property
    def origin(self) -> object:
        """Not public. It is the same in another run of the program."""
        return self.op, self.locations, self.scope, self.backward
