"""Compiles a module with its checks, runs it, and replays it if one fails."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass import api
from nanpass.backends.compiler import Compiler
from nanpass.backends.requirements import refuse_unsupported, require_backend
from nanpass.compiled.replay import (
    CompiledRun,
    allowed_origins,
    explain_run,
    failed_check,
    have_same_bad_elements,
)
from nanpass.errors import BackendError, LimitError, NanCheckError, ProgramError, UnsupportedError
from nanpass.history.series import History
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import fit_arrays, named_results
from nanpass.interpreter.program import Program
from nanpass.interpreter.run import Observer, Run
from nanpass.limits import Limits
from nanpass.report.report import Report
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import first_bad
from nanpass.transforms.compiled.checked_module import CheckedModule, with_own_checks, with_watches


def explain_compiled(
    module: ModuleOp,
    arrays: Sequence[object],
    *,
    backend: str,
    entry: str | None = None,
    limits: Limits | None = None,
    allow: Sequence[str] = (),
    observers: tuple[Observer, ...] = (),
    history: History | None = None,
) -> Report:
    """`nanpass.explain` on "xla" or "iree". Notes are reported only if something else causes a replay."""
    function, fitted = _prepare(module, arrays, backend, entry, limits)
    infinite = [position for position, array in enumerate(fitted) if first_bad(array, nan=False)]
    checked = partial(
        with_watches, function, infinite_arguments=infinite, allowed_results=named_results(function, allow)
    )
    with Compiler(backend) as compiler:
        run, stopped = _run(checked(warnings=True), fitted, compiler)
        if not (run.failures or run.program.unchecked or stopped):
            return Report(findings=(), outputs=run.outputs)

        def is_acquitted(report: Report) -> bool:
            """Of errors, if it has a warning to show. Else of all that is not allowed."""
            has_warning = report.fails("warning")
            program = checked(warnings=not has_warning, pessimistic=True, allowed=allowed_origins(report))
            again, stopped = _run(program, fitted, compiler)
            return not (again.failures or program.unchecked or stopped) and have_same_bad_elements(
                run.outputs, again.outputs
            )

        replay = Run(
            module,
            fitted,
            entry=entry,
            limits=limits,
            allow=tuple(allow),
            observers=observers,
            history=history,
        )
        report = explain_run(run, replay, is_acquitted=is_acquitted)
    if stopped is not None and not report.fails():
        raise stopped
    return report


def run_first(
    module: ModuleOp,
    arrays: Sequence[object],
    *,
    backend: str,
    entry: str | None = None,
    limits: Limits | None = None,
) -> tuple[tuple[Array, ...] | None, ProgramError | None]:
    """Runs the checks that the module holds. Gives the back end's outputs, and the first failure."""
    function, fitted = _prepare(module, arrays, backend, entry, limits)
    with Compiler(backend) as compiler:
        run, stopped = _run(with_own_checks(function), fitted, compiler)
    if not run.failures and stopped is None:
        return run.outputs, None
    why = "the replay on the interpreter cannot explain it"
    try:
        # The device keeps no index.
        api.run(module, *fitted, entry=entry, flush_subnormals=run.flushes_subnormals, limits=limits)
    except ProgramError as error:
        if stopped or not isinstance(error, NanCheckError) or error.label == run.failures[0].label:
            return run.outputs, error
    except (UnsupportedError, LimitError) as error:
        why = f"the interpreter cannot replay the program ({error})"
    if stopped is not None:
        raise stopped
    return run.outputs, ProgramError(f"{failed_check(run.failures[0], run.backend)}, and {why}")


def _prepare(
    module: ModuleOp, arrays: Sequence[object], backend: str, entry: str | None, limits: Limits | None
) -> tuple[Operation, list[Array]]:
    require_backend(backend)
    function = find_entry(module, entry)
    refuse_unsupported(backend, function)
    with suppress(UnsupportedError):  # a back end knows ops that the interpreter does not
        Program(function, limits)  # refuses a tensor that is too large
    return function, fit_arrays(function, arrays)


def _run(
    program: CheckedModule, arrays: Sequence[Array], compiler: Compiler
) -> tuple[CompiledRun, BackendError | None]:
    outcome = compiler.run(program, arrays)
    run = CompiledRun(
        backend=compiler.backend.upper(),
        program=program,
        arrays=arrays,
        outputs=None if outcome.stopped else outcome.results,
        failures=(),
        flushes_subnormals=outcome.flushes_subnormals,
        runner=compiler.run_job if compiler.backend == "xla" and not outcome.stopped else None,
    )
    if outcome.stopped is not None:
        return run, BackendError(outcome.stopped)
    if program.subjects:
        run = replace(run, outputs=outcome.results[:-1], failures=program.failures(outcome.results[-1]))
    return run, None
