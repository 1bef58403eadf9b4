"""How much memory a report may take. Past that, Linux would kill the user's run without a word."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from nanpass.torch.record.calls import Call
from nanpass.torch.record.memory import Buffer

_RESERVE = 128 << 20
_BYTES_OF_AN_OP = 8_000
# Beside a value, the tracer holds masks and widened copies.
_TRACED = 3
_CGROUPS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def free_bytes() -> float:
    """This process's share of what the machine, its container and its limits have left."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    room = min([*(room / ranks for room in _shared_room()), *_own_room(), math.inf])
    return max(room - _RESERVE, room / 4)


def _field(path: str | Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)( kB)?", Path(path).read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(name)
    return int(found[1]) << 10 * bool(found[2])


def _shared_room() -> Iterator[int]:
    with suppress(OSError, ValueError):
        yield _field("/proc/meminfo", "MemAvailable")
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        for controller, limit, usage, prefix in _CGROUPS:
            group = Path(own.get(controller, "/").lstrip("/"))
            for folder in (Path("/sys/fs/cgroup", controller, each) for each in (group, *group.parents)):
                with suppress(OSError, ValueError):  # it has no limit
                    cache = (
                        _field(folder / "memory.stat", f"{prefix}{kind}_file")
                        for kind in ("active", "inactive")
                    )
                    used = int((folder / usage).read_text()) - sum(cache)
                    yield int((folder / limit).read_text()) - used


def _own_room() -> Iterator[int]:
    for limit, usage in (("Max data size", "VmData"), ("Max address space", "VmSize")):
        with suppress(OSError, ValueError):
            yield _field("/proc/self/limits", limit) - _field("/proc/self/status", usage)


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
        if self._since_look > _RESERVE / 8:
            self._since_look = 0
            need(2 * _TRACED * self.largest)
