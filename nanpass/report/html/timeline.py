"""A history as a chart with a logarithmic scale. Its text is HTML, so that it keeps its size on a phone."""

import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from nanpass.history.series import History, Kind, Series
from nanpass.origins.findings import Cause
from nanpass.report.html.markup import Content, prose, tag
from nanpass.report.numbers import counted, significant
from nanpass.report.spoilt import result_words
from nanpass.scalars.elements import Array

# As many as there are styles of line. With the pale ones, a chart stays under 200 kB.
_MOST_NAMED, _MOST_PALE = 6, 24
_MOST_TICKS = 6
_SIDE = 1000
# Where a growth is short beside the run, the chart begins so many times its length before it.
_LEAD_IN, _LEAST_STEPS = 3, 30


def timeline(history: History, cause: Cause | None) -> Element | None:
    """`cause` is one that the history accounts for."""
    since, leaders = (cause.since, cause.leaders) if cause else (None, ())
    first, last = int(history.steps[0]), int(history.steps[-1])
    if since is not None:
        earliest = since - max(_LEAD_IN * (last - since), _LEAST_STEPS)
        first = int(history.steps[history.steps <= earliest].max(initial=first))
    drawn = [it for it in history.series if len(_points(history, it, first)[0]) > 1]
    settings = [it for it in drawn if it.kind.is_setting][:_MOST_NAMED]
    tensors = sorted((it for it in drawn if not it.kind.is_setting), key=lambda it: _rank(it, leaders))
    if not tensors:
        return None
    named = tensors[: min(len(leaders), _MOST_NAMED) or _MOST_NAMED]
    pale = tensors[len(named) :][:_MOST_PALE]
    left_out = len(tensors) - len(named) - len(pale)
    frame = _Frame(history, first, since)
    return tag(
        "section.history",
        tag("h2", "History"),
        tag("p", f"The largest magnitude of each tensor, {history.unit} by {history.unit}."),
        frame.chart("large", named, pale),
        [
            frame.chart("small", group, ())
            for kind in Kind
            if (group := [it for it in settings if it.kind is kind])
        ],
        tag("p.small", f"Not shown: {counted(left_out, 'more tensor')}. The JSON has all.")
        if left_out
        else None,
    )


def _rank(series: Series, leaders: Sequence[str]) -> tuple[int, float]:
    """After the leaders come those that have grown the most."""
    values = series.values[np.isfinite(series.values) & (series.values > 0)]
    place = leaders.index(series.name) if series.name in leaders else len(leaders)
    return place, math.log(values[0]) - math.log(values[-1])


def _points(history: History, series: Series, first: int) -> tuple[Array, Array]:
    """With the logarithms of its values. A 0 has no place on the scale."""
    steps, values = history.known(series)
    is_shown = (values > 0) & (steps >= first)
    return steps[is_shown], np.log10(values[is_shown])


class _Frame:
    def __init__(self, history: History, first: int, since: int | None) -> None:
        self._history, self._first, self._last, self._since = history, first, int(history.steps[-1]), since

    def chart(self, size: str, named: Sequence[Series], pale: Sequence[Series]) -> Element:
        heights = np.concatenate([_points(self._history, it, self._first)[1] for it in (*named, *pale)])
        powers = _ticks(
            math.floor(heights.min()), math.ceil(heights.max() + 1e-9), 2 if size == "small" else _MOST_TICKS
        )

        def down(height: Array | float) -> Array:
            return np.asarray((powers[-1] - height) / (powers[-1] - powers[0]))

        def line(series: Series, style: str) -> Element:
            steps, values = _points(self._history, series, self._first)
            pairs = zip(_SIDE * self._across(steps), _SIDE * down(values))
            points = " ".join(dict.fromkeys(f"{x:.0f},{y:.0f}" for x, y in pairs))
            return tag(f"polyline.{style}", tag("title", series.name), points=points)

        drawing = tag(
            "svg",
            [tag("path.rule", d=f"M0 {_SIDE * down(power):.0f}H{_SIDE}") for power in powers],
            [line(series, "pale") for series in pale],
            [line(series, f"line{at}") for at, series in reversed([*enumerate(named)])],
            None
            if self._since is None
            else tag("path.onset", d=f"M{_SIDE * self._across(self._since):.0f} 0V{_SIDE}"),
            viewBox=f"0 0 {_SIDE} {_SIDE}",
            preserveAspectRatio="none",
            role="img",
            aria_label=f"A chart of {', '.join(series.name for series in named)}",
        )
        side = [tag("span", _power_words(power), style=f"top:{100 * down(power):.1f}%") for power in powers]
        return tag(
            f"figure.{size}",
            tag("div.began", self._label(f"began in {self._history.unit} {self._since:,}", self._since))
            if size == "large" and self._since is not None
            else None,
            tag("div.powers", side, aria_hidden="true"),
            drawing,
            tag("div.steps", self._steps(), aria_hidden="true"),
            tag("figcaption", tag("ul.legend", self._legend(named, len(pale)))),
        )

    def _across(self, steps: Array | int) -> Array:
        return np.asarray((steps - self._first) / (self._last - self._first))

    def _label(self, words: str, step: int) -> Element:
        at = 100 * float(self._across(step))
        # Near an edge it stands beside its point, so as not to stick out. A letter may take 2.5% of a phone.
        shift = 0 if at < 1.25 * len(words) else 100 if 100 - at < 1.25 * len(words) else 50
        return tag("span", words, style=f"left:{at:.1f}%;transform:translateX(-{shift}%)")

    def _steps(self) -> Iterator[Element]:
        for step in _ticks(self._first, self._last, _MOST_TICKS - 1):
            if self._first <= step <= self._last:
                yield self._label(f"{step:,}", step)

    def _legend(self, named: Sequence[Series], pale: int) -> Iterator[Element]:
        def item(style: str, *words: Content) -> Element:
            return tag("li", tag("svg", tag(f"path.{style}", d="M0 9H28"), aria_hidden="true"), words)

        for at, series in enumerate(named):
            last = significant(self._history.known(series)[1][-1])
            yield item(f"line{at}", prose(result_words(series.name)), tag("small", f" ends at {last}"))
        if pale:
            yield item("pale", counted(pale, "other"))


def _ticks(low: int, high: int, most: int) -> range:
    """Round numbers that span these two."""
    gaps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    gap = next(gap for gap in gaps if -(-high // gap) - low // gap <= most)
    return range(low // gap * gap, high + gap, gap)


def _power_words(power: int) -> str:
    return f"{10.0**power:g}" if -3 <= power <= 3 else f"1e{power}"
