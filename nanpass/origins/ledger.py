"""The worst end that each origin has come to."""

from dataclasses import dataclass

import numpy as np

from nanpass.origins.kinds import Severity, severity_rank
from nanpass.origins.marks import MOST_RUNS, Event, Mark, Origin
from nanpass.origins.sites import Site
from nanpass.scalars.elements import Array


@dataclass(frozen=True)
class Verdict:
    severity: Severity
    origin: Origin
    number: int
    """Of the element that came to this end; see `numbered`."""
    chain: tuple[Event, ...]


class Ledger:
    def __init__(self) -> None:
        self._verdicts: dict[Site, Verdict] = {}
        self._unless_tested: dict[Site, list[tuple[Mark, Array, Event]]] = {}

    def record_use(self, mark: Mark, mask: Array, end: Event) -> None:
        """The marked elements are used. Where a later test would excuse that, the verdict waits."""
        if not mark.unless_tested:
            self.record(mark.severity, mark, int(mask.max()), end)
            return
        uses = [*self._unless_tested.get(mark.origin.site, ()), (mark, np.unique(mask), end)]
        uses = [use for use in uses if use[0].origin.untested(use[1]).any()]
        self._unless_tested[mark.origin.site] = uses[:MOST_RUNS]

    def record(self, severity: Severity, mark: Mark, number: int, *ends: Event) -> None:
        verdict = Verdict(severity, mark.origin, number, (*mark.chain, *ends))
        known = self._verdicts.get(mark.origin.site)
        if known is None or _precedence(verdict) < _precedence(known):
            self._verdicts[mark.origin.site] = verdict

    def replace(self, verdict: Verdict) -> None:
        self._verdicts[verdict.origin.site] = verdict

    def withdraw_note(self, origin: Origin) -> None:
        known = self._verdicts.get(origin.site)
        if known is not None and known.severity == Severity.NOTE:
            del self._verdicts[origin.site]

    def verdicts(self) -> list[Verdict]:
        """Worst first, then in order of execution."""
        for uses in self._unless_tested.values():
            for mark, numbers, end in uses:
                if number := int(mark.origin.untested(numbers).max()):
                    self.record(mark.severity, mark, number, end)
        return sorted(self._verdicts.values(), key=lambda v: (severity_rank(v.severity), v.origin.order))


def _precedence(verdict: Verdict) -> tuple[int, bool, int, int]:
    return severity_rank(verdict.severity), not verdict.chain, verdict.origin.order, -verdict.number
