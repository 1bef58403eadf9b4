"""Running a module from Python."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import LimitError, ProgramError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.jumps import skips_any
from nanpass.interpreter.parameters import fit_arrays, parameter_results
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Value, peek
from nanpass.limits import Limits
from nanpass.origins.poison import PoisonMachine
from nanpass.origins.tracer import Tracer
from nanpass.reader.runnable import runnable
from nanpass.report.groups import fold, unfold
from nanpass.report.report import Report
from nanpass.report.spoilt import Spoilt
from nanpass.report.wording import finding
from nanpass.scalars.elements import Array

_PARTIAL = (
    "only some iterations were traced, from the compiled run's own state; others may hold more findings"
)


def run(
    module: ModuleOp,
    *arrays: object,
    entry: str | None = None,
    flush_subnormals: bool = False,
    limits: Limits | None = None,
    grid: Sequence[int] | None = None,
) -> tuple[Array, ...]:
    """The results of `entry`: by default `main`, or the only public function.

    A failed check raises `NanCheckError`, and poison that is used or returned `PoisonError`.
    A Triton kernel runs on `grid`, and gives the arrays that it may write.
    """
    module = runnable(module, limits, grid)
    fitted = fit_arrays(find_entry(module, entry), arrays)
    return results_of(Run(module, fitted, entry=entry, flush_subnormals=flush_subnormals, limits=limits))


def results_of(run: Run) -> tuple[Array, ...]:
    """`run`, for nanpass's own use."""
    machine = PoisonMachine(run)
    return _own(machine.finish(machine.execute()), run.arguments)


def explain(
    module: ModuleOp,
    *arrays: object,
    entry: str | None = None,
    flush_subnormals: bool = False,
    limits: Limits | None = None,
    allow: Sequence[str] = (),
    source_roots: Sequence[str | PathLike[str]] = (),
    grid: Sequence[int] | None = None,
) -> Report:
    """Runs `entry` and says where each NaN, inf and bad cast came from and went.

    `allow` names ops, places, scopes or results whose findings are known.
    """
    module = runnable(module, limits, grid)
    fitted = fit_arrays(find_entry(module, entry), arrays)
    patterns = (allow,) if isinstance(allow, str) else tuple(allow)
    run = Run(module, fitted, entry=entry, flush_subnormals=flush_subnormals, limits=limits, allow=patterns)
    return replace(trace(run), source_roots=tuple(map(Path, source_roots)))


def trace(run: Run, *, causes: bool = True, left: dict[int, Array] | None = None) -> Report:
    """`explain`, for nanpass's own use. `left` gets what each memref argument holds at the end."""
    tracer = Tracer(run, finding)
    outputs = tracer.trace()
    outputs = None if outputs is None else _own(outputs, run.arguments)
    if left is not None and outputs is not None:
        left |= {at: peek(tracer.load(it)) for at, it in tracer.living_arguments().items()}
    names = tuple(tracer.result_names)
    spoilt = Spoilt.of([names[at] for at in sorted(tracer.spoilt)], parameter_results(run.program.entry))
    report = Report(
        tracer.findings(), outputs, tracer.failure, spoilt=spoilt, output_names=names, history=run.history
    )
    report = report.allowing(run.allow)
    if skips_any(run.jumps):
        report = replace(report, is_partial=True, untraced_error=tracer.untraced_error(), remarks=(_PARTIAL,))
    if tracer.limit is not None:
        report = _cut_short(report, tracer.limit)
    # A run that went wrong may be saved later, when the caller has filled its arrays with the next batch.
    kept = [_unchanging(array) for array in run.arrays] if report.fails("warning") else run.arrays
    again = run.again(arrays=kept, callbacks=tracer.callbacks.answered())
    report = replace(report, run=replace(again))  # unprepared, since the caller may rewrite the module
    return with_causes(report, again) if causes else report


def with_causes(report: Report, prepared: Run | None = None) -> Report:
    """A report of `trace`, with the cause of each error and warning. `prepared` is its run again."""
    if report.run is None or all(it.severity == "note" and not it.selects for it in report.findings):
        return report
    # A healthy run does not even import these.
    from nanpass.causes.divergence import with_divergence
    from nanpass.causes.loop_onsets import with_onset
    from nanpass.causes.search import find_causes

    run = prepared or report.run.again()
    whole = run.again(jumps=report.run.jumps)
    findings = [with_onset(finding, whole) for finding in find_causes(unfold(report.findings), run)]
    return replace(report, findings=fold(with_divergence(findings, whole)))


def _cut_short(report: Report, limit: LimitError) -> Report:
    """A run that found a fault before the limit has failed. Of any other, nothing can be said."""
    if report.fails("warning"):
        return replace(report, failure=report.failure or ProgramError(str(limit)))
    for first in report.findings[:1]:
        place = f" at {first.locations[0]}" if first.locations else ""
        limit.args = (f"{limit}. Before that, in {first.op}{place}: {first.message}",)
    raise limit


def _unchanging(array: Array) -> Array:
    return array.copy() if array.flags.writeable or _base(array).flags.writeable else array


def _own(results: Sequence[Array], arguments: Sequence[Value]) -> tuple[Array, ...]:
    """Arrays that the caller may write to: no view of a constant, an argument or another result."""
    taken = {id(_base(argument)) for argument in arguments if isinstance(argument, np.ndarray)}
    owned = []
    for result in results:
        base = _base(result)
        fresh = (
            result.flags.writeable
            and base.flags.owndata
            and base.size == result.size
            and id(base) not in taken
        )
        owned.append(result if fresh else np.array(result, order="C"))
        taken.add(id(base))
    return tuple(owned)


def _base(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
