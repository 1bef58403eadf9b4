"""What becomes of a carried value's marks when a loop jumps to a state of the compiled run."""

import numpy as np

from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.kinds import EventKind
from nanpass.origins.marks import (
    BAD,
    INFS,
    NANS,
    Event,
    Marks,
    State,
    add,
    in_state,
    marks_of,
    saturated_of,
    tracked,
)
from nanpass.origins.recorder import Recorder
from nanpass.origins.saturation import next_saturated
from nanpass.origins.sites import Site
from nanpass.scalars.conversion import as_numpy_type
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import all_finite


def restored(recorder: Recorder, value: Tensor, array: Array, *, is_origin: bool, spreads: bool) -> Tensor:
    """`array`, with the marks of `value` where an element is still of the same kind.

    Any other bad element comes from the loop itself. Unless `is_origin`, that is no finding: the element
    may have come from another, in an iteration that was skipped. With `spreads`, new NaNs are put down to
    the origin of the old, if those have only one.
    """
    if not can_be_bad(array.dtype):
        return tracked(array, marks_of(value))
    if not marks_of(value) and all_finite(array):
        return array
    now, before = as_numpy_type(array), as_numpy_type(peek(value))
    is_nan, is_bad, is_same = np.isnan(now), ~np.isfinite(now), now == before
    marks: Marks = {}
    for mark, mask in marks_of(value).items():
        still = is_nan if mark.state in NANS else is_bad & is_same if mark.state in INFS else ~is_bad
        add(marks, mark, mask * still)
        if mark.state is State.INF:
            add(marks, mark.as_nan(), mask * is_nan)
    saturated = next_saturated(array, marks, None, lambda: np.where(is_same, saturated_of(value), array))
    if spreads:
        _spread(
            marks_of(value),
            marks,
            np.asarray(is_nan & ~in_state(marks, *BAD)),
            recorder.machine.running_site(),
        )
    if (new := is_bad & ~in_state(marks, *BAD)).any():
        site = recorder.machine.running_site()
        marks |= recorder.bad_floats(site, None, (), array, np.asarray(new), is_untraced=not is_origin)
    return tracked(array, marks, saturated)


def _spread(before: Marks, marks: Marks, new: Array, loop: Site) -> None:
    nans = [mark for mark in before if mark.state is State.NAN and not mark.origin.is_untraced]
    if len({mark.origin.site for mark in nans}) == 1:
        mark, event = nans[0], Event(EventKind.SPREADS, loop)
        spread = mark if event in mark.chain else mark.then(event, mark.state, mark.severity)
        kept = marks.pop(mark, False)  # an equal key would keep its own chain
        add(marks, spread, np.maximum(kept, new))
