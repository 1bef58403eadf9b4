"""`jax.jit` with checks."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from nanpass.errors import InputError, warn_user
from nanpass.jax import internals
from nanpass.jax.executables import Executable, Executables, IntendedInfs
from nanpass.jax.held import held, needs_holding, released
from nanpass.jax.launches import Launch, StepCall, infinite_leaves
from nanpass.jax.lowering import refuse_transformation, without_debugging
from nanpass.jax.stateful import apply_changes, stateful_objects, untied
from nanpass.jax.statics import Statics
from nanpass.report.policy import OnError, Policy


def checked(
    function: Callable[..., Any] | None = None,
    /,
    *,
    allow: str | Iterable[str] = (),
    fail_on: str = "error",
    on_error: OnError = "raise",
    save: str | os.PathLike[str] | None = None,
    wait: bool = True,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    **jit_options: Any,
) -> Callable[..., Any]:
    """`jax.jit(function, ...)`, but a call raises `NanCheckError` if nanpass would report an error.

    The error's `.report` names the origin. docs/training.md has `allow`, `fail_on`, `on_error` and `save`.
    With `wait=False` a call reads the checks of the call before it, and the result's `.wait()` those of
    the last. Donated arguments are left intact, since a replay needs them. The result cannot be used
    under another JAX transformation.
    """
    if not isinstance(wait, bool):
        raise InputError(f"wait must be True or False, not {wait!r}")
    policy = Policy(allow, fail_on, on_error, save)

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        statics = Statics(function, static_argnums, static_argnames)
        checker = _Checker(Executables(function, statics, jit_options, fail_on), statics, policy, wait)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return checker.call(args, kwargs)

        call.nanpass_unchecked, call.wait = function, checker.wait  # type: ignore[attr-defined]
        return call

    return wrap if function is None else wrap(function)


class _Checker:
    def __init__(self, executables: Executables, statics: Statics, policy: Policy, waits: bool) -> None:
        self._executables, self._statics, self._policy, self._waits = executables, statics, policy, waits
        self._chosen: dict[Hashable, Executable] = {}
        """For each kind of call, the executable that it runs."""
        self._was_plain = True
        self._unread: list[Launch] = []
        self._lock = threading.Lock()
        if not waits:
            weakref.finalize(self, _warn_of_unread, self._unread)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        refuse_transformation("checked")
        options = jax.config
        if options.jax_debug_nans or options.jax_debug_infs or options.jax_disable_jit:
            with without_debugging():
                return self.call(args, kwargs)
        launch, objects = self._launch(args, kwargs)
        if self._waits:
            self._judge(launch)
        else:
            self._judge_unread()  # the device has the new step to get on with meanwhile
            launch.keep_for_later()
            self._unread.append(launch)
        result, changes = released(launch.outcome) if launch.executable.holds_values else launch.outcome
        apply_changes(changes, objects)
        return result

    def wait(self) -> None:
        """Reads the checks of the last call, if they have not been read."""
        with without_debugging():
            self._judge_unread()

    def _judge_unread(self) -> None:
        with self._lock:
            launch = self._unread.pop(0) if self._unread else None
        if launch is not None:
            self._judge(launch)

    def _launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Launch, Sequence[Any]]:
        """Also gives the objects in the arguments that the function may change."""
        if self._was_plain:  # only arrays, in containers that JAX's own pytrees serve: the usual case
            try:
                call = self._call(args, kwargs)
                executable = self._chosen.get((call.kind, True))
            except TypeError:
                executable = None
            if executable is not None:
                return Launch(executable, call), ()
        _, values = self._statics.dynamic(args, kwargs)
        objects = stateful_objects(values)
        self._was_plain = is_plain = not objects and not needs_holding(values)
        args, kwargs = self._statics.with_dynamic(args, kwargs, held(untied(values, objects)))
        try:
            call = replace(self._call(args, kwargs), is_plain=is_plain)
            executable = self._chosen.get((call.kind, is_plain))
        except TypeError:
            self._executables.get(IntendedInfs(), args, kwargs)  # JAX says which argument is wrong
            raise
        if executable is None:
            executable = self._choose(call, IntendedInfs())
            if executable.runs_once and (infinite := infinite_leaves(call.leaves)):
                executable = self._choose(call, IntendedInfs(infinite))  # it cannot be tried twice
        return Launch(executable, call), objects

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepCall:
        arrays, keyword_arrays, static_key = self._statics.split(args, kwargs)
        leaves, tree = jax.tree.flatten((arrays, keyword_arrays))
        kind = (static_key, tree, tuple(map(_kind, leaves)), internals.tracing_context())
        call = StepCall(kind, args, kwargs, arrays, keyword_arrays, leaves, tree)
        if not self._waits and np.ndarray in map(type, leaves):  # a loader may refill it before the replay
            call.leaves = [leaf.copy() if type(leaf) is np.ndarray else leaf for leaf in leaves]
            call = call.rebuilt(self._statics)
        return call

    def _choose(self, call: StepCall, intended: IntendedInfs) -> Executable:
        with self._lock:
            executable = self._executables.get(intended, call.args, call.kwargs)
            self._chosen[call.kind, call.is_plain] = executable
        return executable

    def _judge(self, launch: Launch) -> None:
        if launch.is_clean:
            return
        call, intended = launch.call.rebuilt(self._statics), launch.executable.intended
        if launch.saw_only_infs and not (infinite := infinite_leaves(call.leaves)) <= intended.arguments:
            # An argument's inf may be a mask. This program cannot tell it from an overflow; the next can.
            executable = self._choose(call, replace(intended, arguments=intended.arguments | infinite))
            if executable.runs_once:
                self._policy.handle(launch.replay())
            else:
                self._judge(Launch(executable, call))
            return
        report = launch.replay()
        if launch.saw_only_infs and not intended.pessimistic and not report.fails(self._policy.fail_on):
            self._choose(call, replace(intended, pessimistic=True))  # a mask went further than was guessed
        self._policy.handle(report)


def _kind(leaf: Any) -> Hashable:
    is_placed = isinstance(leaf, jax.Array | jax.Ref) and leaf.committed
    return jax.typeof(leaf), leaf.sharding if is_placed else None


def _warn_of_unread(unread: Sequence[Launch]) -> None:
    if not all(launch.is_clean for launch in unread):
        message = "a check fired in the last call of a checked function; call its .wait() for the report"
        warn_user(message, RuntimeWarning)
