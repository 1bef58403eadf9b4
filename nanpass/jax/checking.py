"""`jax.jit` with checks."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nanpass.errors import InputError
from nanpass.jax.checker import Checker
from nanpass.jax.executables import Executables
from nanpass.jax.held import released
from nanpass.jax.stages import Lowered
from nanpass.jax.statics import Statics
from nanpass.limits import Limits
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
    limits: Limits | None = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    **jit_options: Any,
) -> Callable[..., Any]:
    """`jax.jit(function, ...)`, but a call raises `NanCheckError` if nanpass would report an error.

    The error's `.report` names the origin. docs/training.md has `allow`, `fail_on`, `on_error` and `save`.
    With `wait=False` a call reads the checks of the call before it, and the result's `.wait()` those of
    the last. The error's `.arguments` are the failed call's, alive also where they were donated. The result
    has `jit`'s `.lower` and `.eval_shape`, but cannot be called under another JAX transformation.
    """
    if not isinstance(wait, bool):
        raise InputError(f"wait must be True or False, not {wait!r}")
    if not isinstance(limits, Limits | None):
        raise InputError(f"limits takes a nanpass.Limits, not {limits!r}")
    policy = Policy(allow, fail_on, on_error, save)

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        statics = Statics(function, static_argnums, static_argnames)
        checker = Checker(Executables(function, statics, jit_options, policy, limits), statics, wait)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return checker.call(args, kwargs)

        def lower(*args: Any, **kwargs: Any) -> Lowered:
            return Lowered(checker, args, kwargs)

        def eval_shape(*args: Any, **kwargs: Any) -> Any:
            args, kwargs, _ = checker.traceable(args, kwargs)
            return released(checker.executables.shapes(args, kwargs)[0])

        vars(call).update(nanpass_unchecked=function, wait=checker.wait, lower=lower, eval_shape=eval_shape)
        return call

    return wrap if function is None else wrap(function)
