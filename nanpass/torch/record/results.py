"""What a call leaves behind: the tensors in which a NaN is an error."""

from collections.abc import Iterator, Sequence

from nanpass.torch.operators import leaves
from nanpass.torch.record.calls import Call
from nanpass.torch.record.memory import Buffer, View
from nanpass.torch.record.names import Names
from nanpass.torch.record.recorder import CallRecorder

_SCALERS_TEST = "_amp_foreach_non_finite_check_and_unscale"


def left_behind(recorder: CallRecorder, names: Names) -> Iterator[tuple[str, View]]:
    """What the run wrote to tensors that it was given, and the new tensors that can still be reached."""
    # A buffer that only a collective and no name knows is a copy on its way, such as DDP's bucket.
    collectives = (call for call in recorder.calls if call.operator and call.operator.is_collective)
    in_transit = {view.buffer for call in collectives for view in call.written}
    for buffer in recorder.buffers.all:
        named = names.views.get(buffer, ())
        if not buffer.writes or not (named or (buffer.given is not None and buffer not in in_transit)):
            continue
        if buffer.given is None and not buffer.was_empty:
            yield from ((name, View(buffer, layout)) for name, layout in named)
        else:
            yield from (_named(View(buffer, layout), names) for layout in buffer.writes)


def _named(view: View, names: Names) -> tuple[str, View]:
    around = names.around(view)
    if around is None:
        return f"a tensor of shape {list(view.layout.shape)}, written in place", view
    name, layout = around
    return (name, View(view.buffer, layout)) if layout.size == view.layout.size else (f"{name}[…]", view)


def tested_by_scaler(calls: Sequence[Call]) -> set[Buffer]:
    """The gradients that a `GradScaler` has tested, and what comes from those alone, such as a norm."""
    tested: set[Buffer] = set()
    derived: set[Buffer] = set()
    for call in calls:
        if call.operator is not None and call.operator.base == _SCALERS_TEST:
            tested.update(view.buffer for view in leaves(call.arguments["self"]) if view is not None)
        elif tested:
            reads = [view.buffer for view in call.reads()]
            if reads and all(buffer in tested or buffer in derived for buffer in reads):
                derived.update(view.buffer for _, view in call.fresh)
            else:
                derived.difference_update(view.buffer for view in call.written)
    return tested | derived
