"""One run of a compiled function: its results, what its checks saw, and its replay."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from nanpass.backends import xla
from nanpass.compiled.replay import CompiledRun, explain_run, unexplained
from nanpass.errors import NanpassError
from nanpass.interpreter.callbacks import Callbacks
from nanpass.jax.executables import Executable
from nanpass.jax.hosts import Record
from nanpass.jax.lowering import arrays_for, on_host, own_transfers, platform_of
from nanpass.jax.refs import dereferenced
from nanpass.jax.statics import Statics
from nanpass.report.report import Report, with_sources
from nanpass.status import Failure


@dataclass(slots=True)
class StepCall:
    kind: Hashable
    """Calls of one kind run one program."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: tuple[Any, ...]
    """The arguments that are not static."""
    keyword_arrays: Mapping[str, Any]
    leaves: Sequence[Any]
    """Of those two."""
    tree: Any
    is_plain: bool = True
    """No value is held, and no object may change."""

    def rebuilt(self, statics: Statics) -> "StepCall":
        """The call from its leaves. The caller's own containers may have changed since it was made."""
        arrays, keyword_arrays = jax.tree.unflatten(self.tree, self.leaves)
        values = [*arrays, *(keyword_arrays[name] for name in sorted(keyword_arrays))]
        args, kwargs = statics.with_dynamic(self.args, self.kwargs, values)
        return replace(self, args=args, kwargs=kwargs, arrays=arrays, keyword_arrays=keyword_arrays)


class Launch:
    """It runs on after it is made, until its checks are asked for."""

    def __init__(self, executable: Executable, call: StepCall) -> None:
        self.executable, self.call = executable, call
        self._records: Sequence[Record] = ()
        self._inputs: list[Any] | None = None
        self._outputs: list[Any] | None = None
        try:
            if not executable.hosts.keep_records:
                self.outcome, self._status = executable.compiled(*call.arrays, **call.keyword_arrays)
                return
            with executable.hosts.recording() as self._records:
                results = executable.compiled(*call.arrays, **call.keyword_arrays)
                self.outcome, self._status = jax.block_until_ready(results)
        except (RuntimeError, ValueError) as error:
            self._annotate(error)
            raise

    @cached_property
    @own_transfers
    def _failures(self) -> list[Failure]:
        try:
            flags = np.asarray(self._status)
        except (RuntimeError, ValueError) as error:
            self._annotate(error)
            raise
        return self.executable.failures(flags)

    @property
    def is_clean(self) -> bool:
        return not self._failures and not self.executable.program.unchecked

    @property
    def saw_only_infs(self) -> bool:
        kinds = {kind for failure in self._failures for kind in failure.kinds}
        return bool(kinds) and kinds <= {"+inf", "-inf"}

    @own_transfers
    def keep_for_later(self) -> None:
        """The caller goes on before the checks are read, and may change the containers that it is given."""
        self._status.copy_to_host_async()
        self.outputs()
        if self.executable.reads_refs:
            self._inputs = self.inputs()

    def inputs(self) -> list[Any]:
        """The values of the program's arguments."""
        given = [*self.executable.constants, *self.call.leaves, *self.executable.closed_over_refs]
        return self._inputs or dereferenced(given)

    def outputs(self) -> list[Any]:
        if self._outputs is None:
            self._outputs = jax.tree.leaves(self.outcome)
        return self._outputs

    def replay(self) -> Report:
        outputs = self.outputs()
        if any(map(_is_deleted, self.call.leaves)):
            why = "its arguments have since been donated or deleted, so it cannot be replayed"
            return with_sources(unexplained(self.executable.program, self._failures, "XLA", why))
        report = self._explained(None if any(map(_is_deleted, outputs)) else outputs, self._failures)
        return replace(report, outputs=report.outputs and report.outputs[: self.executable.returned])

    @own_transfers
    def _explained(self, outputs: Sequence[Any] | None, failures: Sequence[Failure]) -> Report:
        executable = self.executable
        run = CompiledRun(
            backend="XLA",
            program=executable.program,
            arrays=arrays_for(executable.module, self.inputs()),
            outputs=None if outputs is None else tuple(map(on_host, outputs)),
            failures=failures,
            flushes_subnormals=xla.flushes_subnormals(platform_of(outputs or self.call.leaves)),
            callbacks=Callbacks(executable.hosts.for_replay(self._records)),
        )
        return with_sources(explain_run(run, executable.module))

    def _annotate(self, error: Exception) -> None:
        """A callback that raises, as an ODE solver's does when it gives up, is often reacting to a NaN."""
        if self.executable.hosts.exist and not any(map(_is_deleted, self.call.leaves)):
            with suppress(NanpassError):
                if (report := self._explained(None, ())).findings:
                    error.add_note(f"nanpass replayed the call:\n\n{report.render(verbose=True)}")


def _is_deleted(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and leaf.is_deleted()


@own_transfers
def infinite_leaves(leaves: Sequence[Any]) -> frozenset[int]:
    """The positions of the leaves that hold an inf. A sharded array is scanned where it is."""

    def holds_inf(leaf: Any) -> bool:
        if not jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.numpy.floating):
            return False
        if isinstance(leaf, jax.Array) and len(leaf.devices()) > 1:
            return bool(jax.numpy.isinf(leaf).any())
        return bool(np.isinf(np.asarray(leaf)).any())

    if any(map(_is_deleted, leaves)):
        return frozenset()
    return frozenset(position for position, leaf in enumerate(dereferenced(leaves)) if holds_inf(leaf))
