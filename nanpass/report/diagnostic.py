"""One finding as a compiler diagnostic: what happened, the source line, where it went, what to try."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from unicodedata import east_asian_width

from nanpass.ir.locations import Place
from nanpass.origins.findings import Cause, Finding, Link, Where
from nanpass.origins.kinds import EventKind, Fault
from nanpass.report.groups import Group
from nanpass.report.numbers import counted
from nanpass.report.sources import Sources, is_framework, place_of, source_place_of
from nanpass.terminal import one_line, styled

_MOST_CALLERS = 3
_MOST_STEPS = 2
_LONGEST_LINE = 160


class DiagnosticWriter:
    def __init__(self, sources: Sources, colour: bool) -> None:
        self.sources, self.colour = sources, colour

    def styled(self, style: str, text: str) -> str:
        return styled(style, text) if self.colour else text

    def headline(self, title: str, message: str, style: str | None = None) -> str:
        """The style is by default the title's, which is then a severity."""
        return self.styled(style or title, title) + self.styled("strong", f": {one_line(message)}")

    def finding(self, finding: Finding) -> Iterator[str]:
        yield self.headline(finding.severity, headline_words(finding))
        place = place_of(finding)
        yield from self.snippet(finding, place, finding.severity, _remarks(finding, place))
        if finding.severity == "note":
            return
        if (cause := finding.cause) is not None:
            yield self._cause_line(cause.message)
            own = None if cause.op == "argument" or place_of(cause) == place else place_of(cause)
            yield from self.snippet(cause, own, "note", _cause_remarks(cause))
        elif finding.no_cause:
            yield self._cause_line(f"not found, since {finding.no_cause}")

    def _cause_line(self, message: str) -> str:
        return self.headline("cause", message, "note")

    def snippet(
        self, item: Where, place: Place | None, style: str, remarks: Iterable[tuple[str, str]]
    ) -> Iterator[str]:
        margin = " " * len(str(place.line if place else 0))
        if place is not None:
            yield f"{margin}{self.styled('gutter', '-->')} {one_line(str(place))}"
            yield from self._excerpt(place, item.file_place, style, margin)
        for title, text in remarks:
            yield f"{margin} {self.styled('gutter', '=')} {self.styled('strong', title)}: {one_line(text)}"

    def _excerpt(self, place: Place, file_place: Place | None, style: str, margin: str) -> Iterator[str]:
        line = self.sources.line(place, file_place)
        if line is None or not line.strip():
            return
        line, bar = line.rstrip(), self.styled("gutter", "|")
        before, marked = split_at(line, place, place is file_place)
        shown = _shown(line)
        if len(shown) > _LONGEST_LINE:
            shown = shown[:_LONGEST_LINE] + "…"
        start = min(_width(before), _LONGEST_LINE)
        carets = "^" * max(1, min(_width(marked), _LONGEST_LINE - start))
        yield f"{margin} {bar}"
        yield f"{self.styled('gutter', str(place.line))} {bar} {shown}"
        yield f"{margin} {bar} {' ' * start}{self.styled(style, carets)}"


def headline_words(finding: Finding) -> str:
    return finding.message + " (in the backward pass)" * finding.backward + " (allowed)" * finding.allowed


def split_at(line: str, place: Place, in_mlir: bool) -> tuple[str, str]:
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
    yield "op", op_words(finding)
    if finding.type:
        yield "element", element_words(finding)
    if via := callers(finding, place):
        yield "via", via
    for link in finding.chain:
        yield "then", _link(link)
    if finding.severity == "note" and not finding.chain and not finding.allowed:
        yield "then", "it is dropped"
    if finding.folded:
        yield "also", Group((finding, *finding.folded)).words
    if finding.hint and finding.severity != "note":
        yield "hint", finding.hint


def _cause_remarks(cause: Cause) -> Iterator[tuple[str, str]]:
    if cause.scope:
        yield "layer", cause.scope
    if cause.op != "argument":
        yield "op", cause_op_words(cause)
    steps = list({link.locations: link for link in cause.path if link.event != "move"}.values())
    if len(steps) > _MOST_STEPS:
        yield "then", _link(steps[0])
        yield "then", f"after more steps, {_link(steps[-1])}"
    else:
        yield from (("then", _link(link)) for link in steps)
    if cause.hint:
        yield "hint", cause.hint


def callers(finding: Finding, place: Place | None) -> str:
    return _frames(finding.source_places, place) or _frames(finding.call_places, None)


def plain_op_words(item: Where) -> str:
    text = item.op + (f" in {item.within}" if item.within else "")
    text += f" at {item.file_place}" if item.file_place else ""
    is_derivative = item.backward and not item.is_in_kernel
    return text + (", in the derivative of this line (the backward pass)" if is_derivative else "")


def op_words(finding: Finding) -> str:
    text = plain_op_words(finding)
    text += "" if finding.device is None else f", on device {finding.device}"
    text += "" if finding.program is None else f", in program {list(finding.program)}"
    for count, index in zip(finding.iterations, finding.stack_indices or finding.iterations):
        text += f", in loop iteration {count}" + (
            f" (index {index} of the stacked arrays)" if index != count else ""
        )
    return text


def cause_op_words(cause: Cause) -> str:
    return plain_op_words(cause) + "".join(f", in loop iteration {count}" for count in cause.iterations)


def element_words(finding: Finding) -> str:
    if not finding.shape:
        return f"a scalar {finding.type}"
    total = math.prod(finding.shape)
    place = f"{list(finding.index)} of {finding.type}{list(finding.shape)}"
    if finding.value == Fault.UNDEFINED and finding.count == total:  # most may have been written since
        return place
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
    place = source_place_of(link)
    where = f"{place.file}:{place.line}" if place else next(iter(link.locations), None)
    return link.message + (f" ({where})" if where else "")
