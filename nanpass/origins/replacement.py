"""An overflow that is tested, and then replaced by another inf, has not been dealt with.

    y = exp(100)                    +inf
    where(isinf(y), inf, y / 2)     the constant stands in for the overflow, and is no mask

`jnp.hypot` does this. A NaN that is replaced by an inf is left alone, since samplers reject a step that way.
"""

from collections.abc import Iterator

import numpy as np

from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.marks import Event, Marks, State, add, union
from nanpass.origins.sites import Site
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

_INFS = (Fault.POSITIVE_INF, Fault.NEGATIVE_INF)


def overflows_seen(condition: Marks, dropped: Marks) -> Marks:
    """The marks of the computed infs that a condition has tested, or has compared and drops."""
    origins = {mark.origin for mark in dropped if mark.state is State.INF}
    return {
        mark: mask
        for mark, mask in condition.items()
        if mark.origin.fault in _INFS
        and mark.origin.site.argument is None
        and mark.origin.role is not Role.CONSTANT
        and (mark.state is State.TESTED or (mark.state is State.TAINTED and mark.origin in origins))
    }


def replace_overflows(marks: Marks, chosen: Marks, seen: Marks, result: Array, site: Site) -> Array:
    """Where `seen` has `chosen` an intended inf, the overflow takes its place in `marks`. Gives where."""
    replaced = union(chosen.values()) & union(seen.values())
    if not replaced.any():
        return replaced
    for mark in chosen:
        add(marks, mark, marks.pop(mark) * ~replaced)
    for fault, where in _by_sign(result, replaced):
        for mark, saw in seen.items():
            picks = Event(EventKind.PICKS_INF, site, fault)
            add(marks, mark.then(picks, State.INF, Severity.ERROR), saw * where)
    return replaced


def _by_sign(result: Array, mask: Array) -> Iterator[tuple[Fault, Array]]:
    is_negative = widen(compact(result)).real < 0
    return zip(_INFS, (np.asarray(mask & ~is_negative), np.asarray(mask & is_negative)))
