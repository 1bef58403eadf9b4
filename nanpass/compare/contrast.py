"""Holds all that one run left behind against the reference's run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.backends import runner
from nanpass.compare.culprit import Culprit
from nanpass.compare.executions import PRINTED, Execution, Executor
from nanpass.compare.judge import Judge
from nanpass.compare.matching import first_difference
from nanpass.compare.tolerance import Mismatch, Tolerance, are_equal, bad_on_one_side, mismatch, unequal
from nanpass.errors import InputError, NanpassError, ProgramError, UnsupportedError
from nanpass.origins.findings import Finding
from nanpass.origins.kinds import Severity, severity_rank
from nanpass.progress import Progress
from nanpass.scalars.elements import Array


@dataclass(frozen=True, kw_only=True)
class Output:
    """A result that is not equal on the two sides."""

    name: str
    element: Mismatch
    is_bad: bool
    """Whether it has a NaN or an inf on one side only."""
    key: str = field(repr=False)
    """In `Execution.outputs`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Contrast:
    differing: list[Output]
    close: list[Output]
    """Those that are within tolerance."""
    findings: tuple[Finding, ...] = ()
    """Errors and warnings of a kind that the reference does not have."""
    failure: ProgramError | None = None
    is_worse: bool = False
    """Whether the failure or one of the findings counts as a difference."""

    @property
    def differs(self) -> bool:
        return bool(self.differing) or self.is_worse


class Reference:
    def __init__(self, execution: Execution, tolerance: Tolerance, fail_on: str, progress: Progress) -> None:
        if execution.report.outputs is None:
            raise UnsupportedError(f"the reference does not run to its end: {execution.report.failure}")
        if not execution.outputs:
            raise UnsupportedError("the function returns, writes and prints nothing that could be compared")
        self.execution, self.tolerance, self.fail_on = execution, tolerance, fail_on
        self.executor, self.progress = Executor(execution), progress

    @cached_property
    def judge(self) -> Judge | None:
        return Judge(self.execution.graph, self.tolerance) if self.execution.graph else None

    def tried(
        self, module: ModuleOp, unlowered: Callable[[], Operation | None] = lambda: None
    ) -> tuple[Execution, Contrast]:
        """Runs another form of the program. What the passes that finish it get wrong is not its fault."""
        other = self.executor.execute(module, unlowered)
        contrast = self.against(other)
        if (
            contrast.differs
            and other.is_compiled
            and runner.needs_lowering(module)
            and self._differs_compiled
        ):
            try:
                other = self.executor.interpret(module)
            except UnsupportedError as error:
                raise UnsupportedError(
                    f"{error}, and mlir-runner gives other results even for the reference"
                ) from None
            contrast = self.against(other)
        return other, contrast

    @cached_property
    def _differs_compiled(self) -> bool:
        module = self.execution.run.module
        try:
            return runner.can_lower(module) and self.against(self.executor.compile(module)).differs
        except NanpassError:
            return False

    def against(self, other: Execution) -> Contrast:
        own = self.execution.report
        known = {_kind(finding) for finding in own.findings if finding.severity == Severity.ERROR}
        known = {(Severity.WARNING, is_undefined) for _, is_undefined in known} | set(
            map(_kind, own.findings)
        )
        new = tuple(
            it for it in other.report.findings if it.severity != Severity.NOTE and _kind(it) not in known
        )
        failure = None if own.failure else other.report.failure
        is_worse = any(severity_rank(it.severity) <= severity_rank(self.fail_on) for it in new)
        if other.report.outputs is None:
            if own.fails() and not is_worse:  # anything may follow an error
                raise UnsupportedError(f"the run does not reach its end: {other.report.failure}")
            return Contrast(differing=[], close=[], findings=new, failure=other.report.failure, is_worse=True)
        names = self.counterparts(other)
        results = self.against_arrays({name: other.outputs[names[name]] for name in names})
        return Contrast(
            differing=results.differing,
            close=results.close,
            findings=new,
            failure=failure,
            is_worse=is_worse or failure is not None,
        )

    def against_arrays(self, arrays: Mapping[str, Array]) -> Contrast:
        differing: list[Output] = []
        close: list[Output] = []
        for key, expected in self.execution.outputs.items():
            actual = arrays[key]
            if are_equal(expected, actual):
                continue
            is_bad = bool((bad := bad_on_one_side(expected, actual)).any())
            found = bad if is_bad else self._differing(key, actual)
            element = mismatch(expected, actual, found if found.any() else unequal(expected, actual))
            output = Output(name=self.execution.label(key), element=element, is_bad=is_bad, key=key)
            (differing if found.any() else close).append(output)
        return Contrast(differing=sorted(differing, key=lambda output: not output.is_bad), close=close)

    def _differing(self, name: str, actual: Array) -> Array:
        found = self.tolerance.differing(self.execution.outputs[name], actual)
        if found.any() and name != PRINTED and self.judge is not None:
            (node,) = self.execution.nodes(name)
            if node.array.shape == actual.shape:
                return self.judge.differing(node, actual)
        return found

    def counterparts(self, other: Execution) -> dict[str, str]:
        """For each of the reference's outputs, the name of the other's.

        Bufferisation may leave a result in a new argument, or in the argument that it was computed in.
        """
        own = self.execution
        names = {name: name for name in own.outputs if name not in own.returned}
        if len(own.returned) == len(other.returned):
            names |= {name: name for name in own.returned}
        else:
            returned, buffers = list(other.returned), [name for name in other.left if name not in own.left]
            buffers.sort(key=lambda name: int(name.split()[1]) < len(own.run.arrays))  # the new ones first
            for name, array in own.returned.items():
                alike = [it for it in (*returned[:1], *buffers) if other.outputs[it].shape == array.shape]
                agreeing = (it for it in alike if not self._differing(name, other.outputs[it]).any())
                if chosen := next(agreeing, next(iter(alike), None)):
                    names[name] = chosen
                    (returned if chosen in returned else buffers).remove(chosen)
            if returned:
                raise InputError(
                    f"it gives {len(other.returned)} results, and the reference {len(own.returned)}"
                )
        if missing := [name for name in own.outputs if names.get(name) not in other.outputs]:
            raise InputError(f"nothing in it stands for {missing[0]}")
        return names

    def culprit(self, name: str, before: Execution, after: Execution) -> Culprit | None:
        """The op of `after` that spoils this output. `before` agrees with the reference, or is it."""
        if before.graph is None or after.graph is None:
            return None
        judge = self.judge if before is self.execution and self.judge else Judge(before.graph, self.tolerance)
        pairs = zip(*(side.nodes(self.counterparts(side)[name]) for side in (before, after)))
        changed = [(one, two) for one, two in pairs if not are_equal(one.array, two.array)]
        start = min(changed, key=lambda pair: not judge.differs(pair[0], pair[1].array), default=None)
        return start and first_difference(judge, after.graph, start)


def _kind(finding: Finding) -> tuple[str, bool]:
    """Which op makes a NaN changes from pass to pass. That memory is read unwritten does not."""
    return finding.severity, finding.value == "undefined"
