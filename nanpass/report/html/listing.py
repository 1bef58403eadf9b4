"""The findings of a page, in as much detail as its size allows."""

from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

from nanpass.origins.findings import Finding
from nanpass.origins.kinds import severity_rank
from nanpass.report.diagnostic import callers, cause_op_words, element_words, headline_words, op_words
from nanpass.report.groups import Group, grouped, unfold
from nanpass.report.html.diagram import Diagram, file_and_line
from nanpass.report.html.markup import Content, folded, prose, size_in_bytes, tag
from nanpass.report.html.picture import picture
from nanpass.report.numbers import counted
from nanpass.report.sources import Sources, place_of

# With the chart and the style, a page stays under 2 MB.
_BYTES = 1_450_000
_KEPT_FOR_FULL = 200_000
_BATCH = 50


def listing(findings: Sequence[Finding], sources: Sources) -> Element:
    groups = [Group(tuple(unfold(group.findings))) for group in grouped(findings)]
    findings = [finding for group in groups for finding in group.findings]
    # Within a severity, the first of each group is the first to get room.
    firsts = {id(group.findings[0]) for group in groups}
    by_need = sorted(findings, key=lambda each: (severity_rank(each.severity), id(each) not in firsts))
    entries, items = _fitted(by_need, sources), []
    for group in groups:
        if shown := [entries[id(finding)] for finding in group.findings if id(finding) in entries]:
            items.append(
                tag("li", shown[0], folded(prose(group.words), _in_batches(shown[1:])) if shown[1:] else None)
            )
    left_out = len(findings) - len(entries)
    return tag(
        "section",
        tag("h2", "Findings"),
        tag("ol.findings", items),
        tag("p", f"Not shown: {counted(left_out, 'more finding')}. The JSON has all.") if left_out else None,
    )


def _in_batches(entries: Sequence[Element]) -> Sequence[Element]:
    """A browser takes seconds to lay out thousands of entries."""
    later = (
        folded(f"{start + 1:,} to {min(start + _BATCH, len(entries)):,}", entries[start : start + _BATCH])
        for start in range(_BATCH, len(entries), _BATCH)
    )
    return [*entries[:_BATCH], *later]


def _fitted(findings: Sequence[Finding], sources: Sources) -> dict[int, Element]:
    """Each finding's entry, by its `id`: first a brief one for all, then a full one while there is room."""
    entries: dict[int, Element] = {}
    used = 0

    def fill(entry_of: Callable[[Finding], Element], room: int) -> None:
        nonlocal used
        for finding in findings:
            entry, before = entry_of(finding), entries.get(id(finding))
            more = size_in_bytes(entry) - (0 if before is None else size_in_bytes(before))
            if used + more > room:
                return
            entries[id(finding)], used = entry, used + more

    fill(lambda finding: _entry(finding, Diagram(None).of(finding)), _BYTES - _KEPT_FOR_FULL)
    fill(lambda finding: _full_entry(finding, sources), _BYTES)
    if findings and id(findings[0]) in entries:
        entries[id(findings[0])].set("open", "")
    return entries


def _entry(finding: Finding, *body: Content) -> Element:
    where = [finding.scope, file_and_line(finding)]
    return tag(
        f"details.finding.{finding.severity}",
        tag(
            "summary",
            tag("b", finding.severity),
            tag("span", prose(headline_words(finding))),
            tag("small", " · ".join(filter(None, where))),
        ),
        tag("div", body),
    )


def _full_entry(finding: Finding, sources: Sources) -> Element:
    place = place_of(finding)
    hints = [finding.cause and finding.cause.hint, finding.severity != "note" and finding.hint]
    facts = {
        "cause": finding.no_cause and f"not found, since {finding.no_cause}",
        "op": op_words(finding),
        "element": finding.type and element_words(finding),
        "via": callers(finding, place),
        "cause's op": cause_op_words(finding.cause)
        if finding.cause and finding.cause.op != "argument"
        else None,
    }
    words = tag(
        "div",
        Diagram(sources).of(finding),
        [tag("p.hint", tag("b", "hint: "), prose(hint)) for hint in hints if hint],
        tag("dl", [(tag("dt", title), tag("dd", fact)) for title, fact in facts.items() if fact]),
    )
    return _entry(finding, words, picture(finding))
