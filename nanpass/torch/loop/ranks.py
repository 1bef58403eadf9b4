"""Has the ranks of a distributed step agree on what has become of it, so that they go on or stop together.

Only the process groups that the step uses are asked. So a step that one rank runs alone waits for no other.
"""

import time
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from nanpass.errors import warn_user
from nanpass.origins.findings import Finding
from nanpass.report.report import Report
from nanpass.report.wording import spelled
from nanpass.torch import internals

_VALUES = ("nan", "+inf", "-inf", "out-of-range")
_PATIENCE = 60  # seconds
_all_check: WeakKeyDictionary[Any, bool | None] = WeakKeyDictionary()


def _key(group: Any, member: object) -> str:
    return f"nanpass/{internals.live_groups()[group]}/{member}"


class State(IntEnum):
    CLEAN = 0
    """Nothing that has been recorded can still make the step fail."""
    OPEN = 1
    FAILED = 2


class Verdict(NamedTuple):
    state: State
    report: Report | None = None


def is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_backend() != "fake")


class Ranks:
    def __init__(self) -> None:
        self._groups: set[Any] = set()
        self._are_uneven = False
        self._used: set[Any] = set()
        self.is_alone = False
        """Whether the step is shared with ranks that cannot be asked."""

    def note_collective(self, arguments: Mapping[str, Any]) -> None:
        """A message from one rank to another binds no third."""
        if not arguments.keys() & {"dst", "src"}:
            names = arguments.keys() & {"process_group", "group_name"}
            for group in {internals.process_group(arguments[name]) for name in names} - self._used:
                self._used.add(group)
                self._add(group)

    def note_training(self, models: Iterable[Any]) -> None:
        """Under `no_sync` there is no collective yet, but one is to come."""
        for module in (module for model in models for module in model.modules()):
            if isinstance(module, torch.nn.parallel.DistributedDataParallel):
                self._add(module.process_group)
                self._are_uneven |= internals.has_uneven_inputs(module)

    def note_shards(self, parameters: Iterable[Any]) -> None:
        meshes = {id(it.device_mesh): it.device_mesh for it in parameters if hasattr(it, "device_mesh")}
        for mesh in meshes.values():
            for group in mesh.get_all_groups() if mesh.get_coordinate() is not None else ():
                self._add(group)

    def _add(self, group: Any) -> None:
        self._groups.add(group)
        if group not in _all_check and group in internals.live_groups():
            _all_check[group] = None
            internals.default_store().set(_key(group, dist.get_rank()), "")

    def _is_checked_by_all(self, group: Any) -> bool:
        """A collective that the others do not make would be paired with one of the user's.

        A rank says that it checks before its first collective. Where none has run yet, it is waited for.
        """
        if _all_check[group] is None:
            store = internals.default_store()
            deadline = time.monotonic() + (1 if group in self._used else _PATIENCE)
            keys = [_key(group, rank) for rank in dist.get_process_group_ranks(group)]
            while not (are_there := store.check(keys)) and time.monotonic() < deadline:
                time.sleep(0.01)
            _all_check[group] = store.compare_set(_key(group, "all"), "", str(are_there)) == b"True"
            if not _all_check[group]:
                warn_user("nanpass does not run on every rank, so the others will not stop with this one")
        return bool(_all_check[group])

    @internals.unobserved
    def agree(self, own: Verdict) -> Verdict:
        """The worst of all. A rank that has found nothing gets a report that names one which has."""
        if not self._groups or not is_distributed():
            return own
        names, size = internals.live_groups(), dist.get_world_size()
        groups = sorted(
            (group for group in self._groups if group in names and group.size() > 1), key=names.__getitem__
        )
        self.is_alone = self._are_uneven or not all(map(self._is_checked_by_all, groups))
        if self.is_alone:
            return own
        value = own.report.findings[0].value if own.report and own.report.findings else "nan"
        code = (own.state * size + dist.get_rank()) * len(_VALUES)
        code += _VALUES.index(value) if value in _VALUES else 0
        # Twice round, for the ranks of a mesh that share no group.
        for group in [group for group in groups if group.size() == size][:1] or groups * min(len(groups), 2):
            message = torch.tensor([code], device=internals.device_for(group))
            dist.all_reduce(message, dist.ReduceOp.MAX, group)
            code = int(message)
        (state, rank), value = divmod(code // len(_VALUES), size), _VALUES[code % len(_VALUES)]
        if state == own.state or state != State.FAILED:
            return Verdict(State(state), own.report)
        what = "a value out of range" if value == _VALUES[-1] else spelled(value)
        message = f"rank {rank} has found {what} in this step"
        hint = "this rank has found nothing itself; look at the other ranks' reports"
        finding = Finding(op="rank", severity="error", value=value, message=message, hint=hint, device=rank)
        return Verdict(State.FAILED, Report((finding,), None))
