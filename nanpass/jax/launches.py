"""One run of a compiled function: its results, what its checks saw, and its replay."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from nanpass.backends import xla
from nanpass.compiled.replay import CompiledRun, explain_run, unexplained
from nanpass.errors import NanpassError
from nanpass.history.series import History
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.run import Observer, Run
from nanpass.jax.calls import StepCall
from nanpass.jax.donation import Entry, HostCopy, recover
from nanpass.jax.executables import Executable, Executables
from nanpass.jax.hosts import Record
from nanpass.jax.lowering import arrays_for, is_deleted, on_host, own_transfers
from nanpass.jax.refs import dereferenced
from nanpass.report.carried import with_history
from nanpass.report.report import Report, with_sources
from nanpass.scalars.closeness import are_alike
from nanpass.scalars.elements import Array
from nanpass.status import Failure

NOT_RECOVERED = (
    "the donated arguments were computed again from an earlier copy, and did not come out the same"
)
_OTHER_RUN = "the call was made again with other checks, and its results did not come out the same"


class Launch:
    """It runs on after it is made, until its checks are asked for."""

    step = 0
    history: Callable[[], History | None] = staticmethod(lambda: None)
    doubt: str | None = None
    """Why a replay may not be of the user's run."""
    _records: Sequence[Record] = ()
    _inputs: list[Any] | None = None
    _outputs: list[Any] | None = None

    def __init__(
        self, programs: Executables, executable: Executable, call: StepCall, entry: Entry | None = None
    ) -> None:
        """`entry` is the call's in the journal, if it donates."""
        self._programs, self.executable, self.call, self.entry = programs, executable, call, entry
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
    def _flags(self) -> Array:
        try:
            with jax.transfer_guard_device_to_host("allow"):
                return np.asarray(self._status)
        except (RuntimeError, ValueError) as error:
            self._annotate(error)
            raise

    @cached_property
    def failures(self) -> list[Failure]:
        return self.executable.failures(self._flags)

    @cached_property
    def sizes(self) -> Array:
        return self.executable.measures.read(self._flags)

    @property
    def is_clean(self) -> bool:
        return not self.failures and not self.executable.program.unchecked

    @property
    def saw_only_infs(self) -> bool:
        kinds = {kind for failure in self.failures for kind in failure.kinds}
        return bool(kinds) and kinds <= {"+inf", "-inf"}

    @own_transfers
    def keep_for_later(self) -> None:
        """The caller goes on before the checks are read, and may change the containers that it is given."""
        self._status.copy_to_host_async()
        self.outputs()
        if self.executable.reads_refs:
            self._inputs = self._with_closure(self.call.leaves)

    def outputs(self) -> list[Any]:
        if self._outputs is None:
            self._outputs = jax.tree.leaves(self.outcome)
        return self._outputs

    @own_transfers
    def host_outputs(self) -> tuple[Array, ...] | None:
        """Copies, where a view would keep a later call from donating them."""
        if any(map(is_deleted, self.outputs())):
            return None
        arrays = map(on_host, self.outputs())
        return tuple(map(np.array, arrays) if self.executable.donated else arrays)

    @cached_property
    def _copies(self) -> list[HostCopy] | None:
        if self.entry is None:
            return None
        try:
            copies, is_same = recover(self.entry, self._programs.muted, self._outputs or ())
        except (RuntimeError, ValueError):  # as when the device has no room for a second state
            return None
        self.doubt = self.doubt or (None if is_same else NOT_RECOVERED)
        return copies

    @property
    def has_recovered(self) -> bool:
        """Whether donated arguments have been computed again."""
        return self.entry is not None and "_copies" in vars(self)

    @own_transfers
    def living_call(self) -> StepCall | None:
        """The call, with a new array for each that it has donated. None if its arguments are gone."""
        if (copies := self._copies) is None:
            return None if any(map(is_deleted, self.call.leaves)) else self.call.with_leaves(self.call.leaves)
        donated = self.executable.donated
        leaves = [
            own if at not in donated and isinstance(own, jax.Array) and not own.is_deleted() else host.leaf()
            for at, (own, host) in enumerate(zip(self.call.leaves, copies))
        ]
        return self.call.with_leaves(leaves)

    def leaves(self) -> Sequence[Any] | None:
        """As they were before the call, on the host or the device. None if they are gone."""
        if self._copies is not None:
            return [host.value for host in self._copies]
        return None if any(map(is_deleted, self.call.leaves)) else self.call.leaves

    @own_transfers
    def again(self, executable: Executable) -> "Launch":
        """The same call of another program. The arguments must not be gone."""
        call = self.living_call()
        assert call is not None
        other = Launch(self._programs, executable, call)
        other.__dict__["_copies"], other.history = self._copies, self.history
        is_same = all(map(are_alike, self.host_outputs() or (), other.host_outputs() or ()))
        other.doubt = self.doubt or (None if is_same else _OTHER_RUN)
        return other

    def as_if_of(self, executable: Executable) -> "Launch":
        """For a replay of another program, where the call cannot be made again."""
        other = copy.copy(self)
        other.executable = executable
        return other

    def replay(self, observers: tuple[Observer, ...], is_acquitted: Callable[[Report], bool]) -> Report:
        if (leaves := self.leaves()) is None:
            why = "its arguments have been donated or deleted, so it cannot be replayed"
            return with_sources(unexplained(self.executable.program, self.failures, "XLA", why))
        report = self._explained(leaves, self.host_outputs(), self.failures, observers, is_acquitted)
        return replace(report, outputs=report.outputs and report.outputs[: self.executable.returned])

    def _with_closure(self, leaves: Sequence[Any]) -> list[Any]:
        """The values of all the program's arguments."""
        return dereferenced([*self.executable.constants, *leaves, *self.executable.closed_over_refs])

    @own_transfers
    def _explained(
        self,
        leaves: Sequence[Any],
        outputs: tuple[Array, ...] | None,
        failures: Sequence[Failure],
        observers: tuple[Observer, ...] = (),
        is_acquitted: Callable[[Report], bool] = lambda report: False,
    ) -> Report:
        executable, hosts, policy = self.executable, self.executable.hosts, self._programs.policy
        inputs = self._with_closure(leaves)
        if self._inputs is not None:  # a Ref may have changed since
            inputs = [new if is_deleted(old) else old for old, new in zip(self._inputs, inputs)]
        device, options = executable.device, tuple(self._programs.compiler_options.items())
        run = CompiledRun(
            backend="XLA",
            program=executable.program,
            arrays=arrays_for(executable.module, inputs),
            outputs=outputs,
            failures=failures,
            flushes_subnormals=xla.flushes_subnormals(device.platform),
            callbacks=Callbacks(hosts.for_replay(self._records)),
            runner=None if hosts.keep_records else partial(xla.run_here, device, hosts.muted, options),
            doubt=self.doubt,
        )
        executable.annotate()
        replay = Run(
            executable.module,
            run.arrays,
            limits=self._programs.limits,
            allow=policy.allow,
            observers=observers,
        )
        replay = with_history(replay, self.history())
        return with_sources(explain_run(run, replay, fail_on=policy.fail_on, is_acquitted=is_acquitted))

    def _annotate(self, error: Exception) -> None:
        """A callback that raises, as an ODE solver's does when it gives up, is often reacting to a NaN."""
        if not self.executable.hosts.exist:
            return
        self._outputs = []  # they cannot be read
        if (leaves := self.leaves()) is not None:
            with suppress(NanpassError):
                if (report := self._explained(leaves, None, ())).findings:
                    error.add_note(f"nanpass replayed the call:\n\n{report.render(verbose=True)}")


@own_transfers
def infinite_leaves(leaves: Sequence[Any]) -> frozenset[int]:
    """The positions of the leaves that hold an inf. A sharded array is scanned where it is."""

    def holds_inf(leaf: Any) -> bool:
        if not jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.numpy.floating):
            return False
        if isinstance(leaf, jax.Array) and len(leaf.devices()) > 1:
            return bool(jax.numpy.isinf(leaf).any())
        return bool(np.isinf(np.asarray(leaf)).any())

    if any(map(is_deleted, leaves)):
        return frozenset()
    return frozenset(position for position, leaf in enumerate(dereferenced(leaves)) if holds_inf(leaf))
