"""One finding as a compiler diagnostic: what happened, the source line, where it went, what to try."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from unicodedata import east_asian_width

from nanpass.ir.locations import Place
from nanpass.origins.findings import Finding, Link
from nanpass.origins.kinds import EventKind
from nanpass.report.sources import Sources, is_framework, users_place
from nanpass.terminal import one_line, styled

_MOST_CALLERS = 3
_LONGEST_LINE = 160


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class DiagnosticWriter:
    def __init__(self, sources: Sources, colour: bool) -> None:
        self.sources, self.colour = sources, colour

    def styled(self, style: str, text: str) -> str:
        return styled(style, text) if self.colour else text

    def headline(self, severity: str, message: str) -> str:
        return self.styled(severity, severity) + self.styled("strong", f": {one_line(message)}")

    def finding(self, finding: Finding) -> Iterator[str]:
        yield self.headline(finding.severity, finding.message + " (allowed)" * finding.allowed)
        place = users_place(finding.source_places) or finding.file_place
        margin = " " * len(str(place.line if place else 0))
        if place is not None:
            yield f"{margin}{self.styled('gutter', '-->')} {one_line(str(place))}"
            yield from self._excerpt(finding, place, margin)
        for title, text in _remarks(finding, place):
            yield f"{margin} {self.styled('gutter', '=')} {self.styled('strong', title)}: {one_line(text)}"

    def _excerpt(self, finding: Finding, place: Place, margin: str) -> Iterator[str]:
        line = self.sources.line(place, finding.file_place)
        if line is None or not line.strip():
            return
        line, bar = line.rstrip(), self.styled("gutter", "|")
        before, marked = _split(line, place, place is finding.file_place)
        shown = _shown(line)
        if len(shown) > _LONGEST_LINE:
            shown = shown[:_LONGEST_LINE] + "…"
        start = min(_width(before), _LONGEST_LINE)
        carets = "^" * max(1, min(_width(marked), _LONGEST_LINE - start))
        yield f"{margin} {bar}"
        yield f"{self.styled('gutter', str(place.line))} {bar} {shown}"
        yield f"{margin} {bar} {' ' * start}{self.styled(finding.severity, carets)}"


def _split(line: str, place: Place, in_mlir: bool) -> tuple[str, str]:
    """The text before the place and at it. Python counts UTF-8 bytes from 0, and MLIR from 1."""
    data = line.encode()
    start = max(place.column - (in_mlir or not place.file.endswith(".py")), 0)
    if place.end_column is not None:
        end = place.end_column if place.end_line in (None, place.line) else len(data)
    elif place.column == 0:  # the exporter gave only the line
        start, end = len(data) - len(data.lstrip()), len(data)
    else:
        end = start + len(data[start:].split(b" ")[0])
    return data[:start].decode(errors="ignore"), data[start:end].decode(errors="ignore")


def _shown(text: str) -> str:
    return one_line(text.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(2 if east_asian_width(letter) in "WF" else 1 for letter in _shown(text))


def _remarks(finding: Finding, place: Place | None) -> Iterator[tuple[str, str]]:
    if finding.scope:
        yield "layer", finding.scope
    yield "op", _op(finding)
    if finding.type:
        yield "element", _element(finding)
    if callers := _frames(finding.source_places, place) or _frames(finding.call_places, None):
        yield "via", callers
    for link in finding.chain:
        yield "then", _link(link)
    if finding.severity == "note" and not finding.chain and not finding.allowed:
        yield "then", "it is dropped"
    if finding.hint and finding.severity != "note":
        yield "hint", finding.hint


def _op(finding: Finding) -> str:
    text = finding.op + (f" in {finding.within}" if finding.within else "")
    text += f" at {finding.file_place}" if finding.file_place else ""
    text += ", in the derivative of this line (the backward pass)" * finding.backward
    text += "" if finding.device is None else f", on device {finding.device}"
    for count, index in zip(finding.iterations, finding.stack_indices or finding.iterations):
        text += f", in loop iteration {count}" + f" (index {index} of the stacked arrays)" * (index != count)
    return text


def _element(finding: Finding) -> str:
    if not finding.shape:
        return f"a scalar {finding.type}"
    total = math.prod(finding.shape)
    place = f"{list(finding.index)} of {finding.type}{list(finding.shape)}"
    return f"{place}; {finding.count:,} of {total:,} affected"


def _frames(places: Sequence[Place], shown: Place | None) -> str:
    """The other frames, innermost first, with each run of framework frames folded."""
    lines = dict.fromkeys((p.file, p.line, is_framework(p)) for p in places)
    others = [line for line in lines if shown is None or line[:2] != (shown.file, shown.line)]
    parts = []
    for framework, run in groupby(others, key=lambda line: line[2]):
        frames = [f"{file}:{line}" for file, line, _ in run]
        parts += [f"({counted(len(frames), 'framework frame')})"] if framework else frames
    extra = len(parts) - _MOST_CALLERS
    return ", ".join(parts[:_MOST_CALLERS]) + (f" and {extra} more" if extra > 0 else "")


def _link(link: Link) -> str:
    if link.event in (EventKind.RESULT, EventKind.ARGUMENT):
        return link.message
    place = users_place(link.source_places)
    where = f"{place.file}:{place.line}" if place else next(iter(link.locations), None)
    return link.message + (f" ({where})" if where else "")
