"""`watch`: a whole run, in which a step ends at each optimizer step."""

import os
from collections.abc import Iterable
from types import TracebackType

from nanpass.errors import InputError
from nanpass.report.policy import OnError, Policy
from nanpass.torch.cleanup import Lasting, always, finish_cleanup
from nanpass.torch.loop.monitor import Loop
from nanpass.torch.loop.run_monitor import RunMonitor
from nanpass.torch.record.recorder import active_recorder
from nanpass.torch.refusals import refuse_transformation


def watch(
    allow: str | Iterable[str] = (),
    fail_on: str = "error",
    on_error: OnError = "raise",
    save: str | os.PathLike[str] | None = None,
) -> "Watch":
    """A context manager that checks all PyTorch code in its block, such as `trainer.train()`.

    A step ends at each optimizer step, and at the end of the block. The options are those of `checked`.
    """
    return Watch(Policy(allow, fail_on, on_error, save, may_skip=True))


class Watch:
    def __init__(self, policy: Policy, *, ends_process: bool = False) -> None:
        """With `ends_process`, no rank waits for the others at the end."""
        self._policy, self._ends_process = policy, ends_process
        self._changes, self._process = Lasting(), os.getpid()
        self._monitor: RunMonitor | None = None
        self.has_seen_model = False

    def __enter__(self) -> None:
        finish_cleanup()
        if self._monitor is not None:
            raise InputError("this watch is already running")
        if active_recorder() is None:  # else an outer one sees the whole
            refuse_transformation("watch")
            self._monitor = RunMonitor(Loop(self._policy))
            self._changes.begin(self._monitor.begin)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        monitor, self._monitor = self._monitor, None
        is_in_child = monitor is not None and os.getpid() != self._process
        always(self._changes.end, self._changes.end)
        if monitor is not None and not is_in_child:
            self.has_seen_model = monitor.has_seen_model
            always(lambda: monitor.finish(error, agrees=not self._ends_process), monitor.close)
