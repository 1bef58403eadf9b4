"""Running a module from Python."""

from xdsl.dialects.builtin import ModuleOp

from nanpass.interpreter.entry import find_entry, fit_arguments
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.program import Program
from nanpass.limits import Limits
from nanpass.scalars.elements import Array


def run(
    module: ModuleOp,
    *arrays: object,
    entry: str | None = None,
    flush_subnormals: bool = False,
    limits: Limits | None = None,
) -> tuple[Array, ...]:
    program = Program(find_entry(module, entry), limits)
    return Machine(program, flush_subnormals=flush_subnormals).run_entry(fit_arguments(program.entry, arrays))
