"""Makes the calls of a checked function, and decides what each one that a check fires in comes to."""

import itertools
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from nanpass.compiled.replay import allowed_origins, have_same_bad_elements
from nanpass.errors import NanCheckError, warn_user
from nanpass.history.log import Label, Log
from nanpass.history.series import History
from nanpass.interpreter.run import Observer
from nanpass.jax import internals
from nanpass.jax.calls import StepCall
from nanpass.jax.donation import Journal
from nanpass.jax.executables import Executable, Executables, Variant
from nanpass.jax.held import held, needs_holding, released
from nanpass.jax.launches import NOT_RECOVERED, Launch, infinite_leaves
from nanpass.jax.lowering import refuse_transformation, replay_progress, without_debugging
from nanpass.jax.skips import Skips, of_looped_guard
from nanpass.jax.stateful import apply_changes, replace_arrays, stateful_objects, tied, untied
from nanpass.jax.statics import Statics
from nanpass.report.report import Report


class Checker:
    def __init__(self, executables: Executables, statics: Statics, waits: bool) -> None:
        self.executables, self.statics, self.waits = executables, statics, waits
        self.policy = executables.policy
        self._chosen: dict[Hashable, Executable] = {}
        """For each kind of call, the executable that it runs."""
        self._strict_programs: dict[Hashable, Executable] = {}
        self._was_plain = True
        self._unread: list[Launch] = []
        self._steps, self._journal = itertools.count(), Journal()
        self._log, self._skips, self._history_lock = Log[Label](), Skips(), threading.RLock()
        self._lock, self._journal_lock = threading.Lock(), threading.RLock()
        if not waits:
            weakref.finalize(self, _warn_of_unread, self._unread)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        refuse_transformation("checked")
        options = jax.config
        if options.jax_debug_nans or options.jax_debug_infs or options.jax_disable_jit:
            with without_debugging():
                return self.call(args, kwargs)
        executable, call, objects = self._prepare(args, kwargs)
        launch = (
            self._donate(executable, call)
            if executable.donated
            else Launch(self.executables, executable, call)
        )
        launch.step = next(self._steps)
        result, changes = released(launch.outcome) if executable.holds_values else launch.outcome
        try:
            if self.waits:
                self._judge(launch, objects)
            else:
                self._judge_unread()  # the device has the new step to get on with meanwhile
                launch.keep_for_later()
                self._unread.append(launch)
        except BaseException as error:
            is_undone = self.waits and getattr(error, "arguments", None) is not None
            if executable.donated and not is_undone:  # the objects' old arrays are gone
                apply_changes(changes, objects)
            raise
        if changes:
            apply_changes(changes, objects)
        return result

    def wait(self) -> None:
        """Reads the checks of the last call, if they have not been read."""
        with without_debugging():
            self._judge_unread()

    def traceable(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any], Sequence[Any]]:
        """The arguments as `for_tracing` takes them, and the objects in them that the function may change."""
        _, values = self.statics.dynamic(args, kwargs)
        objects = stateful_objects(values)
        return *self.statics.with_dynamic(args, kwargs, held(untied(values, objects))), objects

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Executable, StepCall, Sequence[Any]]:
        if self._was_plain:  # only arrays, in containers that JAX's own pytrees serve: the usual case
            try:
                call = self._call(args, kwargs)
                executable = self._chosen.get((call.kind, True))
            except TypeError:
                executable = None
            if executable is not None:
                return executable, call, ()
        holds = needs_holding(self.statics.dynamic(args, kwargs)[1])
        args, kwargs, objects = self.traceable(args, kwargs)
        self._was_plain = is_plain = not objects and not holds
        try:
            call = replace(self._call(args, kwargs), is_plain=is_plain)
            executable = self._chosen.get((call.kind, is_plain))
        except TypeError:
            self.executables.for_call(Variant(), args, kwargs)  # JAX says which argument is wrong
            raise
        if executable is None:
            executable = self._choose(call, Variant())
            if not _is_cheap_to_repeat(executable) and (infinite := infinite_leaves(call.leaves)):
                executable = self._choose(call, Variant(infinite))
        return executable, call, objects

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepCall:
        arrays, keyword_arrays, static_key = self.statics.split(args, kwargs)
        leaves, tree = jax.tree.flatten((arrays, keyword_arrays))
        kind = (static_key, tree, tuple(map(internals.kind_of, leaves)), internals.tracing_context())
        call = StepCall(kind, args, kwargs, arrays, keyword_arrays, leaves, tree, self.statics)
        if not self.waits and np.ndarray in map(type, leaves):  # a loader may refill it before the replay
            return call.with_leaves([leaf.copy() if type(leaf) is np.ndarray else leaf for leaf in leaves])
        return call

    def _choose(self, call: StepCall, variant: Variant) -> Executable:
        executable = self._chosen[call.kind, call.is_plain] = self.executables.for_call(
            variant, call.args, call.kwargs
        )
        return executable

    def _donate(self, executable: Executable, call: StepCall) -> Launch:
        with self._journal_lock:
            if self._journal.is_full:
                self._judge_unread()  # or it would keep the old copies beside the new
                self._journal.close()
            entry = self._journal.entry(call, executable)
            launch = Launch(self.executables, executable, call, entry)
            outputs = launch.outputs()
            if entry is not None:
                self._journal.add(entry, call, outputs)
        return launch

    def _judge_unread(self) -> None:
        with self._lock:
            launch = self._unread.pop(0) if self._unread else None
        if launch is not None:
            self._judge(launch)

    def _judge(self, launch: Launch, objects: Sequence[Any] = ()) -> None:
        is_clean, report = launch.is_clean, None
        with self._history_lock:
            self._log.add(launch.step, launch.executable.measures.labels, launch.sizes)
        launch.history = partial(self._history, launch.step)
        if not is_clean:
            with (progress := replay_progress()).stage("nanpass is replaying a call"):
                report = self._report(launch, progress.observers)
        if report is None or not report.fails(self.policy.fail_on):
            with self._history_lock:
                report = self._skips.note(launch, self._strict) or report
        if launch.has_recovered:
            with self._journal_lock:
                self._journal.close()
        if report is None:
            return
        try:
            self.policy.handle(replace(report, step=launch.step))
        except NanCheckError as error:
            with self._history_lock:
                self._log.drop(launch.step)  # the loop goes on without it, if at all
            if (call := launch.living_call()) is not None:
                replace_arrays(
                    objects,
                    {id(old): new for old, new in zip(launch.call.leaves, call.leaves) if old is not new},
                )
                _, values = self.statics.dynamic(call.args, call.kwargs)
                error.arguments, error.keyword_arguments = self.statics.with_dynamic(
                    call.args, call.kwargs, tied(values)
                )
            if launch.doubt == NOT_RECOVERED:
                error.add_note(f"error.arguments are not exact: {NOT_RECOVERED}")
            raise

    def _history(self, step: int) -> History:
        with self._history_lock:
            return self._log.history(lambda label: label, step)

    def _strict(self, launch: Launch) -> Executable:
        """The program of the call, with checks on what its guards test."""
        call, variant = launch.call.with_leaves(launch.call.leaves), launch.executable.variant
        strict = replace(variant, checks_guards=True, is_muted=launch.executable.is_repeatable)
        if (call.kind, strict) not in self._strict_programs:
            self._strict_programs[call.kind, strict] = self.executables.for_call(
                strict, call.args, call.kwargs
            )
        return self._strict_programs[call.kind, strict]

    def _report(self, launch: Launch, observers: tuple[Observer, ...]) -> Report | None:
        """None if the call is clean after all. What was harmless in it is expected from now on."""
        variant = replace(launch.executable.variant, is_muted=False)
        if (leaves := launch.leaves()) is None:
            return launch.replay(observers, lambda _: False)
        # Tracing reads only the types, so arrays that are gone will do.
        call = launch.call.with_leaves(launch.call.leaves)
        if launch.saw_only_infs and not (infinite := infinite_leaves(leaves)) <= variant.arguments:
            # An argument's inf may be a mask. This program cannot tell it from an overflow; the next can.
            variant = replace(variant, arguments=variant.arguments | infinite)
            executable = self._choose(call, variant)
            if executable.is_repeatable and not executable.has_side_effects:
                again = launch.again(executable)
                return None if again.is_clean else self._report(again, observers)
        retries: list[Launch] = []

        def learn(report: Report) -> Executable | None:
            if not (allowed := allowed_origins(report)) <= variant.allowed:
                return self._choose(call, replace(variant, allowed=variant.allowed | allowed))
            if launch.saw_only_infs and not variant.pessimistic and not report.fails(self.policy.fail_on):
                # A mask went further than was guessed.
                return self._choose(call, replace(variant, pessimistic=True))
            return None

        def is_acquitted(report: Report) -> bool:
            """Or at least left to a program that does not fire for what this replay has shown."""
            if (executable := learn(report)) is None or not executable.is_repeatable:
                return False
            again = launch.again(self.executables.muted(executable, call))
            retries.extend([] if again.is_clean else [again])
            return bool(retries) or have_same_bad_elements(launch.host_outputs(), again.host_outputs())

        report = launch.replay(observers, is_acquitted)
        if retries:
            return self._report(retries[0], observers)
        if (on_skips := of_looped_guard(report)) is not None:
            if on_skips.fails(self.policy.fail_on):
                return on_skips
            # The fault is allowed. It may have hidden others in iterations that were not traced.
            executable = self._choose(call, replace(variant, counts_skips=False))
            if executable.is_repeatable:
                again = launch.again(self.executables.muted(executable, call))
                return None if again.is_clean else self._report(again, observers)
            return report if report.is_partial else on_skips
        learn(report)
        return report


def _is_cheap_to_repeat(executable: Executable) -> bool:
    return executable.is_repeatable and not executable.has_side_effects and not executable.donated


def _warn_of_unread(unread: Sequence[Launch]) -> None:
    if not all(launch.is_clean for launch in unread):
        message = "a check fired in the last call of a checked function; call its .wait() for the report"
        warn_user(message, RuntimeWarning)
