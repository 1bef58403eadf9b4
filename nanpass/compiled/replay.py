"""Explains what a compiled program's checks saw, by running it again on the interpreter."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.ir import Operation, OpResult

from nanpass import api
from nanpass.compare.tolerance import bad_on_one_side
from nanpass.compiled.compiler_faults import HINT, compiled_origin
from nanpass.compiled.flat_program import FlatProgram, is_long_loop
from nanpass.compiled.pieces import Pieces, Runner
from nanpass.compiled.retracing import Trail, retrace
from nanpass.errors import BackendError, LimitError, ProgramError, UnsupportedError
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.jumps import LOOP, Carried, name_of, straight_to
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.parameters import named_results
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import peek
from nanpass.ir.functions import is_function
from nanpass.ir.ops import op_name, terminators, walk
from nanpass.limits import Limits
from nanpass.origins.findings import Finding
from nanpass.origins.sites import Site
from nanpass.report.groups import unfold
from nanpass.report.numbers import counted
from nanpass.report.report import Report, matches
from nanpass.report.spoilt import Spoilt
from nanpass.scalars.closeness import are_alike
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, can_be_bad, mlir_name
from nanpass.scalars.scan import all_finite, first_bad
from nanpass.status import Failure
from nanpass.transforms.compiled.allowed import AllowedOrigin
from nanpass.transforms.compiled.checked_module import CheckedModule

_WORDS = {
    "nan": "a NaN",
    "+inf": "+inf",
    "-inf": "-inf",
    "condition": "a NaN, an inf or a number out of range",
}
_MOST_SOUGHT = 4
_FROM_THE_START = "the loops were replayed from their start, and a chaotic one may take another course"
_UNCONFIRMED = (
    "the loop is chaotic, and no finite result confirms that it took the same course when run again"
)
_DIFFERS = "the replay's results differ from the compiled run's, and its iterations and values may too"


@dataclass(frozen=True, kw_only=True)
class CompiledRun:
    backend: str
    program: CheckedModule
    arrays: Sequence[Array]
    outputs: tuple[Array, ...] | None
    failures: Sequence[Failure]
    flushes_subnormals: bool
    callbacks: Callbacks = field(default_factory=Callbacks)
    runner: Runner | None = None
    """Compiles and runs a piece of the program as the whole was."""
    doubt: str | None = None
    """Why `arrays` may not be what the run was given."""


def explain_run(
    run: CompiledRun,
    replay: Run,
    *,
    fail_on: str = "error",
    is_acquitted: Callable[[Report], bool] = lambda report: False,
) -> Report:
    """The replay's report, with the back end's outputs and an error for what the replay did not see.

    A replay of some iterations of a loop can show a fault, but not that there is none. If it shows none,
    `is_acquitted` is asked whether something else rules one out. Only if not are all iterations replayed.
    """
    replay = replace(replay, flush_subnormals=run.flushes_subnormals, callbacks=run.callbacks)
    try:
        return _explained(run, replay, fail_on, is_acquitted)
    except (UnsupportedError, LimitError) as error:
        if not run.failures:
            raise
        why = f"the interpreter cannot replay the program ({error})"
        report = unexplained(run.program, run.failures, run.backend, why)
        held = replace(replay, callbacks=Callbacks(), backend=run.backend.lower(), observers=())
        return replace(report, outputs=run.outputs, run=held)


def _explained(run: CompiledRun, replay: Run, fail_on: str, is_acquitted: Callable[[Report], bool]) -> Report:
    if not any(map(is_long_loop, walk(run.program.module))):
        return _completed(run, api.trace(replay, causes=False), run.doubt)
    try:
        trail, near = _near_faults(run, replay)
    except (UnsupportedError, BackendError) as error:
        return _remarked(_whole(run, replay, is_acquitted), f"{_FROM_THE_START}: {error}")
    is_same_run = trail.results is None or _is_same_run(run, trail.results)
    doubt = run.doubt or (None if is_same_run else _DIFFERS)
    # A whole replay has more to say, if it comes to the same.
    if trail.is_short and not trail.is_chaotic and doubt is None:
        whole = api.trace(replay.again(observers=replay.observers), causes=False)
        if _have_same_faults(near, whole) and have_same_bad_elements(run.outputs, whole.outputs):
            return _completed(run, whole, None, trail)
    if (near.is_partial or doubt is not None) and not near.fails(fail_on) and is_acquitted(near):
        return replace(_with_causes(near, doubt, trail), outputs=run.outputs)
    report = _completed(run, near, doubt, trail)
    if not report.is_partial or report.fails(fail_on):
        is_unconfirmed = doubt is None and trail.is_chaotic and not trail.has_witness
        return _remarked(report, _UNCONFIRMED) if is_unconfirmed else report
    if trail.longest > (limits := replay.limits or Limits()).max_loop_steps:
        raise limits.exceeded("max_loop_steps", "only all the iterations of a long loop could explain it")
    return _whole(run, replay)


def _remarked(report: Report, remark: str) -> Report:
    return replace(report, remarks=(*report.remarks, remark)) if report.fails("warning") else report


def _near_faults(run: CompiledRun, replay: Run) -> tuple[Trail, Report]:
    """A replay of the iterations in which the compiled run went bad, and of a few around them."""
    if run.runner is None:
        raise UnsupportedError("no part of this program can be run again by itself")
    carried = {name_of(op): len(op.results) for op in walk(replay.module) if op_name(op) == LOOP}
    is_finished = run.outputs is not None or bool(run.failures)
    pieces, sought = Pieces(FlatProgram(run.program.entry), run.runner), list[Carried]()
    while True:
        trail = retrace(pieces, run.arrays, carried, sought, to_end=is_finished)
        # A run that was stopped, as a solver is that gives up, may have been dropping NaNs to the last.
        jumps = trail.near if is_finished else trail.leading_to([()])
        report = api.trace(replace(replay, jumps=jumps), causes=False)
        # The first bad element of a value may be harmless, and a later one not.
        element = report.untraced_error
        is_open = element is not None and not report.fails() and not any(it.allowed for it in report.findings)
        if element is None or not is_open:
            return trail, report
        if len(sought) == _MOST_SOUGHT or any(it[:2] == element[:2] for it in sought):
            trail.note_spreading(element)  # the element that was sought came from another beside it
            return trail, api.trace(replace(replay, jumps=trail.near), causes=False)
        sought.append(element)


def _whole(
    run: CompiledRun, replay: Run, is_acquitted: Callable[[Report], bool] = lambda report: False
) -> Report:
    report = api.trace(replay, causes=False)
    is_alike = all(map(are_alike, run.outputs or (), report.outputs or ()))
    if not is_alike and not report.fails() and is_acquitted(report):
        return replace(_with_causes(report, _DIFFERS, None), outputs=run.outputs)
    return _completed(run, report, run.doubt or (None if is_alike else _DIFFERS))


def _is_same_run(run: CompiledRun, results: Sequence[Array]) -> bool:
    failures = run.program.failures(results[-1]) if run.program.subjects else []
    return failures == list(run.failures) and all(map(are_alike, run.outputs or (), results))


def _have_same_faults(first: Report, second: Report) -> bool:
    def faults(report: Report) -> list[object]:
        failing = (it for it in report.findings if it.severity != "note" or it.allowed)
        return [(it.severity, it.op, it.locations, it.value, it.iterations, it.index) for it in failing]

    def operands(report: Report) -> list[Array]:
        evidence = (it.evidence for it in report.findings if it.severity != "note" and it.evidence)
        return [np.asarray(operand) for each in evidence for operand in each.element.operands]

    return faults(first) == faults(second) and all(map(are_alike, operands(first), operands(second)))


def have_same_bad_elements(first: Sequence[Array] | None, second: Sequence[Array] | None) -> bool:
    return not any(bad_on_one_side(*pair).any() for pair in zip(first or (), second or ()))


def _completed(run: CompiledRun, report: Report, doubt: str | None, trail: Trail | None = None) -> Report:
    """`doubt` says why the replay may not be of the run that happened."""
    if doubt is None:
        return _with_unseen(run, _with_causes(report, None, trail), trail, may_search=True)
    return _with_causes(_with_unseen(run, report, trail, may_search=False), doubt, trail)


def _with_causes(report: Report, doubt: str | None, trail: Trail | None) -> Report:
    """They are looked for in the iterations of the origins, and only then in some before."""
    if doubt is not None:
        return _remarked(report, f"{doubt}, so no cause is given")
    if trail is None or report.run is None or not report.run.jumps:
        return api.with_causes(report)
    run = report.run
    places = [finding.iterations for finding in report.findings if finding.severity != "note"]
    first = min((place[0] if place else math.inf for place in places), default=0)
    found = api.with_causes(report, run.again(jumps=straight_to(run.jumps, first)))
    if far := [finding.iterations for finding in unfold(found.findings) if finding.no_cause]:
        run = replace(run, jumps=trail.leading_to(far))
        found = api.with_causes(replace(report, run=run), run.again(jumps=straight_to(run.jumps, first)))
    return found


def _with_unseen(run: CompiledRun, report: Report, trail: Trail | None, *, may_search: bool) -> Report:
    report = replace(report, spoilt=_spoilt(report, run.outputs))
    # The tracer can only name the loop in which the compiled run has a bad element, and the replay none.
    in_loop = next((it for it in report.findings if it.op == LOOP and it.severity == "error"), None)
    report = replace(report, findings=tuple(it for it in report.findings if it is not in_loop))
    replay = report.run
    assert replay is not None
    # A report that says it is partial need not account for every check.
    unseen = [] if report.is_partial and report.fails() else _unseen_failures(run, replay)
    if unseen:
        why = "the replay on the interpreter cannot explain it"
        extra: Finding | None = _about_check(run.program, unseen, run.backend, why)
    else:
        extra = _about_outputs(run, report.outputs or (), named_results(run.program.entry, replay.allow))
    if (extra := in_loop or extra) is None:
        return replace(report, outputs=run.outputs)
    # The search compiles many times, and an error that is explained comes first.
    if may_search and not report.fails():
        subject = run.program.subjects[unseen[0].check] if unseen else None
        extra = _compiled_origin(run, replay, subject, trail) or extra
    findings = list(report.findings)
    findings.insert(sum(finding.severity == "error" for finding in findings), extra)
    replay = replace(replay, backend=run.backend.lower(), jumps={})
    whole = replace(report, findings=tuple(findings), outputs=run.outputs, run=replay, is_partial=False)
    return replace(
        whole.allowing(replay.allow), is_partial=report.is_partial
    )  # the caller goes on if it passes


def _compiled_origin(
    run: CompiledRun, replay: Run, subject: Operation | None, trail: Trail | None
) -> Finding | None:
    backend = run.backend.lower()
    if trail is not None and (bad := trail.first_bad) is not None:
        body = replay.of_part(bad.body.function, bad.arrays).again(arrays=bad.arrays)
        if found := compiled_origin(backend, body, bad.results, subject):
            return replace(found, iterations=(*bad.iterations, *found.iterations))
    if trail is None or trail.is_short:
        return compiled_origin(backend, replay.again(jumps={}), run.outputs or (), subject)
    return None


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
        checked = replay.again(
            module=run.program.module, entry=run.program.name, stops_at_checks=True, jumps=replay.jumps
        )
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


def _about_outputs(run: CompiledRun, replayed: Sequence[Array], allowed: Collection[int]) -> Finding | None:
    """One check covers a whole tensor, so it may fail in both runs while the elements differ."""
    returned = next(terminators(run.program.entry)).operands
    for position, (compiled, interpreted) in enumerate(zip(run.outputs or (), replayed)):
        if position in allowed or not can_be_bad(compiled.dtype) or compiled.shape != interpreted.shape:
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


def allowed_origins(report: Report) -> frozenset[AllowedOrigin]:
    """Those that are allowed for where they are, and not just for the result that they reach."""
    patterns = report.run.allow if report.run else ()
    allowed = (
        it for it in report.findings if it.allowed and any(matches(it, pattern) for pattern in patterns)
    )
    return frozenset(AllowedOrigin(it.op, it.locations, it.scope) for it in allowed)
