"""Tells a script's data from what its model gives. Data may mark what is missing with a NaN."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nanpass.torch import internals
from nanpass.torch.record.calls import Call, CallKind
from nanpass.torch.record.memory import Buffer, Buffers, View
from nanpass.torch.record.scans import any_bad, is_finite


class Provenance(NamedTuple):
    modelled: frozenset[Buffer]
    """What has come of a module's call, a parameter or a backward pass."""
    gapped: frozenset[Buffer]
    """What else has come of NaNs or infs that no op computed."""


@internals.unobserved
def provenance(calls: Sequence[Call], buffers: Buffers) -> Provenance:
    modelled = {view.buffer for _, view in buffers.leaves}
    gapped: set[Buffer] = set()
    scanned: set[View] = set()
    for call in calls:
        reads, results = [*call.reads()], [view.buffer for view in call.results]
        is_inside = call.stack is not None and (call.stack.module is not None or call.stack.node is not None)
        if is_inside or any(view.buffer in modelled for view in reads):
            modelled.update(results)
            continue
        for view in reads:
            if view.buffer.given is not None and view.buffer.before is None and view not in scanned:
                scanned.add(view)
                gapped.update([view.buffer] * any_bad([view]))
        if _is_given_bad(call) or any(view.buffer in gapped for view in reads):
            gapped.update(results)
    return Provenance(frozenset(modelled), frozenset(gapped - modelled))


def _is_given_bad(call: Call) -> bool:
    if call.kind in (CallKind.LITERAL, CallKind.EMPTY):
        return not all(is_finite(kept.tensor) for kept in call.kept)
    return any(type(value) is float and not math.isfinite(value) for value in call.arguments.values())
