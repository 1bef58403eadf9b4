"""A proof as one page."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from nanpass.origins.findings import Finding
from nanpass.proofs.risks import Risk
from nanpass.report.diagnostic import plain_op_words
from nanpass.report.html.diagram import file_and_line, source_line
from nanpass.report.html.document import document
from nanpass.report.html.listing import listing
from nanpass.report.html.markup import folded, prose, tag
from nanpass.report.numbers import counted
from nanpass.report.sources import Sources

_TONES = {"safe": "ok", "fails": "error", "unknown": "warning"}
_MOST_LISTED = 500


def page(
    verdict: str,
    summary: str,
    bounds: Sequence[str],
    risks: Sequence[Risk],
    findings: Sequence[Finding],
    remarks: Sequence[str],
    sources: Sources,
) -> str:
    spans = tag("ul", [tag("li", prose(bound)) for bound in bounds[:_MOST_LISTED]])
    entries = [tag("li", _entry(risk, sources, not at)) for at, risk in enumerate(risks[:_MOST_LISTED])]
    sections = [
        listing(findings, sources) if findings else None,
        tag("section", tag("h2", "Ops at risk"), tag("ol.findings", entries), _left_out(risks))
        if risks
        else None,
        tag(
            "section",
            tag("h2", "Bounds"),
            spans if len(bounds) <= 24 else folded(counted(len(bounds), "array"), spans, _left_out(bounds)),
        ),
    ]
    return document(f"{verdict}: {summary}", _TONES[verdict], None, remarks, sections)


def _left_out(items: Sequence[object]) -> Element | None:
    more = len(items) - _MOST_LISTED
    return tag("p.small", f"Not shown: {more:,} more. The JSON has all.") if more > 0 else None


def _entry(risk: Risk, sources: Sources, is_open: bool) -> Element:
    facts = [("op", plain_op_words(risk))]
    facts += ((f"operand {at}", f"{operand} in {operand.type}") for at, operand in enumerate(risk.operands))
    where = " · ".join(filter(None, (risk.scope, file_and_line(risk))))
    return tag(
        "details.finding.warning",
        tag("summary", tag("b", "risk"), tag("span", prose(risk.message)), tag("small", where)),
        tag(
            "div",
            tag(
                "div", source_line(risk, sources), tag("dl", [(tag("dt", a), tag("dd", b)) for a, b in facts])
            ),
        ),
        open="" if is_open else None,
    )
