"""The worst end that each origin has come to."""

from dataclasses import dataclass

from nanpass.origins.findings import SEVERITIES, Severity
from nanpass.origins.marks import Birth, Event, Mark
from nanpass.origins.sites import Site


@dataclass(frozen=True)
class Verdict:
    severity: Severity
    birth: Birth
    number: int
    """Of the element that came to this end; see `numbered`."""
    chain: tuple[Event, ...]


class Ledger:
    def __init__(self) -> None:
        self._verdicts: dict[Site, Verdict] = {}

    def record(self, severity: Severity, mark: Mark, number: int, *ends: Event) -> None:
        verdict = Verdict(severity, mark.birth, number, (*mark.chain, *ends))
        known = self._verdicts.get(mark.birth.site)
        if known is None or _precedence(verdict) < _precedence(known):
            self._verdicts[mark.birth.site] = verdict

    def withdraw_note(self, birth: Birth) -> None:
        known = self._verdicts.get(birth.site)
        if known is not None and known.severity == "note":
            del self._verdicts[birth.site]

    def verdicts(self) -> list[Verdict]:
        """Worst first, then in order of execution."""
        return sorted(self._verdicts.values(), key=lambda v: (SEVERITIES.index(v.severity), v.birth.order))


def _precedence(verdict: Verdict) -> tuple[int, bool, int, int]:
    return SEVERITIES.index(verdict.severity), not verdict.chain, verdict.birth.order, -verdict.number
