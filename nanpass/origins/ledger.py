"""The worst end that each origin has come to."""

from dataclasses import dataclass

from nanpass.origins.kinds import Severity, severity_rank
from nanpass.origins.marks import Event, Mark, Origin
from nanpass.origins.sites import Site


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

    def record(self, severity: Severity, mark: Mark, number: int, *ends: Event) -> None:
        verdict = Verdict(severity, mark.origin, number, (*mark.chain, *ends))
        known = self._verdicts.get(mark.origin.site)
        if known is None or _precedence(verdict) < _precedence(known):
            self._verdicts[mark.origin.site] = verdict

    def withdraw_note(self, origin: Origin) -> None:
        known = self._verdicts.get(origin.site)
        if known is not None and known.severity == Severity.NOTE:
            del self._verdicts[origin.site]

    def verdicts(self) -> list[Verdict]:
        """Worst first, then in order of execution."""
        return sorted(self._verdicts.values(), key=lambda v: (severity_rank(v.severity), v.origin.order))


def _precedence(verdict: Verdict) -> tuple[int, bool, int, int]:
    return severity_rank(verdict.severity), not verdict.chain, verdict.origin.order, -verdict.number
