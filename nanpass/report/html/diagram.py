"""A finding's path as a diagram: from its cause, through its origin, to where it ends."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from nanpass.ir.locations import Place
from nanpass.origins.findings import Cause, Finding, Link, Where
from nanpass.report.diagnostic import split_at
from nanpass.report.html.markup import Content, folded, prose, tag
from nanpass.report.numbers import counted
from nanpass.report.sources import Sources, place_of
from nanpass.report.wording import spelled

_UP_TO_PACKAGES = r"^.*(site|dist)-packages"
_MOST_ITEMS = 9
_MOST_FOLDED = 24
_AROUND_MARK = 100  # characters of a source line


class Diagram:
    def __init__(self, sources: Sources | None) -> None:
        """Without `sources` the diagram is brief: it has no source lines, and only counts the minor steps."""
        self._sources = sources
        self._shown: Place | None = None

    def of(self, finding: Finding) -> Element:
        cause, chain = finding.cause, finding.chain
        nodes: list[Content] = []
        if cause is not None:
            title = "cause" if cause.kind == "exact" else f"cause: {cause.kind}"
            nodes += [self._node("cause", title, cause), *self._steps(cause.path)]
        nodes += [self._node("origin", "origin", finding), *self._steps(chain[:-1])]
        if chain:
            nodes.append(self._node("end", "end", chain[-1]))
        elif finding.severity == "note" and not finding.allowed:
            nodes.append(tag("li.end", tag("i", "end"), tag("p", "it is dropped")))
        return tag("ol.path", nodes)

    def _steps(self, links: Sequence[Link]) -> Iterator[Element]:
        """Folds each run of moves, and then the middle of what is still long."""
        runs: list[list[Link]] = []
        for link in links:
            if runs and _is_move(link) and _is_move(runs[-1][-1]):
                runs[-1].append(link)
            else:
                runs.append([link])
        if self._sources is None:
            runs = [list(links)] if links else []
        elif len(runs) > _MOST_ITEMS:
            kept = _MOST_ITEMS // 2
            runs[kept:-kept] = [[link for run in runs[kept:-kept] for link in run]]
        for steps in runs:
            is_shown = len(steps) == 1 and not _is_move(steps[0])
            yield self._node("step", None, steps[0]) if is_shown else self._fold(steps)

    def _fold(self, links: Sequence[Link]) -> Element:
        title = counted(len(links), "move" if all(map(_is_move, links)) else "step")
        if self._sources is None:
            return tag("li.folded", title)
        nodes = [self._node("step", None, link, shows_line=False) for link in _both_ends(links)]
        if len(nodes) < len(links):
            nodes.insert(len(nodes) // 2, tag("li.folded", f"{len(links) - len(nodes):,} more"))
        return tag("li.folded", folded(title, tag("ol.path", nodes)))

    def _node(
        self, style: str, title: str | None, step: Cause | Finding | Link, *, shows_line: bool = True
    ) -> Element:
        place = place_of(step)
        says_more = style != "origin" and not _is_move(step)
        # A minor step does not repeat the source line above it.
        shows_line = shows_line and (style != "step" or place != self._shown)
        self._shown = place if shows_line else self._shown
        return tag(
            f"li.{style}",
            title and tag("i", title),
            tag("code", step.op),
            tag("samp", spelled(step.value)) if step.value else None,
            tag("p", prose(step.message)) if says_more else None,
            tag("small", tag("b", step.scope, " ") if step.scope else None, file_and_line(step)),
            source_line(step, self._sources) if shows_line else None,
        )


def source_line(item: Where, sources: Sources | None) -> Element | None:
    place, in_model = place_of(item), item.file_place
    line = sources and place and sources.line(place, in_model)
    if not place or not line or not line.strip():
        return None
    before, marked = split_at(line, place, place is in_model)
    after = line[len(before) + len(marked) :].rstrip()
    before = before.lstrip()
    if len(before) > _AROUND_MARK:
        before = "…" + before[-_AROUND_MARK:]
    if len(after) > _AROUND_MARK:
        after = after[:_AROUND_MARK] + "…"
    before, marked, after = (part.replace("\t", " ") for part in (before, marked, after))
    return tag("pre", before, tag("mark", marked), after)


def file_and_line(step: Where) -> str | None:
    """A library's file is named from its package on."""
    if (place := place_of(step)) is None:
        return next(iter(step.locations), None)
    return f"{re.sub(_UP_TO_PACKAGES, '…', place.file)}:{place.line}"


def _is_move(step: Cause | Finding | Link) -> bool:
    return isinstance(step, Link) and step.event == "move"


def _both_ends(links: Sequence[Link]) -> Sequence[Link]:
    half = _MOST_FOLDED // 2
    return links if len(links) <= _MOST_FOLDED else [*links[:half], *links[-half:]]
