"""Undoes what nanpass sets up around a step, at whatever line Ctrl-C comes, and in a forked child.

A `with` block will not do. An interrupt in its `__exit__` leaves the change in force, and a generator's
`finally` may run much later, in the middle of another step. So the undoing of each change is noted before the
change is made, does no harm if it runs twice, and is struck out only after it has run.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from traceback import walk_stack
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.deferred: list[Callable[[], object]] = []
        self.lasting: list[Lasting] = []


_thread = _PerThread()


def always(action: Callable[[], _R], cleanup: Callable[[], object]) -> _R:
    """`try` and `finally`, but `cleanup` starts again if it is interrupted."""
    try:
        try:
            return action()
        finally:
            cleanup()
    except BaseException:
        cleanup()
        raise


def defer(undo: Callable[..., object], *args: Any) -> None:
    """Has `undo(*args)` called at the end of the innermost function that `cleans_up`."""
    _thread.deferred.append(functools.partial(undo, *args))


def cleans_up(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @functools.wraps(function)
    def cleaning_up(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        return always(lambda: function(*args, **kwargs), functools.partial(_undo, len(_thread.deferred)))

    return cleaning_up


def finish_cleanup() -> None:
    """Does what repeated interrupts have kept an earlier step from doing."""
    if _thread.deferred and all(
        frame.f_code is not always.__code__ for frame, _ in walk_stack(sys._getframe())
    ):
        _undo(0)


class Lasting:
    """Changes that outlast the function that makes them, as those of a `with` block must."""

    def __init__(self) -> None:
        self._deferred: list[Callable[[], object]] = []

    @cleans_up
    def begin(self, change: Callable[[], object]) -> None:
        before = len(_thread.deferred)
        change()
        _thread.lasting.append(self)
        self._deferred, _thread.deferred[before:] = _thread.deferred[before:], []

    def end(self) -> None:
        _undo(0, self._deferred)
        _thread.lasting = [other for other in _thread.lasting if other is not self]


def _undo(down_to: int, deferred: list[Callable[[], object]] | None = None) -> None:
    deferred = _thread.deferred if deferred is None else deferred
    while len(deferred) > down_to:
        deferred[-1]()
        deferred.pop()


class Override:
    """A setting of the whole process, which is nanpass's while any thread is in a step."""

    def __init__(
        self, get: Callable[[], Any], set_: Callable[[Any], object], ours: Callable[[Any], Any]
    ) -> None:
        """`ours` makes nanpass's value of the usual one."""
        self._get, self._set, self._ours = get, set_, ours
        self._lock, self._holders = threading.RLock(), set[object]()
        self._values: tuple[Any, Any] | None = None
        _overrides.append(self)

    def hold(self) -> None:
        """Until the end of the innermost function that `cleans_up`."""
        holder = object()
        defer(self._locked, self._release, holder)
        self._locked(self._acquire, holder)

    def while_usual(self, action: Callable[[], object]) -> None:
        """Calls `action` with the usual value in force."""

        def lifted(_: object) -> None:
            if (values := self._values) is not None and self._get() == values[1]:
                always(lambda: (self._set(values[0]), action()), lambda: self._set(values[1]))

        self._locked(lifted, None)

    def _acquire(self, holder: object) -> None:
        self._holders.add(holder)
        if self._values is None:
            self._values = (usual := self._get()), self._ours(usual)
        if self._get() == self._values[0]:
            self._set(self._values[1])

    def _release(self, holder: object) -> None:
        self._holders.discard(holder)
        if not self._holders and self._values is not None:
            if self._get() == self._values[1]:  # else the step has set it, and that stands
                self._set(self._values[0])
            self._values = None

    def _locked(self, change: Callable[[object], None], holder: object) -> None:
        def locked() -> None:
            self._lock.acquire()
            change(holder)

        always(locked, self._unlock)

    def _unlock(self) -> None:
        while self._lock._is_owned():  # type: ignore[attr-defined]
            self._lock.release()

    def forget_holders(self) -> None:
        self._lock, self._holders = threading.RLock(), set()
        self._release(None)


_overrides: list[Override] = []


def wrapping(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Override:
    """Of a class's method or a module's function. `wrap` makes nanpass's of the usual one."""

    def set_(function: Any) -> None:
        if function is None:  # that uncovers the base class's
            delattr(owner, name)
        else:
            setattr(owner, name, function)

    # The same wrapper each time, since compiled code may depend on which function it is.
    ours = functools.lru_cache(1)(wrap)
    return Override(lambda: vars(owner).get(name), set_, lambda own: ours(own or getattr(owner, name)))


def _leave_steps() -> None:
    """A child, such as a loader's worker, is no part of the step in which it was forked."""
    for override in _overrides:
        override.forget_holders()
    _undo(0)
    for lasting in reversed(_thread.lasting):
        lasting.end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_steps)
