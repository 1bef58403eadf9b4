"""A growth in words, over the steps of a run or the iterations of a loop."""

from collections.abc import Sequence

from nanpass.history.onsets import Growth, Rise
from nanpass.history.series import History, Kind, Series
from nanpass.report.numbers import counted, significant
from nanpass.report.spoilt import result_words

AT_ONCE = 2  # steps
_LEARNT = (Kind.PARAMETER, Kind.SHARD)


def series_words(series: Series) -> str:
    words = result_words(series.name)
    return f"this rank's part of {words}" if series.kind is Kind.SHARD else words


def growth_message(growth: Growth, unit: str, circumstances: str = "") -> str:
    """As in "has grown 1.2× a step since step 104, from 0.5 to 3e18"."""
    each, (first, *_, last) = f"{'an' if unit[0] in 'aeiou' else 'a'} {unit}", growth.values
    if growth.is_exponential:
        pace = f"{_factor(2 ** min(growth.doublings / growth.span, 1000))}× {each}"
    else:
        pace = f"by {significant((last - first) / growth.span)} {each}"
    pace += "" if growth.is_steady else " on average"
    course = f"from {significant(first)} to {significant(last)}"
    return f"has grown {pace} since {_onset(growth, unit)}{circumstances}: {course}"


def divergence_message(history: History, growths: Sequence[Growth], rise: Rise | None) -> str:
    first, *others = growths
    circumstances = _circumstances(history, first, rise) if is_learnt(growths) else ""
    text = f"{series_words(first.series)} {growth_message(first, 'step', circumstances)}"
    # A gradient shows a growth long before its parameter does.
    carried = [] if first.series.kind.is_carried else [it for it in others if it.series.kind.is_carried]
    if carried:
        text += f". So has {series_words(carried[0].series)} since {_onset(carried[0], 'step')}"
    if count := len(others) - len(carried[:1]):
        text += f". {counted(count, 'other tensor')} {'has' if count == 1 else 'have'} grown too"
    return text


def _onset(growth: Growth, unit: str) -> str:
    """An older history has gaps."""
    return f"{'about ' if growth.steps[1] > growth.since + 1 else ''}{unit} {growth.since:,}"


def is_learnt(growths: Sequence[Growth]) -> bool:
    """No learning rate drives a buffer."""
    return growths[0].series.kind is not Kind.BUFFER or any(it.series.kind in _LEARNT for it in growths)


def leap_message(leap: Growth, rise: Rise | None) -> str:
    when = f"between steps {leap.since:,} and {leap.steps[-1]:,}"
    text = f"{series_words(leap.series)} leapt from {' to '.join(map(significant, leap.values))} {when}"
    return text if rise is None else f"{text}, after {_rise_words(rise)}"


def _circumstances(history: History, growth: Growth, rise: Rise | None) -> str:
    if rise is not None and rise.is_sudden and rise.start - AT_ONCE <= growth.since <= rise.end:
        return f", when {_rise_words(rise, dated=False)}"
    if rise is not None:
        return f", after {_rise_words(rise)}"
    rates = (history.known(series) for series in history.of_kind(Kind.RATE))
    since = {float(value) for steps, values in rates for value in values[steps >= growth.since]}
    return f", at a learning rate of {significant(since.pop())}" if len(since) == 1 else ""


def _rise_words(rise: Rise, *, dated: bool = True) -> str:
    text = f"{series_words(rise.series)} rose from {significant(rise.before)} to {significant(rise.after)}"
    when = (
        f"in step {rise.end:,}"
        if rise.end == rise.start + 1
        else f"between steps {rise.start:,} and {rise.end:,}"
    )
    return f"{text} {when}" if dated else text


def _factor(value: float) -> str:
    """With two digits of what it exceeds 1 by, as in 1.0031."""
    return significant(value) if value >= 2 else f"{1 + float(f'{value - 1:.2g}'):.12g}"
