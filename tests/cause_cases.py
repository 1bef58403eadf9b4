"""Faulty programs, each with the cause that it must get."""

import inspect
from typing import NamedTuple


class Case(NamedTuple):
    function: object
    kind: str | None
    says: str | None
    hints: str | None
    arguments: tuple

    def check(self, report):
        finding = report.findings[0]
        cause = finding.cause
        assert finding.severity != "note" and (cause and cause.kind) == self.kind, str(report)
        if cause is None:
            return
        assert self.says in cause.message and (self.hints or "") in (cause.hint or finding.hint or ""), str(
            report
        )
        assert cause.kind == "exact" or finding.hint is None
        lines, first = inspect.getsourcelines(self.function)
        marked = [first + at for at, line in enumerate(lines) if line.endswith("# cause\n")]
        ours = [place.line for place in cause.source_places if place.file == inspect.getfile(self.function)]
        assert ours[:1] == marked if marked else cause.op == "argument", str(report)


class Cases(list):
    """A decorator that takes the kind, words of the message and of the hint, and the arguments."""

    def __call__(self, kind, says, hints, *arguments):
        def add(function):
            self.append(Case(function, kind, says, hints, arguments))
            return function

        return add
