"""The whole page, and the frame that shows it in a notebook."""

import html
from collections.abc import Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element

import numpy as np

from nanpass.errors import ProgramError
from nanpass.history.series import History
from nanpass.origins.findings import Finding
from nanpass.report.html.headroom import headroom_chart
from nanpass.report.html.listing import listing
from nanpass.report.html.markup import Content, folded, prose, tag, to_markup
from nanpass.report.html.picture import patterns
from nanpass.report.html.timeline import timeline
from nanpass.report.layer_ranges import LayerRanges
from nanpass.report.numbers import counted, number
from nanpass.report.sources import Sources
from nanpass.report.spoilt import Spoilt, result_words
from nanpass.report.text import summary
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, mlir_name

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PRIVATE = (
    "This page holds your data: values from the run, names, file paths and source lines. "
    "Share it as you would share those."
)
_MOST_RESULTS, _MOST_NAMES = 100, 1000


def page(
    findings: Sequence[Finding],
    failure: ProgramError | None,
    sources: Sources,
    *,
    remarks: Sequence[str],
    spoilt: Spoilt | None,
    outputs: Sequence[tuple[str, Array]],
    ranges: LayerRanges | None,
    history: History | None,
) -> str:
    verdict = summary(findings, failure, True)
    worst = "error" if failure else findings[0].severity if findings else "note"
    sections = [
        listing(findings, sources) if findings else None,
        _history(findings, history),
        None if spoilt is None else _spoilt(spoilt),
        None if ranges is None else headroom_chart(ranges),
        _results(outputs) if outputs else None,
    ]
    return document(verdict, "ok" if worst == "note" else worst, failure, remarks, sections)


def document(
    verdict: str, tone: str, failure: ProgramError | None, remarks: Sequence[str], sections: Content
) -> str:
    style = Element("style")
    style.text = files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"nanpass: {verdict}"),
        style,
    )
    header = tag(
        f"header.{tone}",
        tag("h1", tag("span", "nanpass "), verdict),
        tag("p.failure", prose(str(failure))) if failure else None,
        [tag("p", tag("b", "note: "), prose(remark)) for remark in remarks],
        tag("p.small", _PRIVATE),
    )
    root = tag("html", head, tag("body", patterns(), header, tag("main", sections)), lang="en")
    return f"<!DOCTYPE html>\n{to_markup(root)}\n"


def framed(page: str) -> str:
    """A frame keeps the page's style and the notebook's apart."""
    style = "width:100%;height:44rem;border:1px solid #8886;resize:vertical"
    return f'<iframe title="nanpass report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _history(findings: Sequence[Finding], of_steps: History | None) -> Element | None:
    """That of a loop within the call comes first, if a value has grown there."""
    cause = next((it.cause for it in findings if it.cause and it.cause.since is not None), None)
    history = cause and cause.rounds or of_steps
    return None if history is None else timeline(history, cause)


def _spoilt(spoilt: Spoilt) -> Element:
    names = [*spoilt.parameters, *spoilt.others]
    listed = tag("ul.names", [tag("li", prose(result_words(name))) for name in names[:_MOST_NAMES]])
    left_out = len(names) - _MOST_NAMES
    return tag(
        "section",
        tag("h2", "Spoilt"),
        tag("p", f"{spoilt.words(0)}."),
        listed if len(names) <= 24 else folded("Their names", listed),
        tag("p.small", f"Not shown: {counted(left_out, 'more name')}. The JSON has all.")
        if left_out > 0
        else None,
    )


def _results(outputs: Sequence[tuple[str, Array]]) -> Element:
    headings = ("result", "type", "finite values", "NaN", "inf")
    rows = [
        tag("tr", [tag("td", cell) for cell in (name, *_cells(output))])
        for name, output in outputs[:_MOST_RESULTS]
    ]
    table = tag("table", tag("tr", [tag("th", heading, scope="col") for heading in headings]), rows)
    left_out = len(outputs) - _MOST_RESULTS
    return tag(
        "section",
        tag("h2", "Results"),
        table if len(rows) <= 8 else folded(counted(len(rows), "result"), table),
        tag("p.small", f"Not shown: {counted(left_out, 'more result')}.") if left_out > 0 else None,
    )


def _cells(output: Array) -> tuple[str, ...]:
    values = widen(compact(output))
    copies = output.size // max(values.size, 1)
    nan, is_finite = np.isnan(values), np.isfinite(values)
    finite = compact(output)[is_finite]
    span = ""
    if finite.size and values.dtype.kind != "c":
        wide = widen(finite)
        span = " to ".join(
            dict.fromkeys(number(finite[at]) if wide[at] else "0" for at in (wide.argmin(), wide.argmax()))
        )
    counts = (np.count_nonzero(nan), np.count_nonzero(~is_finite & ~nan))
    return (
        f"{mlir_name(output.dtype)}{list(output.shape)}",
        span,
        *(f"{copies * count:,}" for count in counts),
    )
