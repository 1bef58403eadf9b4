"""Runs one body on several devices, which meet at collectives.

A collective may stand deep in loops and calls, so each device has a thread to hold its place. The threads
take turns on the one machine: a device runs until it must wait, and then the next one does. Nothing runs
in parallel, and the order is always the same.

    device 0    exp, post to the sum, wait                                 add up, divide, end
    device 1                                exp, post to the sum, wait                            divide, end
"""

import contextvars
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NoReturn, TypeVar

from nanpass.errors import UnsupportedError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.values import Tensor

_Result = TypeVar("_Result")
# Given what each member of a group posted: what each one gets.
Combine = Callable[[Sequence[Sequence[Tensor]]], Sequence[Sequence[Tensor]]]

MOST_DEVICES = 1024
_TEAM = "team of devices"  # its key in `Machine.state`


def refuse_other_devices() -> NoReturn:
    raise UnsupportedError(
        "this op needs several devices, and the interpreter has those only in an sdy.manual_computation"
    )


def on_each_device(machine: Machine, devices: Sequence[int], work: Callable[[], _Result]) -> list[_Result]:
    """What `work` gives on each device, which it finds in `machine.device`."""
    team = machine.state[_TEAM] = _Team(machine, devices, work)
    try:
        return team.run()
    finally:
        del machine.state[_TEAM]


def all_devices(machine: Machine) -> Sequence[int]:
    return sorted(machine.state[_TEAM].members) if _TEAM in machine.state else [0]


def exchange(
    machine: Machine, group: Sequence[int], values: Sequence[Tensor], combine: Combine
) -> Sequence[Tensor]:
    """Waits until each device of `group` has come to the running op. `combine` runs once, for them all."""
    if len(group) == 1:
        return combine([values])[0]
    if not set(group) <= set(all_devices(machine)):
        refuse_other_devices()
    team: _Team[object] = machine.state[_TEAM]
    return team.exchange(tuple(group), values, combine)


class _Cancelled(BaseException):
    """Unwinds a waiting device, once another has failed."""


@dataclass
class _Meeting:
    posted: dict[int, Sequence[Tensor]] = field(default_factory=dict)
    results: dict[int, Sequence[Tensor]] | None = None


@dataclass
class _Member:
    thread: threading.Thread
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    visits: Counter[Hashable] = field(default_factory=Counter)


class _Team(Generic[_Result]):
    def __init__(self, machine: Machine, devices: Sequence[int], work: Callable[[], _Result]) -> None:
        self._machine, self._work = machine, work
        self._start = machine.position()
        self.members = {device: _Member(self._thread(device)) for device in devices}
        self._results: dict[int, _Result] = {}
        self._meetings: dict[Hashable, _Meeting] = {}
        self._paused = threading.Semaphore(0)
        self._has_moved = self._is_cancelled = False
        self._error: BaseException | None = None

    def _thread(self, device: int) -> threading.Thread:
        context = contextvars.copy_context()  # it holds NumPy's error state
        return threading.Thread(target=context.run, args=(self._live, device), daemon=True)

    def run(self) -> list[_Result]:
        try:
            while len(self._results) < len(self.members):
                self._has_moved = False
                for device, member in self.members.items():
                    if device not in self._results:
                        self._give_turn(member)
                if not self._has_moved:
                    raise UnsupportedError("the devices wait for each other in different collectives")
        finally:
            self._cancel()
            self._machine.go_to(self._start)
        return [self._results[device] for device in self.members]

    def _give_turn(self, member: _Member) -> None:
        try:
            if member.thread.ident is None:
                member.thread.start()
            else:
                member.turn.release()
            self._paused.acquire()
        except BaseException:  # Ctrl-C, while the device is still running
            self._machine.interrupt()
            self._is_cancelled = True
            member.turn.release()
            if member.thread.is_alive():
                member.thread.join()
            raise
        if self._error is not None:
            raise self._error

    def _cancel(self) -> None:
        self._is_cancelled = True
        for member in self.members.values():
            if member.thread.is_alive():
                member.turn.release()
                member.thread.join()

    def _live(self, device: int) -> None:
        try:
            self._machine.go_to(self._start._replace(device=device, frame=dict(self._start.frame)))
            self._results[device] = self._work()
            self._has_moved = True
        except BaseException as error:
            self._error = self._error or error
        finally:
            self._paused.release()

    def _pause(self, device: int) -> None:
        position = self._machine.position()
        self._paused.release()
        self.members[device].turn.acquire()
        self._machine.go_to(position)
        if self._is_cancelled:
            raise _Cancelled

    def exchange(
        self, group: tuple[int, ...], values: Sequence[Tensor], combine: Combine
    ) -> Sequence[Tensor]:
        device, where = self._machine.device, (self._machine.step.op, group)
        assert device is not None
        visits = self.members[device].visits
        visits[where] += 1
        meeting = self._meetings.setdefault(key := (where, visits[where]), _Meeting())
        meeting.posted[device], self._has_moved = values, True
        self._pause(device)
        while len(meeting.posted) < len(group):
            self._pause(device)
        if meeting.results is None:
            del self._meetings[key]
            meeting.results = dict(zip(group, combine([meeting.posted[member] for member in group])))
        return meeting.results[device]
