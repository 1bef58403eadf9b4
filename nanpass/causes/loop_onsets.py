"""Says since which iteration, and how fast, a cause has grown in its loop."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nanpass.causes.decisions import CauseKind
from nanpass.causes.growth_words import growth_message
from nanpass.causes.hints import Rounds, hint_for
from nanpass.causes.loop_growth import LEAST_FACTOR, UNIT, VALUE, exponential_growth, instance, observed
from nanpass.history.log import Label, Log
from nanpass.history.onsets import growth_of
from nanpass.history.series import History, Kind, magnitude
from nanpass.interpreter.jumps import Jump
from nanpass.interpreter.run import Run
from nanpass.origins.findings import Cause, Finding
from nanpass.scalars.elements import can_be_bad

_STATE = "the loop's state"


def with_onset(finding: Finding, run: Run) -> Finding:
    """If its cause grows in a loop. A walk has seen only the last iterations of a loop op."""
    cause = finding.cause
    if cause is None or cause.rounds is None:
        return finding
    of_pass = " of the backward pass" if cause.backward else ""
    for history in (*_whole_histories(cause, run), cause.rounds):
        if (growth := exponential_growth(history)) is not None:
            found = replace(
                cause,
                kind=CauseKind.DIVERGENCE.value,
                message=f"{growth.series.name} {growth_message(growth, UNIT, of_pass)}",
                hint=hint_for(Rounds(is_exponential=True, is_backward=cause.backward)),
                since=growth.since,
                rounds=replace(history, series=(replace(growth.series, lag=0),)),
            )
            return replace(finding, cause=found)
        if any(growth_of(history, it, LEAST_FACTOR) for it in history.series if it.name == VALUE):
            return replace(
                finding, cause=replace(cause, hint=hint_for(Rounds(is_exponential=False)), rounds=None)
            )
    return replace(finding, cause=replace(cause, rounds=None))


def _whole_histories(cause: Cause, run: Run) -> list[History]:
    if not cause.iterations:
        return []
    visits = (jumps for visit, jumps in run.jumps.items() if visit.around == cause.iterations[:-1])
    skipping = [jumps for jumps in visits if any(jump.skips for jump in jumps)]
    if skipping:
        return [_of_states(jumps, cause.iterations[-1]) for jumps in skipping]
    own, around = instance(cause.sites[0]), cause.iterations[:-1]
    history = observed(
        run,
        lambda key, iterations: iterations[-1] if key == own and iterations[:-1] == around else None,
        lambda key, iterations: key == own and iterations == cause.iterations,
    )
    return [history]


def _of_states(jumps: Sequence[Jump], last: int) -> History:
    """A replay that skips has only the compiled run's states to go by."""
    log = Log[int]()
    for jump in jumps:
        floats = {at: array for at, array in jump.state.items() if can_be_bad(array.dtype)}
        if 0 < jump.end <= last + 1:
            log.add(jump.end - 1, [*floats], np.array([*map(magnitude, floats.values())]))
    history = log.history(lambda at: Label(str(at), Kind.STATE))
    return History(history.steps, tuple(replace(it, name=_STATE) for it in history.series), UNIT)
