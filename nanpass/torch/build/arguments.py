"""Chooses the arguments: the tensors that a run used and did not make."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from nanpass.errors import UnsupportedError
from nanpass.scalars.elements import Array
from nanpass.torch.arrays import copy_of
from nanpass.torch.record.memory import Buffer, Layout, View
from nanpass.torch.record.names import Names

# A tensor with more elements, such as a data set, is not copied whole for the sake of a small part.
_LARGE, _SMALL_PART = 1 << 20, 1 / 16


class Argument(NamedTuple):
    name: str | None
    view: View

    def array(self) -> Array:
        """A copy of its elements as they were before the run."""
        buffer = self.view.buffer
        storage = buffer.given if buffer.before is None else buffer.before
        if storage.nbytes() < self.view.layout.span[1]:
            raise UnsupportedError(f"the memory of {self.name or 'a tensor that it read'} has been freed")
        return copy_of(self.view.layout.on(storage))


def choose_arguments(
    used: Iterable[View], names: Names, uncut: Collection[Buffer] = ()
) -> Iterator[Argument]:
    """The user's own tensors where it can. Those that overlap are one argument if any of them is written."""
    layouts: defaultdict[Buffer, dict[Layout, None]] = defaultdict(dict)
    for view in used:
        if view.buffer.given is not None:
            layouts[view.buffer][view.layout] = None
    for buffer, parts in layouts.items():
        chosen: dict[Layout, str | None] = {}
        for layout in parts:
            name, whole = names.around_at_first(View(buffer, layout)) or (None, layout)
            if whole.size > _LARGE and layout.size < _SMALL_PART * whole.size and buffer not in uncut:
                name, whole = f"{name}[…]", layout
            if name is not None or not any(other.contains(layout) for other in chosen):
                chosen.setdefault(whole, name)
        if buffer.before is not None:
            chosen = _apart(chosen)
        yield from (Argument(name, View(buffer, layout)) for layout, name in chosen.items())


def _apart(chosen: dict[Layout, str | None]) -> dict[Layout, str | None]:
    merged: list[tuple[Layout, str | None]] = []
    for layout, name in sorted(chosen.items(), key=lambda item: (item[0].span[0], -item[0].size)):
        if not merged or not merged[-1][0].overlaps(layout):
            merged.append((layout, name))
        elif not merged[-1][0].contains(layout):
            last, last_name = merged.pop()
            whole = Layout.flat(last.dtype, last.span[0], max(last.span[1], layout.span[1]))
            merged.append((whole, " and ".join(filter(None, (last_name, name))) or None))
    return dict(merged)
