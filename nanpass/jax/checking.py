"""`jax.jit` with checks."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from nanpass.backends import xla
from nanpass.compare.replay import CompiledRun, explain_run
from nanpass.errors import NanCheckError
from nanpass.jax import internals
from nanpass.jax.executables import Executable, Executables, IntendedInfs
from nanpass.jax.explaining import arrays_for, on_host, platform_of, refuse_transformation
from nanpass.jax.statics import Statics
from nanpass.report.own_sources import with_sources
from nanpass.report.report import Report
from nanpass.report.sources import users_place
from nanpass.status import Failure


def checked(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    **jit_options: Any,
) -> Callable[..., Any]:
    """`jax.jit(function, ...)`, but a call raises `NanCheckError` if nanpass would report an error.

    The error's `.report` names the origin. Each call waits for its result. Donated arguments are left
    intact, since a replay needs them. The result cannot be used under another JAX transformation.
    """
    if function is None:
        return functools.partial(
            checked, static_argnums=static_argnums, static_argnames=static_argnames, **jit_options
        )
    checker = _Checker(function, Statics(function, static_argnums, static_argnames), jit_options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return checker.call(args, kwargs)

    call.nanpass_unchecked = function  # type: ignore[attr-defined]
    return call


@dataclass
class _Choice:
    """What runs for one kind of call."""

    executable: Executable
    intended: IntendedInfs


class _Checker:
    def __init__(self, function: Callable[..., Any], statics: Statics, jit_options: dict[str, Any]) -> None:
        self._statics = statics
        self._executables = Executables(function, statics, jit_options)
        self._chosen: dict[Hashable, _Choice] = {}
        self._lock = threading.Lock()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        refuse_transformation("checked")
        arrays, keyword_arrays, static_key = self._statics.split(args, kwargs)
        leaves, tree = jax.tree.flatten((arrays, keyword_arrays))
        try:
            key = (static_key, tree, tuple(map(_kind, leaves)), internals.tracing_context())
            choice = self._chosen.get(key)
        except TypeError:
            self._executables.get(IntendedInfs(), args, kwargs)  # JAX says which argument is wrong
            raise
        choice = choice or self._choose(key, IntendedInfs(), args, kwargs)

        result, status = choice.executable.compiled(*arrays, **keyword_arrays)
        failures = choice.executable.failures(status)
        if _only_infs(failures) and not (infinite := _infinite(leaves)) <= choice.intended.arguments:
            # An inf in an argument is intended. This program cannot tell it from an overflow; the next can.
            intended = IntendedInfs(choice.intended.arguments | infinite, choice.intended.pessimistic)
            choice = self._choose(key, intended, args, kwargs)
            result, status = choice.executable.compiled(*arrays, **keyword_arrays)
            failures = choice.executable.failures(status)
        if failures or choice.executable.program.unchecked:
            _raise_on_error(_replay(choice.executable, leaves, result, failures))
            if _only_infs(failures) and not choice.intended.pessimistic:
                self._choose(key, IntendedInfs(choice.intended.arguments, pessimistic=True), args, kwargs)
        return result

    def _choose(
        self, key: Hashable, intended: IntendedInfs, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Choice:
        with self._lock:
            choice = self._chosen[key] = _Choice(self._executables.get(intended, args, kwargs), intended)
        return choice


def _kind(leaf: Any) -> Hashable:
    is_placed = isinstance(leaf, jax.Array) and leaf.committed
    return jax.typeof(leaf), leaf.sharding if is_placed else None


def _only_infs(failures: Sequence[Failure]) -> bool:
    return bool(failures) and all(kind in ("+inf", "-inf") for failure in failures for kind in failure.kinds)


def _infinite(leaves: Sequence[Any]) -> frozenset[int]:
    """The positions of the leaves that hold an inf. A sharded array is scanned where it is."""

    def holds_inf(leaf: Any) -> bool:
        if not jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.numpy.floating):
            return False
        if isinstance(leaf, jax.Array) and len(leaf.devices()) > 1:
            return bool(jax.numpy.isinf(leaf).any())
        return bool(np.isinf(np.asarray(leaf)).any())

    return frozenset(position for position, leaf in enumerate(leaves) if holds_inf(leaf))


def _replay(
    executable: Executable, leaves: Sequence[Any], result: Any, failures: Sequence[Failure]
) -> Report:
    arrays = arrays_for(executable.module, [*executable.constants, *leaves])
    run = CompiledRun(
        backend="XLA",
        program=executable.program,
        arrays=arrays,
        outputs=tuple(map(on_host, jax.tree.leaves(result))),
        failures=failures,
        flushes_subnormals=xla.flushes_subnormals(platform_of(jax.tree.leaves(result))),
    )
    return with_sources(explain_run(run, executable.module))


def _raise_on_error(report: Report) -> None:
    if report.failure is not None:
        raise report.failure
    if report.findings and report.findings[0].severity == "error":
        first = report.findings[0]
        place = users_place(first.source_places)
        index = int(np.ravel_multi_index(first.index, first.shape)) if first.index else 0
        raise NanCheckError(
            first.value, index, first.op if place is None else f"{first.op} at {place}", report
        )
