"""Explains what a compiled program's checks saw, by running it again on the interpreter."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from nanpass import api
from nanpass.compiled.compiler_faults import HINT, compiled_origin
from nanpass.errors import LimitError, ProgramError, UnsupportedError
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import peek
from nanpass.ir.functions import is_function
from nanpass.ir.ops import terminators
from nanpass.limits import Limits
from nanpass.origins.findings import Finding
from nanpass.origins.sites import Site
from nanpass.report.numbers import counted
from nanpass.report.report import Report
from nanpass.report.spoilt import Spoilt
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad, mlir_name
from nanpass.scalars.scan import all_finite, first_bad
from nanpass.status import Failure
from nanpass.transforms.compiled.checked_module import CheckedModule

_WORDS = {
    "nan": "a NaN",
    "+inf": "+inf",
    "-inf": "-inf",
    "condition": "a NaN, an inf or a number out of range",
}


@dataclass(frozen=True, kw_only=True)
class CompiledRun:
    backend: str
    program: CheckedModule
    arrays: Sequence[Array]
    outputs: tuple[Array, ...] | None
    failures: Sequence[Failure]
    flushes_subnormals: bool
    callbacks: Callbacks = field(default_factory=Callbacks)


def explain_run(
    run: CompiledRun, module: ModuleOp, entry: str | None = None, limits: Limits | None = None
) -> Report:
    """The replay's report, with the back end's outputs and an error for what the replay did not see."""
    flush, backend = run.flushes_subnormals, run.backend.lower()
    replay = Run(
        module, run.arrays, entry=entry, flush_subnormals=flush, limits=limits, callbacks=run.callbacks
    )
    try:
        report = api.trace(replay)
    except (UnsupportedError, LimitError) as error:
        if not run.failures:
            raise
        why = f"the interpreter cannot replay the program ({error})"
        report = unexplained(run.program, run.failures, run.backend, why)
        return replace(
            report, outputs=run.outputs, run=replace(replay, callbacks=Callbacks(), backend=backend)
        )
    report = replace(report, spoilt=_spoilt(report, run.outputs))
    assert report.run is not None
    if unseen := _unseen_failures(run, report.run):
        why = "the replay on the interpreter cannot explain it"
        extra: Finding | None = _about_check(run.program, unseen, run.backend, why)
    else:
        extra = _about_outputs(run, report.outputs or ())
    if extra is None:
        return replace(report, outputs=run.outputs)
    if not report.fails():  # the search compiles many times, and an error that is explained comes first
        subject = run.program.subjects[unseen[0].check] if unseen else None
        extra = compiled_origin(backend, report.run, run.outputs or (), subject) or extra
    findings = list(report.findings)
    findings.insert(sum(finding.severity == "error" for finding in findings), extra)
    return replace(
        report, findings=tuple(findings), outputs=run.outputs, run=replace(report.run, backend=backend)
    )


def _spoilt(replay: Report, outputs: Sequence[Array] | None) -> Spoilt:
    """By the back end's own results, since a compiler may make or remove a NaN."""
    if outputs is None:
        return replay.spoilt
    bad = ((name, array) for name, array in zip(replay.output_names, outputs) if not all_finite(array))
    names = [name for name, array in bad if name in replay.spoilt.others or np.isnan(widen(array)).any()]
    return Spoilt.of(names, ())


def unexplained(program: CheckedModule, failures: Sequence[Failure], backend: str, why: str) -> Report:
    """The report of a run that cannot be replayed. It names the first check that failed."""
    if not failures:
        raise UnsupportedError(f"only a replay can clear this program, and {why}")
    return Report(findings=(replace(_about_check(program, failures, backend, why), hint=None),), outputs=None)


def failed_check(failure: Failure, backend: str) -> str:
    return f"the compiled check `{failure.label}` saw {_WORDS[failure.kind]} on {backend}"


def _unseen_failures(run: CompiledRun, replay: Run) -> list[Failure]:
    """The checks that failed on the back end, and do not when the interpreter runs the very same program."""
    if not run.failures:
        return []
    try:
        checked = replay.again(module=run.program.module, entry=run.program.name, stops_at_checks=True)
        status = Machine(checked).execute()[-1]
    except ProgramError:
        return []  # the replay has reported it, and anything may follow undefined behaviour
    except (UnsupportedError, LimitError):
        return list(run.failures)
    seen = {failure.check: failure.kind for failure in run.program.failures(peek(status))}
    # An inf, which may be intended, does not explain a NaN.
    return [each for each in run.failures if each.check not in seen or each.kind == "nan" != seen[each.check]]


def _about_check(program: CheckedModule, failures: Sequence[Failure], backend: str, why: str) -> Finding:
    failure, others = failures[0], len(failures) - 1
    message = f"{failed_check(failure, backend)}, and {why}"
    if others:
        message += f"; the same goes for {counted(others, 'more check')}"
    value = "out-of-range" if failure.kind == "condition" else failure.kind
    return _finding(program.subjects[failure.check], value, message)


def _about_outputs(run: CompiledRun, replayed: Sequence[Array]) -> Finding | None:
    """One check covers a whole tensor, so it may fail in both runs while the elements differ."""
    returned = next(terminators(run.program.entry)).operands
    for position, (compiled, interpreted) in enumerate(zip(run.outputs or (), replayed)):
        if not can_be_bad(compiled.dtype) or compiled.shape != interpreted.shape or not first_bad(compiled):
            continue
        only_compiled = ~np.isfinite(compiled) & np.isfinite(interpreted)
        if hit := first_bad(compiled[only_compiled]):
            message = (
                f"the compiled check on result {position} saw {_WORDS[hit[0]]} on {run.backend}, and the "
                "replay on the interpreter cannot explain it: there this element is finite"
            )
            value = returned[position]
            finding = _finding(
                value.op if isinstance(value, OpResult) else run.program.entry, hit[0], message
            )
            return replace(
                finding,
                index=tuple(map(int, np.argwhere(only_compiled)[0])),
                type=mlir_name(compiled.dtype),
                shape=compiled.shape,
                count=int(only_compiled.sum()),
            )
    return None


def _finding(op: Operation, value: str, message: str) -> Finding:
    """The calls that led to a check are not known, and without them neither its layer nor its pass is."""
    site = Site(op)
    name = "argument" if is_function(op) else site.name
    unknown = {"scope": None, "backward": False}
    return Finding.at(site, op=name, severity="error", value=value, message=message, hint=HINT, **unknown)
