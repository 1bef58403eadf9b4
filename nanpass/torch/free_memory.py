"""How much memory nanpass may take. Past that, Linux would kill the user's run without a word."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from nanpass.limits import Limits

# The run has had these tensors, and `room` holds their replay to the memory that is free.
LIMITS = Limits(max_tensor_bytes=1 << 62)
RESERVE = 128 << 20
_CGROUPS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def free_bytes_on(device: Any) -> float:
    if device.type == "cpu":
        return free_bytes()
    if device.type != "cuda":
        return math.inf
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)


def free_bytes() -> float:
    """This process's share of what the machine, its container and its limits have left."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    room = min([*(room / ranks for room in _shared_room()), *_own_room(), math.inf])
    return max(room - RESERVE, room / 4)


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
