"""Checks a run that has no step function. A step ends at each optimizer step, or where a scaler skips one.

No call says which of a script's variables are results, and one may hold a harmless NaN. So in training the
results are the losses, the gradients, the model and what is read out. Outside training, what the model gives
and the script keeps counts too.
"""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from nanpass.report.report import Report
from nanpass.torch import internals
from nanpass.torch.loop.cuts import Cuts
from nanpass.torch.loop.data import provenance
from nanpass.torch.loop.monitor import Loop, Monitor
from nanpass.torch.loop.ranks import Ranks, State, Verdict, is_distributed
from nanpass.torch.loop.updates import gradients_of
from nanpass.torch.operators import Operator, leaves
from nanpass.torch.record.intercepting import RARE_COLLECTIONS, intercept
from nanpass.torch.record.memory import Buffer, View, storages_of
from nanpass.torch.record.objects import Named
from nanpass.torch.record.readouts import PRINTING
from nanpass.torch.record.recording import Choice, Recording
from nanpass.torch.record.scans import any_bad, is_finite
from nanpass.torch.record.stacks import Stack, Stacks


class _Held:
    """A report on tensors that have outlasted their recording. It is void once they are gone."""

    def __init__(self, report: Report | None = None, storages: Iterable[Any] = ()) -> None:
        self._report, self._storages = report, weakref.WeakSet(storages)

    @property
    def report(self) -> Report | None:
        return self._report if self._storages else None


class RunMonitor(Monitor):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop, None, ())
        self.recorder.stacks, self._cuts = Stacks(None), Cuts(self.recorder)
        self.has_seen_model = False
        self._steps_ended = self._steps_ending = 0
        self._has_updated = self._has_collectives = False
        self._losses: list[Any] = []
        """The tensors whose `backward` has added to the gradients. They may be bad while those are not."""
        self._on_losses: Report | None = None
        self._on_gradients, self._on_variables = _Held(), _Held()
        self._spent: list[weakref.ref[Any]] | None = None
        """The gradients of an update that has left the recording open."""
        self._suspects: set[Buffer] | None = None
        """What was alive when a cut was put off."""
        self._first_variable = 0
        self._stepped_in_backward: Any = None
        """An optimizer that a hook has called. Its step ends with the backward pass."""

    def begin(self) -> None:
        PRINTING.hold()
        RARE_COLLECTIONS.hold()
        intercept(self.recorder)

    # Results

    def other_results(self) -> Sequence[Named]:
        return [("the loss", loss) for loss in self._losses]

    def chosen(self, choice: Choice) -> Recording:
        """What the script has set up for its model, such as the log of a mask, is taken to be meant."""
        modelled, gapped = provenance(self.recorder.calls, self.recorder.buffers)
        only = choice.only
        if self.has_seen_model:
            only = modelled if only is None else modelled.intersection(only)
        return super().chosen(choice._replace(only=only, excused=gapped))

    def judge(self, recording: Recording) -> Report | None:
        report = super().judge(recording)
        return report and (self._on_gradients.report or report)

    @internals.unobserved
    def _forget_dropped_losses(self) -> None:
        """A script that has dropped their gradients has dealt with them."""
        if (self._losses or self._on_losses) and all(it.grad is None for it in self.parameters()):
            self._forget_losses()

    @internals.unobserved
    def _forget_losses_if_gradients(self, zeroed: Any) -> None:
        gradients = self.buffers_of(parameter.grad for parameter in self.parameters())
        if gradients & self.buffers_of(leaves(zeroed)):
            self._forget_losses()

    def _forget_losses(self) -> None:
        self._losses, self._on_losses = [], None

    # Listening

    def before_op(self, operator: Operator | None, args: Sequence[Any], stack: Stack) -> bool:
        if stack.node is not None:
            self.has_seen_model = self.has_trained = True
            self._cuts.note_backward()
            return False
        stacks, is_between = self.recorder.stacks, stack.module is None
        self.has_seen_model |= not is_between
        if self._stepped_in_backward is not None:
            optimizer, self._stepped_in_backward = self._stepped_in_backward, None
            self.after_update(self.settle(self.unless_failed(self.examine_update), optimizer), optimizer)
        begins_forward = not self.is_updating and self._cuts.begins_forward()
        runs_model = begins_forward or (not self.is_updating and (operator is None or not is_between))
        if runs_model and self._has_updated:
            self._begin_step()
        elif not self.is_updating and self._cuts.is_due(stack, begins_forward):
            self._cut()
        if stacks is not self.recorder.stacks:
            stack = self.recording.stacks.capture(4)
        if operator and args and stack.frames and stack.frames[0][0] is internals.MAKE_GRADIENTS:
            self._forget_dropped_losses()
            self._losses.append(internals.unobserved(args[0].detach)())
        elif operator and operator.base == "zero" and is_between and (self._losses or self._on_losses):
            self._forget_losses_if_gradients(args[0])
        super().before_op(operator, args, stack)
        return stacks is not self.recorder.stacks

    def keep_for_undo(self, view: View, stack: Stack | None, copy: Any) -> None:
        """A write between the passes may load a checkpoint. That is taken back only if it is bad."""
        is_inside = self.is_updating or (stack and (stack.module is not None or stack.node is not None))
        self.undo.before_write(view.buffer, copy, None if is_inside else view.layout.dtype)

    def on_collective(self, arguments: Any) -> None:
        self._has_collectives = True
        super().on_collective(arguments)

    def before_optimizer(self, optimizer: Any, closure: Any) -> Any:
        if closure is not None and self._has_updated:
            self._begin_step()
        if internals.running_node() is not None:
            self._stepped_in_backward = optimizer
        self._steps_ending = self._steps_ended + 1
        return super().before_optimizer(optimizer, closure)

    def before_update(self, optimizer: Any) -> None:
        if getattr(optimizer, "found_inf", False):  # a scaler has told a fused step to skip
            self._forget_losses()
        self._forget_dropped_losses()
        self.failure = self.failure or self._on_losses
        super().before_update(optimizer)

    def after_update(self, state: State, optimizer: Any) -> None:
        self._forget_losses()
        self._on_gradients, self._has_collectives = _Held(), False
        self._has_updated = self._cuts.awaits_forward = True
        if state is State.FAILED:
            return self.end_step()
        self.updates_standing, gradients = 0, gradients_of(optimizer)
        if gradients:
            self.loop.skips = 0
        if state is State.OPEN:
            self._spent = [*(self._spent or ()), *map(weakref.ref, gradients)]
            self._first_variable = len(self.recorder.buffers.all)

    def after_skip(self, optimizer: Any) -> None:
        self._steps_ending = self._steps_ended + 1
        self._forget_losses()
        verdict = self.unless_failed(lambda: self.examine((), ()))
        self.after_update(self.settle(verdict, optimizer), optimizer)

    def after_round(self) -> None:
        """No update is to come that the report could wait for."""
        if self.failure is not None:
            self.end_step()

    # Going on

    def settle(self, verdict: Verdict, optimizer: Any) -> State:
        self._steps_ended = self._steps_ending
        return super().settle(verdict, optimizer)

    def deliver(self, report: Report, must_raise: bool) -> None:
        self._forget_losses()
        self._on_gradients = _Held()
        super().deliver(report, must_raise)

    def restart(self, *, in_mid_step: bool) -> None:
        super().restart(in_mid_step=in_mid_step)
        # A new object has the collector run if it is due, or the script's own cycles would pile up.
        RARE_COLLECTIONS.while_usual(lambda: [set()])
        self._cuts.restart()
        self._suspects, self._first_variable = None, 0

    def commit(self, spent: Iterable[Any] = (), *, in_mid_step: bool = False) -> None:
        earlier, self._spent, self.step = self._spent or (), None, self._steps_ended
        alive = (gradient for reference in earlier if (gradient := reference()) is not None)
        super().commit([*spent, *alive], in_mid_step=in_mid_step)

    def _begin_step(self) -> None:
        """What has been read out since the last update is checked while its origin is still recorded."""
        self._has_updated, self.ranks = False, Ranks()
        if self._spent is not None:
            self._fail(self._after_open_update(self.examine((), ()).report))

    def _after_open_update(self, report: Report | None) -> Report | None:
        """The update stands. A fault that has come to light since is still one of its step."""
        step = self.step
        self.commit(in_mid_step=True)
        if report is not None:
            self.step, self.updates_standing = step, 1
        return report

    def _cut(self) -> None:
        state, report = self.examine((), ())
        if state is State.OPEN and self.has_trained:
            self.hold_reports_for_scaler()
            self._hold_reports_on_training()
        elif state is State.OPEN and self._suspects is None:  # they may be on their way to a `where`
            self._suspects = {view.buffer for view in self.recording.alive()}
            return self._cuts.postpone()
        elif state is State.OPEN and self.has_seen_model:
            report = self.judge(self.chosen(Choice(self._suspects)))
        elif state is State.OPEN and self._on_variables.report is None:
            self._hold_report_on_variables()
        self._losses = []
        if self._spent is not None:
            self._after_open_update(report)
        elif report is None and (not self.has_trained or self._updates_by_hand()):
            self.commit(in_mid_step=True)
        elif report is None:
            self.restart(in_mid_step=True)
        self._fail(report)

    def _updates_by_hand(self) -> bool:
        return any(view.buffer.writes for _, view in self.recorder.buffers.leaves)

    @internals.unobserved
    def _hold_reports_on_training(self) -> None:
        """The gradients may yet be cleaned or dropped."""
        if self.failure is not None or self._on_gradients.report is not None:
            return
        self._on_losses = self._on_losses or self.judge(self.chosen(Choice((), self.other_results())))
        bad = [it.grad for it in self.parameters() if it.grad is not None and not is_finite(it.grad)]
        if bad:
            report = self.judge(self.chosen(Choice(self.buffers_of(bad))))
            self._on_gradients = _Held(report, (storage for each in bad for storage in storages_of(each)))

    @internals.unobserved
    def _hold_report_on_variables(self) -> None:
        """Unless a model is still to come, they are all that the run gives."""
        suspects = (view for view in self.recording.alive() if view.buffer in (self._suspects or ()))
        bad = {view.buffer for view in suspects if any_bad([view])}
        report = self.judge(self.chosen(Choice(bad)))
        self._on_variables = _Held(report, (it for buffer in bad if (it := buffer.storage()) is not None))

    def _fail(self, report: Report | None) -> None:
        """In mid-step. Other ranks, and an update that is still to come, must wait for the step's end."""
        if report is None:
            return
        self.failure = self.failure or report
        awaits_update = self.has_trained and not self._updates_by_hand() and self.policy.on_error != "raise"
        if awaits_update or is_distributed():
            self.restart(in_mid_step=True)
        else:
            self.end_step()

    def finish(self, error: BaseException | None, *, agrees: bool) -> None:
        if isinstance(error, Exception):
            self.recording.error = error
            return self.note_on_error()
        if error is not None and not isinstance(error, SystemExit):
            return
        self._forget_dropped_losses()
        self.fail_if(self.guards.end_round())
        held = self._on_losses or self._on_gradients.report
        held = held if self.has_seen_model else self._on_variables.report
        variables = set(self.recorder.buffers.all[self._first_variable :])
        report = self.failure or held or self.judge(self.chosen(Choice(variables, self.other_results())))
        verdict = Verdict(State.CLEAN if report is None else State.FAILED, report)
        state, self.failure = self.agree(verdict) if agrees and self._has_collectives else verdict
        if state is State.FAILED:
            if self._spent is not None:
                self._after_open_update(self.failure)
            self.end_step()
