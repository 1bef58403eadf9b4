"""Compiles modules on a back end and runs them, all in one child process."""

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Operation

from nanpass.backends.iree_form import rewrite_for_iree
from nanpass.backends.jobs import Job, Outcome
from nanpass.backends.process import execute, new_child
from nanpass.backends.requirements import refuse_unsupported
from nanpass.errors import BackendError
from nanpass.ir.functions import signature
from nanpass.reader import to_text
from nanpass.scalars.elements import Array
from nanpass.transforms.compiled.checked_module import CheckedModule, with_own_checks


class Compiler:
    def __init__(self, backend: str) -> None:
        self.backend, self._child = backend, new_child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.stop()

    def run(self, program: CheckedModule, arrays: Sequence[Array]) -> Outcome:
        """This may rewrite the module, which is a copy."""
        if self.backend == "iree":
            rewrite_for_iree(program.module, program.entry)
        job = Job(to_text(program.module, generic=True), program.name, arrays)
        return execute(self.backend, job, self._child)

    def run_job(self, job: Job) -> tuple[Array, ...]:
        outcome = execute(self.backend, job, self._child)
        if outcome.stopped is not None:
            raise BackendError(outcome.stopped)
        return outcome.results

    def results(self, function: Operation, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """What the function gives, with no check added."""
        refuse_unsupported(self.backend, function)
        outcome = self.run(with_own_checks(function), arrays)
        if outcome.stopped is not None:
            raise BackendError(outcome.stopped)
        return outcome.results[: len(signature(function).outputs)]
