"""Finds the first pass of a dump after which the results differ or a finding appears."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from xdsl.dialects.builtin import ModuleOp

from nanpass.compare.bisection import first_true
from nanpass.compare.comparison import Comparison, Gap, Sides, stage_name
from nanpass.compare.contrast import Contrast, Reference
from nanpass.compare.dump_sections import sections
from nanpass.compare.dump_stages import MODULE_SCOPE, read_lines, snapshots
from nanpass.compare.executions import Execution, execute_like
from nanpass.compare.programs import agreement, concluded, new_fault
from nanpass.errors import InputError, LimitError, NanpassError, ReadError, UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.program import Program
from nanpass.interpreter.rows import find_row
from nanpass.ir.functions import is_defined_function, is_function
from nanpass.ir.ops import op_name, walk
from nanpass.limits import Limits
from nanpass.report.numbers import counted

_GIVE_INPUT = "name the pipeline's input before the dump"


class Pipeline:
    """`start` makes the reference from a module: `given`, or else the first stage that can be run."""

    def __init__(
        self,
        text: str,
        name: str,
        given: ModuleOp | None,
        start: Callable[[ModuleOp], Reference],
        entry: str | None,
        limits: Limits | None,
    ) -> None:
        self._name, self._limits, self._sections = name, limits, sections(text)
        self._entry = entry
        self._snapshots = list(snapshots(self._sections, entry, given))
        self._problems: dict[int, str] = {}
        self._contrasts: dict[int, Contrast] = {}
        self._by_text: dict[int, int] = {}
        """Most passes change nothing. For the hash of each text, the first stage that was tried with it."""
        self._unknown_ops: set[str] = set()
        self._first = -1
        """The position of the stage that is the reference. It is -1 for `given`."""
        self.reference = start(given) if given is not None else self._first_that_runs(start)

    def compare(self) -> Comparison:
        later = range(self._first + 1, len(self._snapshots))
        bad = first_true(later, self._differs)
        if bad is None:  # a later pass may hide what an earlier one did
            bad = next((at for at in later if self._differs(at)), None)
        comparison = self._without_culprit() if bad is None else self._blaming(bad)
        end = len(self._snapshots) if bad is None else bad
        return replace(comparison, not_run=self._gaps(end))

    def _first_that_runs(self, start: Callable[[ModuleOp], Reference]) -> Reference:
        for at in range(len(self._snapshots)):
            try:
                reference = start(self._read(at))
            except (ReadError, UnsupportedError, LimitError) as error:
                self._note(at, error)
            else:
                self._first = at
                return reference
        first = stage_name(self._snapshots[0].stage) if self._snapshots else "the first pass"
        why = self._problems.get(0, "it is the input itself")
        raise UnsupportedError(f"no stage of {self._name} can be run. After {first}: {why}")

    def _read(self, at: int) -> ModuleOp:
        lines = self._snapshots[at].lines()
        text = "\n".join(line.text for line in lines)
        for name in self._unknown_ops:  # reading a stage takes far longer
            if name in text and re.search(rf'(?m)^ *(%.*? = )?"?{re.escape(name)}(?![\w.])', text):
                raise UnsupportedError(f"{name} is not supported")
        module = read_lines(lines, self._name, self._limits)
        functions = [op for op in walk(module) if is_function(op)]
        if functions and not any(map(is_defined_function, functions)):
            self._unknown_ops.add(name := op_name(functions[0]))
            raise UnsupportedError(f"{name} is not supported")
        with suppress(InputError):  # an unknown op is the reason that the next stages will share
            Program(find_entry(module, self._entry), self._limits)
        return module

    def _note(self, at: int, error: NanpassError) -> None:
        op = getattr(error, "op", None)
        if op is not None and not find_row(op_name(op)).runs and not is_function(op):
            self._unknown_ops.add(op_name(op))
        self._problems[at] = str(error).partition("\n")[0]
        snapshot = self._snapshots[at]
        if isinstance(error, ReadError) and snapshot.module is None and not snapshot.own.has_failed:
            self._problems[at] += f". The dump shows only functions here, so {_GIVE_INPUT}, or {MODULE_SCOPE}"

    def _execute(self, at: int) -> Execution:
        if at == self._first:
            return self.reference.execution
        return execute_like(self.reference.execution, self._read(at))

    def _differs(self, at: int) -> bool | None:
        if at not in self._contrasts and at not in self._problems:
            try:
                text = tuple(line.text for line in self._snapshots[at].lines())
                same = self._by_text.setdefault(hash(text), at)
                if same in self._problems:
                    self._problems[at] = self._problems[same]
                elif same in self._contrasts:
                    self._contrasts[at] = self._contrasts[same]
                else:
                    self._contrasts[at] = self.reference.against(self._execute(at))
            except NanpassError as error:
                self._note(at, error)
        return self._contrasts[at].differs if at in self._contrasts else None

    def _blaming(self, bad: int) -> Comparison:
        good = max((at for at in self._contrasts if at < bad), default=self._first)
        after = self._execute(bad)  # its findings have this stage's lines, and not those of one with its text
        contrast, stage = self.reference.against(after), self._snapshots[bad].stage
        name = next((output.key for output in contrast.differing), None)
        culprit = self.reference.culprit(name, self._execute(good), after) if name else None
        comparison = concluded(self.reference, contrast, culprit, Sides.of(None, is_dump=True))
        what = "the results first differ" if contrast.differing else new_fault(contrast)
        where = stage_name(stage)
        if bad - good > 1:
            earliest = stage_name(self._snapshots[good + 1].stage)
            where = f"one of {bad - good:,} passes, from {earliest} to {where}"
        return replace(comparison, message=f"{what} after {where}", stage=stage)

    def _without_culprit(self) -> Comparison:
        stages = [snapshot.stage for snapshot in self._snapshots]
        start = stages[self._first] if self._first >= 0 else None
        remarks = self._limits_of_the_dump()
        if not self._contrasts:
            is_alone = len(stages) == self._first + 1
            why = "the dump has no other stage" if is_alone else "no other stage could be run"
            what = f"the stage at line {start.line}" if start else "the input"
            message = f"nothing can be compared with {what}: {why}"
            return Comparison(verdict="unknown", message=message, remarks=remarks)
        last = max(self._contrasts)
        comparison = concluded(self.reference, self._contrasts[last], None, Sides.of(None))
        count = counted(len(self._contrasts), "stage")
        errors = tuple(it for it in self.reference.execution.report.findings if it.severity == "error")
        if start is not None and start.name is not None and errors:
            message = (
                f"an error is already there after {stage_name(start)}, the first stage that could be run"
            )
            return Comparison(verdict="unknown", message=message, findings=errors, remarks=remarks)
        remarks = (*comparison.remarks, *remarks)
        if last < len(stages) - 1:
            known = next((stage for stage in stages[last::-1] if stage.name), stages[last])
            message = f"the results agree up to {stage_name(known)}, but no later stage could be run"
        elif start is not None and self._first > 0:
            message = f"the results agree from {stage_name(start)} on, but no earlier stage could be run"
        else:
            agree = agreement(self.reference, self._contrasts[last], Sides.of(None))
            return replace(
                comparison, message=f"no difference in {count}. In the last, {agree}", remarks=remarks
            )
        return replace(comparison, verdict="unknown", message=message, remarks=remarks)

    def _limits_of_the_dump(self) -> tuple[str, ...]:
        first, last = self._sections[0], self._sections[-1]
        remarks = []
        if self._first >= 0 and not first.is_before:
            remarks.append(
                f"the dump does not show what {first.pass_name} was given. To check it too, "
                f"{_GIVE_INPUT}, or add --mlir-print-ir-before-all"
            )
        if last.is_before:
            remarks.append(
                f"the dump does not show what {last.pass_name} made; add --mlir-print-ir-after-all"
            )
        return tuple(remarks)

    def _gaps(self, end: int) -> tuple[Gap, ...]:
        """The stages before `end` that were tried and could not be run."""
        runs = (list(run) for failed, run in groupby(range(end), self._problems.__contains__) if failed)
        return tuple(
            Gap(stages=tuple(self._snapshots[at].stage for at in run), reason=self._problems[run[0]])
            for run in runs
        )
