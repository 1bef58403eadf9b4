"""What a call leaves behind: the tensors that it made or wrote, and that more than autograd keeps alive."""

import gc
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from nanpass.torch import internals
from nanpass.torch.operators import leaves
from nanpass.torch.record.holders import Holders
from nanpass.torch.record.memory import Buffer, Buffers, Layout, View
from nanpass.torch.record.names import Names
from nanpass.torch.record.objects import parameters_of
from nanpass.torch.record.recorder import CallRecorder

_SCALERS_TEST = "_amp_foreach_non_finite_check_and_unscale"


def written_buffers(recorder: CallRecorder, names: Names, own_aliases: Counter[Buffer]) -> list[Buffer]:
    """Those that are still alive, and not just because of nanpass."""

    def is_left(buffer: Buffer) -> bool:
        if buffer in names.views:
            return True
        is_alive = buffer.given is None or internals.tensors_on(buffer.given) > own_aliases[buffer]
        return is_alive and buffer.storage() is not None and not buffer.in_transit

    return [buffer for buffer in recorder.buffers.all if buffer.writes and is_left(buffer)]


def known_results(written: Sequence[Buffer], names: Names) -> Iterator[tuple[str, View]]:
    """What the run wrote to tensors that it was given, and the new tensors that have a name."""
    for buffer in written:
        named = names.views.get(buffer, ())
        if buffer.given is None and not buffer.was_empty:
            yield from ((name, View(buffer, layout)) for name, layout in named)
        elif named or buffer.given is not None:
            yield from (_named(View(buffer, layout), names) for layout in buffer.writes)


class _Known:
    """The parts of each storage that are results already."""

    def __init__(self, views: Iterable[View]) -> None:
        self.parts: dict[Buffer, list[Layout]] = {}
        for view in views:
            self.parts.setdefault(view.buffer, []).append(view.layout)

    def __contains__(self, view: View) -> bool:
        return any(part.contains(view.layout) for part in self.parts.get(view.buffer, ()))


def other_results(
    buffers: Buffers, written: Sequence[Buffer], views: Iterable[View], *, has_graph: bool
) -> list[tuple[str, View]]:
    """The new tensors that are alive, and are no part of `views`."""
    known = _Known(views)
    wanted = {
        buffer: None
        for buffer in written
        if buffer.given is None and any(View(buffer, layout) not in known for layout in buffer.writes)
    }
    look = partial(Holders, buffers, wanted, has_graph=has_graph)
    # New objects are in the youngest generation, and a look at that is usually enough to clear them all.
    if not wanted or (buffers.is_young and not _others(look(generation=0), wanted, known)):
        return []
    gc.collect()
    holders = look()
    others = _others(holders, wanted, known)
    variables = holders.names() if others else {}
    return [
        (variables.get(key, f"a tensor of shape {list(view.layout.shape)} that outlives the call"), view)
        for key, view in others
    ]


def _others(holders: Holders, wanted: Collection[Buffer], known: _Known) -> list[tuple[int, View]]:
    """Each with the id of its tensor, or 0 if only C++ has it."""
    held = holders.of_the_program()
    views = [*held.items()]
    explained = {view.buffer for view in held.values()} | known.parts.keys()
    for buffer in wanted:
        if buffer not in explained and buffer.storage() is not None and not holders.may_be_saved(buffer):
            views += [(0, View(buffer, layout)) for layout in buffer.writes]
    return [(key, part) for key, view in views for part in _set_parts(view) if part not in known]


def _set_parts(view: View) -> list[View]:
    """The rest of a `torch.empty` is no value yet."""
    if not view.buffer.was_empty:
        return [view]
    parts = (layout for layout in view.buffer.writes if layout.overlaps(view.layout))
    return [view if layout.contains(view.layout) else View(view.buffer, layout) for layout in parts]


def _named(view: View, names: Names) -> tuple[str, View]:
    around = names.around(view)
    if around is None:
        return f"a tensor of shape {list(view.layout.shape)}, written in place", view
    name, layout = around
    return (name, View(view.buffer, layout)) if layout.size == view.layout.size else (f"{name}[…]", view)


def left_to_scaler(recorder: CallRecorder) -> set[Buffer]:
    """The gradients that a `GradScaler` has tested or is going to, and what comes from those alone."""
    scaled = (leaf.grad for leaf in parameters_met(recorder)) if recorder.has_scaled else ()
    views = (recorder.buffers.part(gradient) for gradient in scaled if gradient is not None)
    tested = {view.buffer for view in views if view is not None}
    derived: set[Buffer] = set()
    for call in recorder.calls:
        if call.operator is not None and call.operator.base == _SCALERS_TEST:
            tested.update(view.buffer for view in leaves(call.arguments["self"]) if view is not None)
        elif tested:
            reads = [view.buffer for view in call.reads()]
            if reads and all(buffer in tested or buffer in derived for buffer in reads):
                derived.update(view.buffer for _, view in call.fresh)
            else:
                derived.difference_update(view.buffer for view in call.written)
    return tested | derived


def parameters_met(recorder: CallRecorder) -> list[Any]:
    """The leaves that the run was given, and the parameters of the modules and optimizers that it called."""
    assert recorder.stacks is not None
    found = [leaf for leaf, _ in recorder.buffers.leaves]
    found += [parameter for module in recorder.stacks.outermost.values() for parameter in module.parameters()]
    for optimizer in recorder.optimizers.values():
        found += parameters_of(optimizer)
    return [*{id(each): each for each in found if each.is_leaf}.values()]
