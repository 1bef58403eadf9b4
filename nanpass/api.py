"""Running a module from Python."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nanpass.interpreter.entry import find_entry, fit_arguments
from nanpass.interpreter.machine import Observer
from nanpass.interpreter.program import Program
from nanpass.interpreter.values import Value
from nanpass.limits import Limits
from nanpass.origins.poison import PoisonMachine
from nanpass.origins.tracer import Tracer
from nanpass.report.report import Report
from nanpass.report.wording import finding
from nanpass.scalars.elements import Array


def run(
    module: ModuleOp,
    *arrays: object,
    entry: str | None = None,
    flush_subnormals: bool = False,
    limits: Limits | None = None,
    observer: Observer | None = None,
) -> tuple[Array, ...]:
    """The results of `entry`: by default `main`, or the only public function.

    A failed check raises `NanCheckError`, and poison that is used or returned `PoisonError`.
    `observer` serves the command line and is not public.
    """
    program = Program(find_entry(module, entry), limits)
    arguments = fit_arguments(program.entry, arrays)
    machine = PoisonMachine(program, flush_subnormals=flush_subnormals, observer=observer)
    return _own(machine.finish(machine.run_entry(arguments)), arguments)


def explain(
    module: ModuleOp,
    *arrays: object,
    entry: str | None = None,
    flush_subnormals: bool = False,
    limits: Limits | None = None,
    allow: Sequence[str] = (),
    source_roots: Sequence[str | PathLike[str]] = (),
    observer: Observer | None = None,
) -> Report:
    """Runs `entry` and says where each NaN, inf and bad cast came from and went.

    `allow` names ops or places whose findings are known.
    `observer` serves the command line and is not public.
    """
    program = Program(find_entry(module, entry), limits)
    arguments = fit_arguments(program.entry, arrays)
    tracer = Tracer(program, flush_subnormals=flush_subnormals, observer=observer)
    outputs = tracer.trace(arguments)
    with np.errstate(all="ignore"):
        findings = tuple(map(finding, tracer.ledger.verdicts()))
    outputs = None if outputs is None else _own(outputs, arguments)
    report = Report(findings, outputs, tracer.failure, tuple(map(Path, source_roots)))
    return report.allowing([allow] if isinstance(allow, str) else allow)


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
