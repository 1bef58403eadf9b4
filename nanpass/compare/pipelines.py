"""Finds the first pass of a dump after which the results differ or a finding appears."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.backends import runner
from nanpass.compare import elided
from nanpass.compare.bisection import first_true
from nanpass.compare.comparison import Comparison, Gap, Sides, stage_name
from nanpass.compare.contrast import Contrast, Reference
from nanpass.compare.dump_stages import GIVE_INPUT, Dump
from nanpass.compare.executions import Execution
from nanpass.compare.programs import COMPILED, agreement, concluded, narrowed, new_fault
from nanpass.errors import InputError, LimitError, NanpassError, ReadError, UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.program import Program
from nanpass.interpreter.rows import find_row
from nanpass.ir.attributes import decoded
from nanpass.ir.exact import ELIDED
from nanpass.ir.functions import is_defined_function, is_function
from nanpass.ir.ops import op_name, walk
from nanpass.limits import Limits
from nanpass.report.numbers import counted

# These bring no new kind of op into a program, or hardly ever.
_ONLY_REMOVE = ("cse", "dce", "symbol-dce", "loop-invariant-code-motion", "canonicalize")


class Pipeline:
    """`start` makes the reference from a module: `given`, or else the first stage that can be run.

    `ready` makes a stage that has been read runnable.
    """

    def __init__(
        self,
        dump: Dump,
        given: ModuleOp | None,
        start: Callable[[ModuleOp], Reference],
        ready: Callable[[ModuleOp], ModuleOp],
        entry: str | None,
        limits: Limits | None,
    ) -> None:
        self._ready = ready
        self._dump, self._given, self._entry, self._limits = dump, given, entry, limits
        self._stages = [saved.stage for saved in dump.stages]
        self._problems: dict[int, str] = {}
        self._contrasts: dict[int, Contrast] = {}
        self._compiled: set[int] = set()
        self._by_text: dict[int, int] = {}
        """Most passes change nothing. For the hash of each text, the first stage that was tried with it."""
        self._unknown_ops: set[str] = set()
        self._first = -1
        """The position of the stage that is the reference. It is -1 for `given`."""
        self.reference = start(given) if given is not None else self._first_that_runs(start)

    def compare(self) -> Comparison:
        later = range(self._first + 1, len(self._stages))
        bad = first_true(later, self._differs)
        if bad is None:  # a later pass may hide what an earlier one did
            bad = next((at for at in later if self._differs(at)), None)
        comparison = self._without_culprit() if bad is None else self._blaming(bad)
        end = len(self._stages) if bad is None else bad
        return replace(comparison, not_run=self._gaps(end))

    def _first_that_runs(self, start: Callable[[ModuleOp], Reference]) -> Reference:
        for at in range(len(self._stages)):
            try:
                reference = start(self._read(at))
            except (ReadError, UnsupportedError, LimitError) as error:
                self._note(at, error)
            else:
                self._first = at
                return reference
        first = stage_name(self._stages[0]) if self._stages else "the first pass"
        why = self._problems.get(0, "it is the input itself")
        raise UnsupportedError(f"no stage of {self._dump.name} can be run. After {first}: {why}")

    def _read(self, at: int) -> ModuleOp:
        saved = self._dump.stages[at]
        text = saved.text() if self._unknown_ops else ""
        for name in self._unknown_ops:  # reading a stage takes far longer
            if name in text and re.search(rf'(?m)^ *(%.*? = )?"?{re.escape(name)}(?![\w.])', text):
                raise UnsupportedError(f"{name} is not supported")
        module = saved.read(self._dump.name, self._limits)
        elided.restore(module, self._given)
        module = self._ready(module)
        if runner.can_lower(module):
            return module
        functions = [op for op in walk(module) if is_function(op)]
        if (
            functions
            and not any(map(is_defined_function, functions))
            and op_name(functions[0]) != "llvm.func"
        ):
            self._unknown_ops.add(name := op_name(functions[0]))
            raise UnsupportedError(f"{name} is not supported")
        with suppress(InputError):  # an unknown op is the reason that the next stages will share
            Program(find_entry(module, self._entry), self._limits)
        return module

    def _note(self, at: int, error: NanpassError) -> None:
        op = getattr(error, "op", None)
        is_unknown = op is not None and not find_row(op_name(op)).runs and not is_function(op)
        if op is not None and is_unknown and not runner.can_lower(op):
            self._unknown_ops.add(op_name(op))
        self._problems[at] = str(error).partition("\n")[0]

    def _tried(self, at: int) -> tuple[Execution, Contrast]:
        self.reference.progress.detail = f"running stage {at + 1:,} of {len(self._stages):,}"
        module = self._read(at)
        execution, contrast = self.reference.tried(module, partial(self._unlowered_entry, at))
        given = self._given if contrast.differs and self._is_elided(at) else None
        if given is not None and elided.foldable(module) < elided.foldable(given):
            raise ReadError("a pass may have folded an op into a constant that the dump has left out")
        return execution, contrast

    def _is_elided(self, at: int) -> bool:
        return any(mark in self._dump.stages[at].text() for mark in (ELIDED, "constant({...})"))

    def _unlowered_entry(self, at: int) -> Operation | None:
        """An `llvm.func` does not say what its pointers point to."""
        name = decoded(self.reference.execution.entry, "sym_name")
        header = re.compile(
            rf'(?m)^ *(func\.func .*@"?{re.escape(name)}"?\(|"func\.func".*"{re.escape(name)}")'
        )
        for saved in reversed(self._dump.stages[self._first + 1 : at]):
            with suppress(NanpassError):
                if header.search(saved.text()):
                    return find_entry(saved.read(self._dump.name, self._limits), name)
        return None

    def _differs(self, at: int) -> bool | None:
        if at not in self._contrasts and at not in self._problems:
            try:
                same = self._by_text.setdefault(hash(self._dump.stages[at].text()), at)
                if same in self._problems:
                    self._problems[at] = self._problems[same]
                elif same in self._contrasts:
                    self._contrasts[at] = self._contrasts[same]
                    self._compiled |= {at} if same in self._compiled else set()
                else:
                    execution, self._contrasts[at] = self._tried(at)
                    self._compiled |= {at} if execution.is_compiled else set()
            except NanpassError as error:
                self._note(at, error)
        return self._contrasts[at].differs if at in self._contrasts else None

    def _blaming(self, bad: int) -> Comparison:
        good = max((at for at in self._contrasts if at < bad), default=self._first)
        # Its findings must have this stage's lines, not those of one with the same text.
        after, contrast = self._tried(bad)
        before = self.reference.execution if good == self._first else self._tried(good)[0]
        what = "the results first differ" if contrast.differing else new_fault(contrast)
        stage, remarks = self._stages[bad], list[str]()
        where = stage_name(stage)
        if bad - good > 1:
            where = f"one of {bad - good:,} passes, from {stage_name(self._stages[good + 1])} to {where}"
        if stage.name is not None and not self._dump.stages[bad].is_gapless:
            since = stage_name(self._stages[good]) if good >= 0 else "the input"
            if stage.name in _ONLY_REMOVE and bad - good == 1 and _kinds(after) - _kinds(before):
                where += f", or a pass that is not shown, between {since} and it"
            else:
                remarks.append(
                    "if the dump has only some passes, the fault may be in one that is not shown, "
                    f"between {since} and this one"
                )
        if after.is_compiled:
            remarks.append(f"this stage {COMPILED}")
        if self._is_elided(bad):
            remarks.append(
                "its large constants are the input's, matched by type and by the order of their uses"
            )
        message = f"{what} after {where}"
        comparison = narrowed(self.reference, contrast, before, after, Sides.of(None, is_dump=True), message)
        return replace(comparison, message=message, stage=stage, remarks=(*comparison.remarks, *remarks))

    def _without_culprit(self) -> Comparison:
        stages = self._stages
        start = stages[self._first] if self._first >= 0 else None
        remarks = self._limits_of_the_dump()
        if not self._contrasts:
            is_alone = len(stages) == self._first + 1
            why = "the dump has no other stage" if is_alone else "no other stage could be run"
            what = (
                f"the stage at line {start.line}"
                if start and not start.file
                else "the first stage"
                if start
                else "the input"
            )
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
        elif self._dump.unseen_output is not None:
            message = (
                f"the results agree until {self._dump.unseen_output}, the last pass, which cannot be checked"
            )
        else:
            agree = agreement(self.reference, self._contrasts[last], Sides.of(None))
            return replace(
                comparison, message=f"no difference in {count}. In the last, {agree}", remarks=remarks
            )
        return replace(comparison, verdict="unknown", message=message, remarks=remarks)

    def _limits_of_the_dump(self) -> tuple[str, ...]:
        dump, remarks = self._dump, []
        if self._first >= 0 and dump.unseen_input is not None:
            remarks.append(
                f"the dump does not show what {dump.unseen_input} was given. To check it too, {GIVE_INPUT}"
            )
        if dump.unseen_output is not None:
            remarks.append(
                f"the dump does not show what {dump.unseen_output} made; add --mlir-print-ir-after-all"
            )
        if self._compiled:
            remarks.append(f"{counted(len(self._compiled), 'stage')} {COMPILED}")
        return tuple(remarks)

    def _gaps(self, end: int) -> tuple[Gap, ...]:
        """The stages before `end` that were tried and could not be run."""
        runs = (list(run) for failed, run in groupby(range(end), self._problems.__contains__) if failed)
        return tuple(
            Gap(stages=tuple(self._stages[at] for at in run), reason=self._problems[run[0]]) for run in runs
        )


def _kinds(execution: Execution) -> set[str]:
    return {name for name in map(op_name, walk(execution.run.module)) if not name.endswith("constant")}
