"""Tells from a run's history whether a fault ends a growth that began steps earlier."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nanpass.causes.decisions import CauseKind
from nanpass.causes.growth_words import divergence_message, leap_message
from nanpass.causes.hints import Trend, hint_for
from nanpass.errors import NanpassError
from nanpass.history.onsets import LARGE, Growth, growth_of, leading, rise_before
from nanpass.history.series import History, Kind, Series, is_same_size, magnitude
from nanpass.interpreter.jumps import skips_any
from nanpass.interpreter.parameters import Parameters
from nanpass.interpreter.run import Run
from nanpass.ir import metadata
from nanpass.origins.findings import Cause, Finding
from nanpass.origins.overflows import overflowed
from nanpass.origins.tracer import Tracer
from nanpass.report.carried import carried_in
from nanpass.report.numbers import roughly
from nanpass.report.wording import finding as describe
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import Array, can_be_bad

# Some tensor must have grown so many times, unless the learning rate has just been raised many times over.
_LEAST_FACTOR = 30
# Where the claim cannot be tried, it must have grown this much, and exponentially.
_LEAST_UNTRIED_FACTOR = 1e3
_OUTLIER = 10
_MOST_LEADERS = 6


def with_divergence(findings: Sequence[Finding], run: Run) -> Sequence[Finding]:
    """The findings, with a new cause for each that the growth accounts for."""
    if run.history is None or not any(map(_is_computed, findings)):
        return findings
    arguments = _Arguments(run, run.history)
    history = arguments.history()
    measured = (it for it in history.series if not it.kind.is_setting)
    growths = [growth for it in measured if (growth := growth_of(history, it)) is not None]
    growths = [it for it in growths if it.series.kind is not Kind.INPUT or it.leap is None]
    is_large = any(it.doublings >= math.log2(_LEAST_FACTOR) and it.values[-1] >= LARGE for it in growths)
    if not is_large and not any(_follows_raised_rate(history, growth) for growth in growths):
        return findings
    if any(map(_is_outlier, history.of_kind(Kind.INPUT))):
        return findings
    growths = leading(growths)
    if (cause := _cause(history, growths)) is None:
        return findings
    is_accounted_for = _test_of(findings, run, arguments, growths)

    def is_replaced(finding: Finding) -> bool:
        says_more = finding.cause is not None and finding.cause.kind != CauseKind.EXACT
        gives_way = not says_more or (is_large and cause.kind == CauseKind.DIVERGENCE)
        is_open = _is_computed(finding) and gives_way and not arguments.blames_outlier(finding, growths)
        return is_open and is_accounted_for(finding)

    return [replace(it, cause=cause, no_cause=None, hint=None) if is_replaced(it) else it for it in findings]


def _is_computed(finding: Finding) -> bool:
    """A value that a recording has kept, such as one that was read out, is bad in any replay."""
    if finding.severity == "note" or finding.evidence is None or finding.op == "argument":
        return False
    return metadata.MESSAGE not in finding.evidence.origin.site.op.attributes


def _follows_raised_rate(history: History, growth: Growth) -> bool:
    rise = rise_before(history, growth) if growth.series.kind.is_carried else None
    is_raised = rise is not None and rise.is_sudden and rise.after > _OUTLIER * rise.before
    return rise is not None and is_raised and rise.series.kind is Kind.RATE and rise.end >= growth.since - 1


def _is_outlier(series: Series) -> bool:
    """Whether this step's input is far larger than any before it, and has not been growing either."""
    *before, now = series.values
    known = [value for value in before if math.isfinite(value)]
    if not known or (len(known) > 1 and known[-1] > _OUTLIER * max(known[:-1])):
        return False
    return bool(math.inf > now > max(_OUTLIER * max(known), LARGE))


def _cause(history: History, growths: Sequence[Growth]) -> Cause | None:
    carried = [growth for growth in growths if growth.series.kind.is_carried]
    greatest = max(carried or growths, key=lambda growth: growth.doublings)
    if greatest.leap is None:
        growths = [growth for growth in growths if growth.leap is None]
        rise = rise_before(history, growths[0])
        kind, message = CauseKind.DIVERGENCE, divergence_message(history, growths, rise)
    elif carried:
        leap = slice(greatest.leap, greatest.leap + 2)
        growths = [Growth(greatest.series, greatest.steps[leap], greatest.values[leap]), *growths]
        rise = rise_before(history, growths[0])
        kind, message = CauseKind.EXACT, leap_message(growths[0], rise)
    else:
        return None
    return Cause(
        op="argument",
        kind=kind.value,
        message=message,
        hint=hint_for(Trend(growths, rise, is_leap=kind is CauseKind.EXACT)),
        identity=object(),
        value=roughly(growths[0].values[-1]),
        since=growths[0].since,
        leaders=tuple(dict.fromkeys(growth.series.name for growth in growths))[:_MOST_LEADERS],
    )


class _Arguments:
    """The failing step's arguments that have a history. They go by name."""

    def __init__(self, run: Run, history: History) -> None:
        self._history, self._arrays = history, run.arrays
        parameters = Parameters(run.program.entry).all
        self._all = {it.argument: it for it in parameters if can_be_bad(it.dtype)}
        given = (Kind.PARAMETER, Kind.BUFFER, Kind.STATE, Kind.INPUT)
        names = {series.name for series in history.series if series.kind in given}
        self.positions = {it.name: it.position for it in self._all.values() if it.name in names}
        # A buffer that the step has replaced has lost its name.
        lost = [it for it in history.of_kind(Kind.BUFFER) if it.name not in self.positions]
        found = carried_in(run, [(series, series.values[-2]) for series in lost])
        self.positions |= {series.name: argument.position for series, argument in found.items()}

    def history(self) -> History:
        """At the failing step it has only what that was given, since all else may come of the fault."""

        def as_given(series: Series) -> Series:
            if series.kind.is_setting:
                return series
            at = self.positions.get(series.name)
            now = np.nan if at is None else magnitude(self._arrays[at])
            was_left = series.kind.is_carried and is_same_size(now, series.values[-2])  # by the last step
            values = np.append(series.values[:-1], np.nan if was_left else now)
            return replace(series, values=values, lag=int(was_left))

        return replace(self._history, series=tuple(map(as_given, self._history.series)))

    def blames_outlier(self, finding: Finding, growths: Sequence[Growth]) -> bool:
        """Whether its cause is an argument without a history that is larger than all that has grown."""
        site = next(iter(finding.cause.sites), None) if finding.cause else None
        blamed = None if site is None or site.argument is None else self._all.get(site.argument)
        if blamed is None or blamed.position in self.positions.values():
            return False
        return magnitude(self._arrays[blamed.position]) > _OUTLIER * max(it.values[-1] for it in growths)

    def before(self, growths: Sequence[Growth]) -> Mapping[int, Array]:
        """Each that has grown, scaled down to its size at the onset."""
        factors = {self.positions.get(it.series.name): it.values[0] / it.values[-1] for it in growths}
        return {at: _scaled(self._arrays[at], factor) for at, factor in factors.items() if at is not None}


def _scaled(array: Array, factor: float) -> Array:
    root = np.float32(math.sqrt(factor)) if array.itemsize <= 4 else math.sqrt(factor)
    return np.asarray(round_to(np.asarray(array * root * root), array.dtype))


def _test_of(
    findings: Sequence[Finding], run: Run, arguments: _Arguments, growths: Sequence[Growth]
) -> Callable[[Finding], bool]:
    """Tells whether a finding comes of the growth: whether it goes once that is taken back."""
    carried = [it for it in growths if it.series.kind.is_carried or it.series.kind is Kind.INPUT]
    greatest = max(carried, key=lambda growth: growth.doublings, default=None)
    if greatest is not None and greatest.series.name in arguments.positions and not skips_any(run.jumps):
        smaller = arguments.before(growths)
        with suppress(NanpassError, MemoryError):
            arrays = [smaller.get(at, array) for at, array in enumerate(run.arrays)]
            tracer = Tracer(run.again(arrays=arrays, jumps={}), describe)
            if tracer.trace() is not None and tracer.limit is None:
                left = {it.origin for it in tracer.findings() if _is_computed(it)}
                # A new fault may have hidden an old one.
                is_fair = left <= {finding.origin for finding in findings}
                return lambda finding: is_fair and finding.origin not in left
    is_plain = any(it.is_exponential and it.doublings >= math.log2(_LEAST_UNTRIED_FACTOR) for it in growths)
    return lambda finding: (
        is_plain and finding.evidence is not None and bool(overflowed(finding.evidence.origin))
    )
