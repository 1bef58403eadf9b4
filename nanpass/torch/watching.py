"""`watch`: a whole run, in which a step ends at each optimizer step."""

import os
import weakref
from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Any

from nanpass.errors import InputError, NanCheckError
from nanpass.report.policy import OnError, Policy
from nanpass.report.report import Report
from nanpass.torch import internals
from nanpass.torch.cleanup import Lasting, always, finish_cleanup
from nanpass.torch.loop.cuts import Cuts
from nanpass.torch.loop.data import data_with_gaps
from nanpass.torch.loop.monitor import Loop, Monitor
from nanpass.torch.loop.ranks import Ranks, State, Verdict, is_distributed
from nanpass.torch.loop.updates import gradients_of
from nanpass.torch.operators import Operator
from nanpass.torch.record.intercepting import intercept
from nanpass.torch.record.memory import Buffer, View, storages_of
from nanpass.torch.record.objects import Named
from nanpass.torch.record.readouts import PRINTING
from nanpass.torch.record.recorder import active_recorder
from nanpass.torch.record.recording import Choice, Recording
from nanpass.torch.record.scans import is_finite
from nanpass.torch.record.stacks import Stack, Stacks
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
        self._changes = Lasting()
        self._monitor: _RunMonitor | None = None
        self.saw_ops = False

    def __enter__(self) -> None:
        finish_cleanup()
        if self._monitor is not None:
            raise InputError("this watch is already running")
        if active_recorder() is None:  # else an outer one sees the whole
            refuse_transformation("watch")
            self._monitor = _RunMonitor(Loop(self._policy))
            self._changes.begin(self._monitor.begin)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        monitor, self._monitor = self._monitor, None
        is_own = (
            monitor is not None and monitor.recorder in internals.active_modes()
        )  # a forked child's is not
        always(lambda: None, self._changes.end)
        if monitor is not None and is_own:
            self.saw_ops = monitor.saw_ops
            always(lambda: monitor.finish(error, agrees=not self._ends_process), monitor.close)


class _RunMonitor(Monitor):
    """A variable may be harmless, and no call says which are results. So they count only outside training."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop, None, ())
        self.recorder.stacks, self._cuts = Stacks(None), Cuts(self.recorder)
        self.saw_ops = False
        self._loss: Any = None
        self._has_updated = False
        self._has_collectives = self._has_stepped = False
        self._spent: list[Any] | None = None
        """The gradients of an update that has left the recording open."""
        self._suspects: set[Buffer] | None = None
        """What was alive when a cut was put off."""
        self._first_variable = 0
        self._on_gradients: tuple[weakref.WeakSet[Any], Report] | None = None
        """Bad gradients that have outlasted their recording, and the report on them."""

    def begin(self) -> None:
        PRINTING.hold()
        intercept(self.recorder)

    def other_results(self) -> Sequence[Named]:
        return () if self._loss is None else [("the loss", self._loss)]

    def chosen(self, choice: Choice) -> Recording:
        data = internals.unobserved(data_with_gaps)(self.recorder.calls, self.recorder.buffers)
        return super().chosen(choice._replace(excused=data))

    def before_op(self, operator: Operator | None, args: Sequence[Any], stack: Stack) -> bool:
        self.saw_ops, stacks = True, self.recorder.stacks
        begins_forward = not self.is_updating and self._cuts.begins_forward(stack)
        if begins_forward and self._has_updated:
            self._begin_step()
        elif not self.is_updating and self._cuts.is_due(stack, begins_forward):
            self._cut()
        if stacks is not self.recorder.stacks:
            stack = self.recording.stacks.capture(4)
        if stack.frames and stack.frames[0][0] is internals.MAKE_GRADIENTS and operator and args:
            self._loss = internals.unobserved(args[0].detach)()
        super().before_op(operator, args, stack)
        return stacks is not self.recorder.stacks

    def before_write(self, view: View, stack: Stack | None, copy: Any) -> None:
        """A write between the passes may load a checkpoint. That is taken back only if it is bad."""
        if self.policy.undoes:
            is_between = not self.is_updating and (
                stack is None or (stack.module is None and stack.node is None)
            )
            self.undo.before_write(view.buffer, copy, view.layout.dtype if is_between else None)

    def on_collective(self, arguments: Any) -> None:
        self._has_collectives = True
        super().on_collective(arguments)

    def before_optimizer(self, optimizer: Any, closure: Any) -> Any:
        if closure is not None and self._has_updated:
            self._begin_step()
        self._has_stepped = True
        return super().before_optimizer(optimizer, closure)

    def after_update(self, state: State, optimizer: Any) -> None:
        self._loss = self._on_gradients = None
        if state is State.FAILED:
            self.end_step()
        else:
            self.loop.skips = self.updates_standing = 0
            self.step = next(self.loop.steps)
        if state is State.OPEN:
            self._spent = [*(self._spent or ()), *map(weakref.ref, gradients_of(optimizer))]
            self._first_variable = len(self.recorder.buffers.all)
        self._has_updated = self._cuts.awaits_forward = True
        self._has_collectives = False

    def before_scaler(self) -> None:
        self._has_stepped = False

    def after_scaler(self, optimizer: Any) -> None:
        if not self._has_stepped:
            self._loss = None
            verdict = Verdict(State.FAILED, self.failure) if self.failure else self.examine((), ())
            self.after_update(self.settle(verdict, optimizer), optimizer)

    def judge(self, recording: Recording) -> Report | None:
        report = super().judge(recording)
        if report is not None and self._on_gradients is not None and len(self._on_gradients[0]):
            return self._on_gradients[1]
        return report

    def deliver(self, report: Report, must_raise: bool) -> None:
        self.step, self._loss, self._on_gradients = next(self.loop.steps), None, None
        super().deliver(report, must_raise)

    def restart(self, *, in_mid_step: bool) -> None:
        super().restart(in_mid_step=in_mid_step)
        awaits_forward, self._cuts = self._cuts.awaits_forward, Cuts(self.recorder)
        self._cuts.awaits_forward = awaits_forward
        self._suspects, self._first_variable = None, 0

    def commit(self, spent: Iterable[Any] = (), *, in_mid_step: bool = False) -> None:
        earlier, self._spent = self._spent or (), None
        super().commit(
            [*spent, *(it for ref in earlier if (it := ref()) is not None)], in_mid_step=in_mid_step
        )

    def _begin_step(self) -> None:
        """The last update stands. What was read out since is checked while its origin is still recorded."""
        self._has_updated, self.ranks = False, Ranks()
        if self._spent is not None:
            report = self.examine((), ()).report
            self.commit(in_mid_step=True)
            self._fail(report)

    def _cut(self) -> None:
        state, report = self.examine((), ())
        if state is State.OPEN and self.has_trained:
            self._look_at_gradients()
        elif state is State.OPEN and self._suspects is None:
            self._suspects = {view.buffer for view in self.recording.alive()}
            return self._cuts.postpone()
        elif state is State.OPEN:
            report = self.judge(self.chosen(Choice(self._suspects)))
        if report is None and (not self.has_trained or self._writes_parameters()):
            self.commit(in_mid_step=True)
        elif report is None:
            self.restart(in_mid_step=True)
        self._fail(report)

    def _writes_parameters(self) -> bool:
        """As an update does that is written by hand."""
        return any(view.buffer.writes for _, view in self.recorder.buffers.leaves)

    @internals.unobserved
    def _look_at_gradients(self) -> None:
        """They may yet be cleaned or dropped. If they are not, this is their report."""
        if self.failure is None and not (self._on_gradients and len(self._on_gradients[0])):
            gradients = [
                it.grad for it in self.parameters() if it.grad is not None and not is_finite(it.grad)
            ]
            self._on_gradients = None
            if gradients and (report := self.judge(self.chosen(Choice(self.buffers_of(gradients))))):
                self._on_gradients = (
                    weakref.WeakSet(it for gradient in gradients for it in storages_of(gradient)),
                    report,
                )

    def _fail(self, report: Report | None) -> None:
        """In mid-step. Other ranks, and an update that is to be skipped, must wait for the step's end."""
        if report is None:
            return
        self.failure = self.failure or report
        if self.has_trained and self.policy.on_error != "raise" or is_distributed():
            self.restart(in_mid_step=True)
        else:
            self.end_step()

    def finish(self, error: BaseException | None, *, agrees: bool) -> None:
        if isinstance(error, NanCheckError):
            return
        if isinstance(error, Exception):
            self.recording.error = error
            self.note_on_error()
        elif error is None or isinstance(error, SystemExit):
            variables = self.recorder.buffers.all[self._first_variable :]
            report = self.failure or self.judge(self.chosen(Choice(set(variables))))
            verdict = Verdict(State.CLEAN if report is None else State.FAILED, report)
            state, self.failure = self.agree(verdict) if agrees and self._has_collectives else verdict
            if state is State.FAILED:
                if self._spent is not None:
                    self.commit()
                self.end_step()
