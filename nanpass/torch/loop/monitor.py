"""Checks a step at its optimizer, before any weight is written.

    forward, backward ─▶ before the update ─┬─ failed: no update is made
                                            ├─ clean, and the update cannot fail: it runs unrecorded
                                            └─ else it is recorded ─▶ after it ─┬─ failed: it is undone
                                                                                ├─ clean: it stands
                                                                                └─ open: the recording goes on

A step is open while some variable holds a bad value that may yet become a result. Once it is clean, the
recording is dropped, and the next begins.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from nanpass.errors import NanCheckError, UnsupportedError, warn_user
from nanpass.report.numbers import counted
from nanpass.report.policy import Policy
from nanpass.report.report import Report
from nanpass.report.skips import MOST_SKIPS
from nanpass.torch import internals
from nanpass.torch.cleanup import cleans_up
from nanpass.torch.loop import updates
from nanpass.torch.loop.allowed import AllowedSites
from nanpass.torch.loop.ranks import Ranks, State, Verdict, is_distributed
from nanpass.torch.loop.sizes import Largest, Sizes
from nanpass.torch.loop.skips import Guards, Streak
from nanpass.torch.loop.undo import Undo
from nanpass.torch.operators import Operator
from nanpass.torch.record.calls import Call
from nanpass.torch.record.excuses import Excuse
from nanpass.torch.record.intercepting import pause_for_optimizer
from nanpass.torch.record.memory import Buffer, View
from nanpass.torch.record.objects import Named, is_initialised_tensor, parameters_of
from nanpass.torch.record.recorder import CallRecorder, Listener
from nanpass.torch.record.recording import Choice, Recording
from nanpass.torch.record.results import parameters_met
from nanpass.torch.record.scans import any_bad, is_finite
from nanpass.torch.record.screening import Screening
from nanpass.torch.record.stacks import Stack
from nanpass.torch.reporting import add_report, report_on


class Loop:
    """What lasts from step to step."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.steps = policy, count()
        self.sizes, self.skips = Sizes(), 0
        """The latter are nanpass's own, in a row."""
        self.guarded = Streak()
        self.scaled: WeakKeyDictionary[Any, Streak] = WeakKeyDictionary()
        """By optimizer, while a scaler skips its steps."""
        self.seeks_excuses = False
        self.allowed = AllowedSites(policy.allow)
        self.parameters: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Monitor(Listener):
    def __init__(self, loop: Loop, function: Callable[..., Any] | None, arguments: Sequence[Named]) -> None:
        self.loop, self.policy, self.step = loop, loop.policy, next(loop.steps)
        self.ranks, self.undo = Ranks(), Undo()
        self.recorder = CallRecorder(listener=self)
        self.recorder.screening = self._screening()
        self.recording = Recording(self.recorder, function, arguments)
        self.failure: Report | None = None
        self.updates_standing = 0
        self.is_updating = self._has_failed_before_update = False
        self._unrecorded: updates.Versions | None = None
        self.has_trained = False
        """Whether a backward pass has run since the last update that stands."""
        self._parameters: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._withheld: list[tuple[Any, Any]] = []
        self._at_risk: list[Named] = []
        self._models_noted = 0
        self.guards: Guards = Guards(loop.guarded, self.recorder, self._report_on_tested)
        self._scale: Any = None
        """While a scaler makes a step that has not reached the optimizer."""
        self._is_hopeless = False

    def close(self) -> None:
        """Without the cycles, the step's tensors are freed at once."""
        self.recorder.listener = None
        vars(self).pop("guards", None)  # after Ctrl-C this may run twice
        self.recorder.restart(None, None)

    # What the two kinds of loop do in their own ways

    def other_results(self) -> Sequence[Named]:
        return ()

    def chosen(self, choice: Choice) -> Recording:
        recording = self.recording.chosen(choice)
        recording.history = partial(self.loop.sizes.history, self.step)
        return recording

    def after_update(self, state: State, optimizer: Any) -> None:
        """The step has not raised."""

    def after_skip(self, optimizer: Any) -> None:
        """A scaler has not called the optimizer."""

    def after_round(self) -> None:
        """Of a guard, in mid-step."""

    # Listening

    def before_op(self, operator: Operator | None, args: Sequence[Any], stack: Stack) -> bool:
        if stack.node is not None:
            self.has_trained = True
        elif len(models := self.recording.stacks.outermost) != self._models_noted:
            self._models_noted = len(models)
            if self.policy.undoes:
                internals.unobserved(self.undo.note_model)(next(reversed(models.values())))
        if operator is not None and operator.may_test and operator.tests(args) and self._is_training():
            self.guards.note_test(args[0])
        elif operator is not None and operator.is_readout:
            self.guards.note_readout(args[0], stack)
        elif self.guards.is_in_round and self.guards.ends_round(operator, args, stack):
            self.fail_if(self.guards.end_round())
            self.after_round()
        return False

    def before_write(self, view: View, stack: Stack | None, copy: Any) -> None:
        if self.policy.undoes:
            self.keep_for_undo(view, stack, copy)
        leaves = self.recorder.buffers.leaves if self.loop.guarded.count and not self.is_updating else ()
        if any(view.buffer is leaf.buffer for _, leaf in leaves):
            self.guards.note_update()  # by hand

    def keep_for_undo(self, view: View, stack: Stack | None, copy: Any) -> None:
        self.undo.before_write(view.buffer, copy)

    def before_scaler(self, scaler: Any) -> None:
        self._scale = internals.scale_of(scaler)

    def after_scaler(self, optimizer: Any) -> None:
        if self._scale is not None:
            self._measure(optimizer)
            self._note_scalers_skip(optimizer)
            self.after_skip(optimizer)

    def on_collective(self, arguments: Mapping[str, Any]) -> None:
        if is_distributed():
            self.ranks.note_collective(arguments)

    def before_optimizer(self, optimizer: Any, closure: Any) -> Any:
        self.is_updating, self._has_failed_before_update, self._unrecorded = False, False, None
        if internals.running_node() is not None:  # one for each parameter, in a hook: the step goes on
            self._note_optimizer(optimizer)
        elif closure is None:
            self.before_update(optimizer)
        elif not updates.takes_gradients_as_they_are(optimizer):  # it may write before it calls the closure
            self._note_optimizer(optimizer)
            self.is_updating = True
        else:
            return wraps(closure)(partial(self._call_closure, closure, optimizer))
        return closure

    @torch.compiler.disable
    def _call_closure(self, closure: Callable[[], Any], optimizer: Any) -> Any:
        loss = closure()
        self.recorder.note_optimizer(optimizer)
        self.before_update(optimizer)
        return loss

    def after_optimizer(self, optimizer: Any) -> None:
        if not self.is_updating:
            return
        self.is_updating = False
        for parameter, gradient in self._withheld:
            parameter.grad = gradient
        self._withheld = []
        if self._has_failed_before_update:
            state = State.FAILED
        elif self._unrecorded is None:
            state = self.settle(self.unless_failed(self.examine_update), optimizer)
        else:
            updates.note_unrecorded_step(optimizer, self._unrecorded)
            state = State.CLEAN
        self.after_update(state, optimizer)

    # Checking

    def before_update(self, optimizer: Any) -> None:
        largest = self._measure(optimizer)
        if largest.gradient == math.inf and getattr(optimizer, "found_inf", None) is not None:
            self._note_scalers_skip(optimizer)  # a fused step skips by itself
        elif largest.gradient == 0:
            self.fail_if(self.guards.end_round(has_no_gradient=True))
        else:
            self.loop.scaled.pop(optimizer, None)
            self.guards.note_update()
        verdict = self.unless_failed(partial(self._examine_gradients, optimizer, largest))
        state = self.settle(verdict, optimizer)
        self.is_updating, self._has_failed_before_update = True, state is State.FAILED
        if self.failure is not None and self.policy.undoes:
            # Optimizers pass over a parameter without a gradient.
            self._withheld = [(parameter, parameter.grad) for parameter in parameters_of(optimizer)]
            for parameter, _ in self._withheld:
                parameter.grad = None
            self._note_optimizer(optimizer)
        elif state is not State.OPEN:
            self._unrecorded = updates.versions_of(optimizer)
            pause_for_optimizer(self.recorder)
        else:
            self._note_optimizer(optimizer)

    def unless_failed(self, examine: Callable[[], Verdict]) -> Verdict:
        return examine() if self.failure is None else Verdict(State.FAILED, self.failure)

    @internals.unobserved
    def _note_optimizer(self, optimizer: Any) -> None:
        if self.policy.undoes:
            self.undo.note_optimizer(optimizer)

    @internals.unobserved
    def _examine_gradients(self, optimizer: Any, largest: Largest) -> Verdict:
        gradients = updates.gradients_of(optimizer)
        size, also = largest.gradient, [*self.other_results()]
        if size == math.inf and updates.takes_gradients_as_they_are(optimizer):
            also += [(f"a gradient of shape {list(gradient.shape)}", gradient) for gradient in gradients]
        verdict = self.examine((), also, finite=gradients if size < math.inf else ())
        is_safe = verdict.state is State.CLEAN and updates.cannot_fail(optimizer, largest)
        return verdict if is_safe else verdict._replace(state=max(verdict.state, State.OPEN))

    @internals.unobserved
    def examine_update(self) -> Verdict:
        """After one that has been recorded."""
        optimizers = self.recorder.optimizers.values()
        state = [tensor for optimizer in optimizers for _, tensor in updates.state_of(optimizer)]
        return self.examine(state, self.other_results())

    @internals.unobserved
    def examine(self, state: Sequence[Any], also: Sequence[Named], finite: Sequence[Any] = ()) -> Verdict:
        """In mid-step, the results are read-outs, `also`, and what was written of `state` and of models."""
        screening, scanned = self.recorder.screening, self.buffers_of(finite)
        assert screening is not None
        alive = (view for view in self.recording.alive() if view.buffer not in scanned)
        views = [view for view in alive if screening.excuse(view) is not Excuse.MASK]
        views += filter(None, (self.recorder.buffers.part(tensor) for _, tensor in also))
        if not (self.recorder.bad_readouts or screening.fired() or any_bad(views)):
            return Verdict(State.CLEAN)
        models = self.recording.stacks.outermost.values()
        state = [*state, *parameters_met(self.recorder), *(it for model in models for it in model.buffers())]
        report = self.judge(self.chosen(Choice(self.buffers_of(state), also)))
        self.loop.seeks_excuses |= report is None
        return Verdict(State.OPEN if report is None else State.FAILED, report)

    def buffers_of(self, tensors: Iterable[Any]) -> set[Buffer]:
        views = (self.recorder.buffers.part(it, None) for it in tensors if is_initialised_tensor(it))
        return {view.buffer for view in views if view is not None}

    def judge(self, recording: Recording) -> Report | None:
        """The report, if the step fails."""
        if not recording.may_have_failed():
            return None
        try:
            report = report_on(recording, self.policy.allow)
        except UnsupportedError as error:  # the step has left nothing bad
            warn_user(f"nanpass could not check this step in full: {error}")
            return None
        if report.fails(self.policy.fail_on):
            self._at_risk = [(recording.names.of(it) or "", it) for it in parameters_met(self.recorder)]
            return replace(report, outputs=None, output_names=())
        self.loop.seeks_excuses = True
        self.loop.allowed.learn(report, recording)
        return None

    def note_on_error(self) -> None:
        """The step's own exception goes on. If a NaN has led to it, the step is undone."""
        error = self.recording.error
        assert error is not None
        if isinstance(error, NanCheckError):
            return
        report, recording = self.failure, self.chosen(Choice())
        if report is not None:
            error.add_note(f"nanpass, on the run up to here:\n{report}")
        elif recording.may_have_failed():
            report = add_report(error, recording, self.policy.allow)
        if report is not None and report.fails(self.policy.fail_on):
            self.take_back()
        recording.error = None

    def agree(self, verdict: Verdict) -> Verdict:
        if not is_distributed():
            return verdict
        if self.has_trained:
            self.ranks.note_training(self.recording.stacks.outermost.values())
        return self.ranks.agree(verdict)

    def settle(self, verdict: Verdict, optimizer: Any) -> State:
        if is_distributed():
            self.ranks.note_shards(parameters_of(optimizer))
        state, self.failure = self.agree(verdict)
        if state is State.FAILED and self.policy.on_error == "raise":
            self.end_step()
        elif state is State.FAILED:
            self.restart(in_mid_step=True)
        elif state is State.CLEAN:
            self.commit(updates.gradients_of(optimizer))
            self.updates_standing += 1
        return state

    # The history, and updates that the user's own code skips

    @internals.unobserved
    def _measure(self, optimizer: Any) -> Largest:
        scale, self._scale = self._scale, None
        losses = [loss for _, loss in self.other_results()]
        return self.loop.sizes.at_update(self.step, self.recording, optimizer, losses, scale)

    def _is_training(self) -> bool:
        return self.has_trained or (bool(self.recorder.buffers.leaves) and self.recording.stacks.has_graph)

    def _report_on_tested(self, tensors: Sequence[Any]) -> Report | None:
        return self.judge(
            self.chosen(Choice((), [("the tested value", it) for it in tensors], trusts_scaler=False))
        )

    def _note_scalers_skip(self, optimizer: Any) -> None:
        streak = self.loop.scaled.setdefault(optimizer, Streak())
        self.hold_reports_for_scaler()
        self.fail_if(streak.add("the GradScaler"))

    @internals.unobserved
    def hold_reports_for_scaler(self) -> None:
        """Before a recording is dropped. The fault may lie in another micro-batch than the last."""
        for optimizer, streak in self.loop.scaled.items():
            if streak.is_last and streak.report is None:
                bad = [it for it in updates.gradients_of(optimizer) if not is_finite(it)]
                also = [(f"a gradient of shape {list(it.shape)}", it) for it in bad]
                streak.report = (
                    self.judge(self.chosen(Choice((), also, trusts_scaler=False))) if bad else None
                )

    def fail_if(self, on_skips: Report | None) -> None:
        if on_skips is not None and self.failure is None:
            self.failure, self._is_hopeless = on_skips, self.policy.on_error == "skip"

    # Going on

    def _screening(self) -> Screening:
        is_allowed = (
            partial(_is_allowed, self.loop.allowed, self.recorder) if self.loop.seeks_excuses else None
        )
        return Screening(every_operand=self.policy.fail_on == "warning", is_allowed=is_allowed)

    def parameters(self) -> list[Any]:
        """All that the step has met."""
        self._parameters.update((id(parameter), parameter) for parameter in parameters_met(self.recorder))
        return [*self._parameters.values()]

    def remember_parameters(self) -> None:
        """The next call may drop their gradients before any op has shown them."""
        if self.policy.undoes and self.recording.function is not None:
            self.loop.parameters.update((id(parameter), parameter) for parameter in self.parameters())

    def restart(self, *, in_mid_step: bool) -> None:
        """Drops the recording."""
        if in_mid_step:
            self.undo.note_made(self.recorder.buffers.all)
            self.parameters()
        if in_mid_step and self.has_trained and is_distributed():
            self.ranks.note_training(self.recording.stacks.outermost.values())
        self.recorder.restart(self.recording.stacks.following(in_mid_step=in_mid_step), self._screening())
        self.recording = Recording(self.recorder, self.recording.function, self.recording.arguments)
        self._models_noted = 0
        self.guards.restart()

    def commit(self, spent: Iterable[Any] = (), *, in_mid_step: bool = False) -> None:
        """All that has happened so far stands."""
        self.remember_parameters()
        self.restart(in_mid_step=in_mid_step)
        self.undo, self.has_trained = Undo(), False
        self._parameters.clear()
        internals.unobserved(self.undo.note_spent)(spent)

    def take_back(self) -> None:
        if self.policy.undoes:
            # A backward pass alone may give gradients to parameters that none of its ops reads.
            unseen = internals.all_leaves() if self.has_trained else ()
            parameters = [*self.parameters(), *self.loop.parameters.values(), *unseen]
            self.undo.undo(parameters, self.recorder.buffers.all)

    def end_step(self, finish: Callable[[Report], Report] = lambda report: report) -> None:
        """Of one that has failed."""
        report, self.failure = self.failure, None
        assert report is not None
        report = finish(replace(report, step=self.step))
        self.take_back()
        if self.policy.undoes:
            report = replace(report, remarks=(*report.remarks, self._undone()))
            self.loop.sizes.drop(self.step)
        else:
            report = self._with_spoilt_parameters(report)
        self.commit()
        self.updates_standing, self._at_risk = 0, []
        self.loop.skips += self.policy.on_error == "skip"
        is_hopeless, self._is_hopeless = self._is_hopeless or self.loop.skips >= MOST_SKIPS, False
        if self.loop.skips >= MOST_SKIPS:
            remark = f"{self.loop.skips} steps in a row have been skipped"
            report, self.loop.skips = replace(report, remarks=(*report.remarks, remark)), 0
        # To skip alone would leave the ranks with different weights.
        self.deliver(report, is_hopeless or (self.ranks.is_alone and self.policy.undoes))

    @cleans_up
    def deliver(self, report: Report, must_raise: bool) -> None:
        self.recorder.turn_off()  # what `on_error` does is no part of the run
        self.policy.handle(report, must_raise=must_raise)

    def _undone(self) -> str:
        how = "skipped" if self.policy.on_error == "skip" else "undone"
        if self.updates_standing:
            steps = counted(self.updates_standing, "optimizer step")
            return f"{steps} had finished cleanly before the fault; only what came after has been {how}"
        return f"the step has been {how}: it has changed no parameter, buffer, gradient or optimizer state"

    @internals.unobserved
    def _with_spoilt_parameters(self, report: Report) -> Report:
        """The report was made before the update."""
        names = [name for name, parameter in self._at_risk if name and not is_finite(parameter)]
        spoilt = replace(report.spoilt, parameters=tuple(dict.fromkeys([*report.spoilt.parameters, *names])))
        return replace(report, spoilt=spoilt)


def _is_allowed(allowed: AllowedSites, recorder: CallRecorder, call: Call) -> bool:
    return recorder.stacks is not None and allowed.has(recorder.stacks, call)
