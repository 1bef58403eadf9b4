"""The worst end that each origin has come to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nanpass.origins.bundling import Bundle
from nanpass.origins.findings import Finding
from nanpass.origins.kinds import Severity, severity_rank
from nanpass.origins.marks import MOST_RUNS, Event, Mark, Origin
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

# Notes that keep more bytes of tensors alive than this are put into words, and let go of them.
_MOST_BYTES_OF_NOTES = 1 << 22
_RANKS = {severity: severity_rank(severity) for severity in Severity}


@dataclass(frozen=True)
class Fate:
    """The worst end of one origin."""

    severity: Severity
    origin: Origin
    number: int
    """Of the element that came to this end; see `numbered`."""
    chain: tuple[Event, ...]


Describe = Callable[[Fate], Finding]


class _Precedence(NamedTuple):
    """Of two ends of one op, the lesser is reported."""

    rank: int
    lacks_chain: bool
    order: int
    negated_number: int


class Ledger:
    def __init__(self) -> None:
        self._precedences: dict[Site, _Precedence] = {}
        self._entries: dict[Site, Fate | Finding] = {}
        self._unless_tested: dict[Site, list[tuple[Mark, Array, Event]]] = {}
        self._recorded_members: dict[tuple[Severity, bool], int] = {}
        self._notes: list[Site] = []
        self._bytes_of_notes = 0
        self._first_note: Origin | None = None
        self.untraced: Fate | None = None
        """The first error of an origin that is no finding."""

    def knows(self, site: Site) -> bool:
        return site in self._entries

    def record_use(self, mark: Mark, mask: Array, end: Event) -> None:
        """The marked elements are used. Where a later test would excuse that, the decision waits."""
        if not mark.unless_tested or isinstance(mark.origin, Bundle):
            self.record(mark.severity, mark, int(mask.max()), end)
            return
        uses = [*self._unless_tested.get(mark.origin.site, ()), (mark, np.unique(mask), end)]
        uses = [use for use in uses if use[0].origin.untested(use[1]).any()]
        self._unless_tested[mark.origin.site] = uses[:MOST_RUNS]

    def record(self, severity: Severity, mark: Mark, number: int, *ends: Event) -> None:
        pending = [(mark, number, ends)]
        while pending:
            mark, number, ends = pending.pop()
            origin, chain = mark.origin, mark.chain + ends
            if isinstance(origin, Bundle):
                # The same end a second time would change nothing, and there may be as many ends as members.
                key = (severity, bool(chain))
                recorded = self._recorded_members.get(key, 0)
                pending += ((*member, chain) for member in origin.members_among(~recorded))
                self._recorded_members[key] = recorded | origin.members
                continue
            if origin.is_untraced:
                if severity is Severity.ERROR and self.untraced is None:
                    self.untraced = Fate(severity, origin, number, chain)
                continue
            precedence = _Precedence(_RANKS[severity], not chain, origin.order, -number)
            known = self._precedences.get(origin.site)
            if known is None or precedence < known:
                self._precedences[origin.site] = precedence
                self._entries[origin.site] = Fate(severity, origin, number, chain)
                if severity is Severity.NOTE:
                    self._count_note(origin)

    def replace(self, fate: Fate) -> None:
        self._entries[fate.origin.site] = fate

    def withdraw_note(self, origin: Origin) -> None:
        known = self._precedences.get(origin.site)
        if known is not None and known.rank == _RANKS[Severity.NOTE]:
            del self._precedences[origin.site], self._entries[origin.site]

    def _count_note(self, origin: Origin) -> None:
        """Arguments and constants stay alive anyway, and the first note may be wanted for a reproducer."""
        if origin.site.argument is not None or origin.role is Role.CONSTANT:
            return
        self._first_note = self._first_note or origin
        if origin is not self._first_note:
            self._notes.append(origin.site)
            self._bytes_of_notes += origin.result.nbytes + sum(operand.nbytes for operand in origin.operands)

    @property
    def holds_too_much(self) -> bool:
        return self._bytes_of_notes > _MOST_BYTES_OF_NOTES

    def release_notes(self, describe: Describe) -> None:
        """An element that is still on its way keeps its origin, so it may yet be an error with evidence."""
        for site in self._notes:
            entry = self._entries.get(site)
            if isinstance(entry, Fate) and entry.severity is Severity.NOTE:
                self._entries[site] = replace(describe(entry), evidence=None)
        self._notes, self._bytes_of_notes = [], 0

    def fates(self) -> list[Fate]:
        """Worst first, then in order of execution. Notes that have been released are not among them."""
        return [entry for entry in self._in_order() if isinstance(entry, Fate)]

    def findings(self, describe: Describe) -> tuple[Finding, ...]:
        return tuple(describe(entry) if isinstance(entry, Fate) else entry for entry in self._in_order())

    def _in_order(self) -> list[Fate | Finding]:
        for uses in self._unless_tested.values():
            for mark, numbers, end in uses:
                if number := int(mark.origin.untested(numbers).max()):
                    self.record(mark.severity, mark, number, end)
        ranked = sorted(self._precedences.items(), key=lambda item: (item[1].rank, item[1].order))
        return [self._entries[site] for site, _ in ranked]
