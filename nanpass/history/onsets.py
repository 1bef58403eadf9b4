"""Finds since when a series has grown, which series led, and what else changed then.

A growth is followed back from its end, one halving at a time. It began where a halving took far longer than
the ones after it. So slow growth before a blow-up is no part of it, whatever the scale of either.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nanpass.history.series import History, Kind, Series
from nanpass.scalars.elements import Array

LARGE = 100
"""Few tensors of a healthy run grow to this."""
_HUGE = 1e6
_LEAST_FACTOR, _LEAST_DOUBLINGS_TO_LEAD = 4, 5
# A halving may take this many times as long as those after it, and always this many steps.
_MOST_SLOWING, _ALWAYS_QUICK = 6, 12
# But it is a healthy run's if it takes this share of the run so far, and this many times as long.
_EARLY_SHARE, _EARLY_SLOWING = 0.2, 2.5
# To pass over noise and oscillation, a value counts as the greatest of so many, or of this share of its age.
_WINDOW, _WINDOW_SHARE = 4, 0.25
_USUAL = 24
"""Values before an onset, which show the noise."""
# Series that begin within this share of the time are taken to begin together.
_TOGETHER = 0.1
# A growth is held against its pace in its next few doublings, unless it has just made so many.
_NEXT_DOUBLINGS, _UNDER_WAY = 4, 3
_LEAST_RISE_OF_RATE, _LEAST_RISE_OF_INPUT = 1.02, 3


@dataclass(frozen=True, eq=False)
class Growth:
    series: Series
    steps: Array
    values: Array
    """These two run from the onset to the end."""

    @property
    def since(self) -> int:
        return int(self.steps[0])

    @property
    def span(self) -> int:
        return int(self.steps[-1]) - self.since

    @property
    def doublings(self) -> float:
        return math.log2(self.values[-1]) - math.log2(self.values[0])

    @property
    def heights(self) -> Array:
        """The logarithm of its greatest value so far."""
        return np.asarray(np.log2(np.maximum.accumulate(self.values)))

    @property
    def late_doublings(self) -> float:
        """In the second half of its time."""
        return float(self.heights[-1] - np.interp(self.since + self.span / 2, self.steps, self.heights))

    @property
    def is_exponential(self) -> bool:
        """Or faster. A count or a running sum is not."""
        return self.late_doublings >= min(0.4 * self.doublings, 3)

    @property
    def is_steady(self) -> bool:
        return 0.4 <= self.late_doublings / self.doublings <= 0.6

    @property
    def leap(self) -> int | None:
        """The position in `steps` just before one rise that accounts for nearly all of it."""
        rises = np.diff(self.heights)
        is_leap = self.doublings - rises.max() < min(math.log2(_LEAST_FACTOR), rises.max())
        return int(rises.argmax()) if is_leap else None

    def after(self, step: int) -> "Growth":
        """From its last value up to that step."""
        start = np.searchsorted(self.steps, step, "right") - 1
        return Growth(self.series, self.steps[start:], self.values[start:])


def growth_of(history: History, series: Series, least_factor: float = _LEAST_FACTOR) -> Growth | None:
    """The one that has led to its last known value."""
    steps, values = history.known(series)
    steps, values = steps[values > 0], values[values > 0]
    if len(steps) < 2 or values[-_WINDOW:].max() < least_factor * values.min():
        return None
    end = len(values) - int(values[: -_WINDOW - 1 : -1].argmax())
    steps, values = steps[:end], values[:end]
    heights = np.log2(values)
    times, bound = _halvings(steps, heights)
    if len(times) < 2:
        return None
    # The onset is the corner between the growth's first slope and what came before.
    first = times[-3:]
    pace = max((first[0] - first[-1]) / (len(first) - 1), 1e-3)
    reach = 2 * pace + _WINDOW_SHARE * (steps[-1] - times[-1])
    low, high = np.searchsorted(steps, [max(times[-1] - reach, bound), times[-2]])
    peaks = sliding_window_view(np.pad(heights, (_WINDOW - 1, 0), "edge"), _WINDOW).max(1)
    near = slice(max(min(low, high - 1), 0), max(high, 1))
    onset = near.start + int((peaks[near] - steps[near] / (3 * pace)).argmin())
    while onset and heights[onset] < peaks[onset] and heights[onset - 1] < heights[onset]:
        onset -= 1  # an earlier peak has hidden the first steps
    if onset >= _WINDOW:  # what a noisy series has often done is no growth yet
        usual = heights[max(onset - _USUAL, 0) : onset + 1]
        noise = np.median(np.abs(np.diff(usual, 2)))
        ceiling = min(np.median(usual), peaks[onset] + noise) + 2 * noise
        onset = max([onset, *np.flatnonzero(peaks[:-1] <= ceiling)])
    return (
        Growth(series, steps[onset:], values[onset:]) if values[-1] >= least_factor * values[onset] else None
    )


def _halvings(steps: Array, heights: Array) -> tuple[list[float], float]:
    """The end, and when the series was last at half its value, at a quarter, and so on, while that is quick.

    Also when the halving began that was too slow.
    """
    starts = np.searchsorted(steps, steps - _WINDOW_SHARE * (steps[-1] - steps))
    peaks = np.array(
        [heights[max(min(start, at + 1 - _WINDOW), 0) : at + 1].max() for at, start in enumerate(starts)]
    )
    times, at = [float(steps[-1])], len(steps) - 1
    for level in np.arange(peaks[-1] - 1, peaks.min() - 1e-9, -1):
        while at and peaks[at] > level:
            at -= 1
        times.append(float(np.interp(level, peaks[at : at + 2], steps[at : at + 2])))
    large, huge = (int(peaks[-1] - math.log2(it)) for it in (LARGE, _HUGE))
    count = min(len(times), 1 + max(1, min(large, _WINDOW), huge))  # these halvings count at any pace
    while count < len(times):
        paces = ((times[start] - times[count - 1]) / (count - 1 - start) for start in (0, max(count - 4, 0)))
        allowed = max(_MOST_SLOWING * max(paces), _ALWAYS_QUICK)
        if count > large and _is_usual_at_start(times[: count + 1], steps[0]):
            break
        # A series that is large already may pause, if it was quick enough before that to make up for it.
        ends = range(count, min(max(count, large) + 1, len(times)))
        quick = (end for end in ends if times[count - 1] - times[end] <= allowed * (end - count + 1))
        if (end := next(quick, None)) is None:
            break
        count = end + 1
    return times[:count], times[count] if count < len(times) else -math.inf


def _is_usual_at_start(times: Sequence[float], start: int) -> bool:
    """Of the last of these halvings. What begins near 0, as a bias does, grows as a power of the time."""
    *after, earliest = times
    pace, duration = (after[0] - after[-1]) / (len(after) - 1), after[-1] - earliest
    return duration > max(_EARLY_SHARE * (after[-1] - start), _EARLY_SLOWING * pace)


def leading(growths: Sequence[Growth]) -> list[Growth]:
    """Those that are part of the greatest one, in the order in which they began.

    Of several that began together, a tensor that the steps carry comes first: it drives the others.
    """
    common = sorted(growth.since for growth in growths)[len(growths) // 3]
    growths = [
        *(it for it in growths if _is_under_way(it, common)),
        *(it.after(common) for it in growths if not _is_under_way(it, common)),
    ]
    main = max(growths, key=lambda growth: growth.doublings)
    least = min(main.doublings / 2, _LEAST_DOUBLINGS_TO_LEAD)

    def may_lead(growth: Growth) -> bool:
        """Beside an exponential growth, a slower one is ordinary learning, or a mere effect."""
        if growth.doublings >= least and growth.is_exponential:
            return True
        return not main.is_exponential and growth.since >= main.since - main.span / 4

    growths.sort(key=lambda growth: growth.since)
    drivers = [*filter(may_lead, growths)]
    related = [it for it in growths if it.since >= drivers[0].since]
    tensors = [it for it in drivers if math.prod(it.series.shape) > 1 or it.series.kind.is_carried] or drivers
    limit = tensors[0].since + max(2, _TOGETHER * tensors[0].span)
    together = (it for it in tensors if it.since <= limit)
    first = min(together, key=lambda it: (not it.series.kind.is_carried, math.prod(it.series.shape) == 1))
    return [first, *(it for it in related if it is not first)]


def _is_under_way(growth: Growth, step: int) -> bool:
    """Or has not begun by then. Of many onsets the earliest are often noise, or learning, before the rest."""
    if not growth.since < step < growth.steps[-1]:
        return True
    halfway, heights = (growth.since + step) / 2, growth.heights
    before, then = np.interp([halfway, step], growth.steps, heights)
    if heights[-1] - then < math.log2(_LEAST_FACTOR):
        return True
    ahead = min(heights[-1] - then, _NEXT_DOUBLINGS)
    pace = ahead / (np.interp(then + ahead, heights, growth.steps) - step)
    return bool(then - before >= min(pace * (step - halfway) / 2, _UNDER_WAY))


class Rise(NamedTuple):
    """A series has gone from `before` at the step `start` to `after` at the step `end`."""

    series: Series
    start: int
    end: int
    before: float
    after: float
    is_sudden: bool


def rise_before(history: History, growth: Growth) -> Rise | None:
    """Of a learning rate, or else of an input. A growth may lie hidden for as long as it has been seen."""
    first, last = growth.since - max(growth.span, _ALWAYS_QUICK), growth.since + 1
    for kind, find in ((Kind.RATE, _rise_of_rate), (Kind.INPUT, _rise_of_input)):
        found = (find(it, *history.known(it), first, last) for it in history.of_kind(kind))
        if rises := [rise for rise in found if rise is not None]:
            return max(rises, key=lambda rise: rise.after / rise.before if rise.before else math.inf)
    return None


def _rise_of_rate(series: Series, steps: Array, values: Array, first: int, last: int) -> Rise | None:
    """The last stretch in which it went up."""
    goes_up = np.diff(values) > 0
    candidates = np.flatnonzero(goes_up & (steps[1:] >= first) & (steps[:-1] < last))
    if not candidates.size:
        return None
    start, end = candidates[-1], candidates[-1] + 1
    while start and goes_up[start - 1]:
        start -= 1
    if values[end] < _LEAST_RISE_OF_RATE * values[start]:
        return None
    is_sudden = end == start + 1 and not goes_up[end : end + 1].any()
    return Rise(series, int(steps[start]), int(steps[end]), values[start], values[end], is_sudden)


def _rise_of_input(series: Series, steps: Array, values: Array, first: int, last: int) -> Rise | None:
    """The first value that is far above all before it."""
    usual = np.maximum.accumulate(values)[:-1]
    is_new = (values[1:] > _LEAST_RISE_OF_INPUT * usual) & (usual > 0) & (np.arange(len(usual)) >= _WINDOW)
    for at in np.flatnonzero(is_new & (steps[1:] >= first) & (steps[:-1] < last))[:1]:
        return Rise(series, int(steps[at]), int(steps[at + 1]), values[at], values[at + 1], True)
    return None
