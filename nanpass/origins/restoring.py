"""What becomes of a carried value's marks when a loop jumps to a state of the compiled run."""

import numpy as np

from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.marks import (
    BAD,
    INFS,
    NANS,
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
from nanpass.scalars.conversion import as_numpy_type
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import all_finite


def restored(recorder: Recorder, value: Tensor, array: Array, *, is_origin: bool) -> Tensor:
    """`array`, with the marks of `value` where an element is still of the same kind.

    Any other bad element comes from the loop itself. Unless `is_origin`, that is no finding: the element
    may have spread from another, in an iteration that was skipped.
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
    if (new := is_bad & ~in_state(marks, *BAD)).any():
        site = recorder.machine.running_site()
        marks |= recorder.bad_floats(site, None, (), array, np.asarray(new), is_untraced=not is_origin)
    return tracked(array, marks, saturated)
