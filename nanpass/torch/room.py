"""Holds a report to the memory that is free."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from nanpass.torch.free_memory import RESERVE, free_bytes
from nanpass.torch.record.calls import Call
from nanpass.torch.record.memory import Buffer

_BYTES_OF_AN_OP = 8_000
# Beside a value, the tracer holds masks and widened copies.
_TRACED = 3


def need(count: float) -> None:
    if count > (free := free_bytes()):
        raise MemoryError(
            f"it needs about {count / 1e6:,.0f} MB more, and {max(free, 0) / 1e6:,.0f} MB are free"
        )


def bytes_to_trace(calls: Sequence[Call]) -> int:
    """Copies of what the run was given and has drawn, and the most that it has had in use at once."""
    sizes: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for at, call in enumerate(calls):
        for view in (*call.reads(), *call.results):
            sizes[view.buffer] = max(sizes.get(view.buffer, 0), view.layout.span[1] - view.layout.span[0])
            last[view.buffer] = at
    changes = [0] * (len(calls) + 1)
    for at, call in enumerate(calls):
        for buffer in {view.buffer for _, view in call.fresh}:
            changes[at] += sizes[buffer]
            if buffer.storage() is None:
                changes[last[buffer] + 1] -= sizes[buffer]
    given = sum(size for buffer, size in sizes.items() if buffer.given is not None)
    kept = sum(kept.view.layout.span[1] - kept.view.layout.span[0] for call in calls for kept in call.kept)
    return 2 * (given + kept) + _TRACED * max(accumulate(changes)) + _BYTES_OF_AN_OP * len(calls)


class Guard:
    """An observer that ends a run before the memory does. No estimate knows all that the tracer keeps."""

    def __init__(self) -> None:
        self._since_look = self.largest = 0

    def __call__(self, op: object, calls: object, operands: object, results: Sequence[Any]) -> None:
        self.note(sum(result.size * result.dtype.itemsize for result in results))

    def note(self, count: int) -> None:
        self._since_look += count
        self.largest = max(self.largest, count)
        if self._since_look > RESERVE / 8:
            self._since_look = 0
            need(2 * _TRACED * self.largest)
