"""A run: all that a machine is started with."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TextIO

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from nanpass.history.series import History
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.jumps import Jumps
from nanpass.interpreter.parameters import fit_arguments
from nanpass.interpreter.program import Program
from nanpass.interpreter.values import Value
from nanpass.ir.attributes import decoded
from nanpass.limits import Limits
from nanpass.scalars.elements import Array

# Called after each op that has results: with the op, the calls that led to it, its operands and its results.
Observer = Callable[[Operation, tuple[Operation, ...], Sequence[Value], Sequence[Value]], None]


@dataclass(frozen=True, eq=False)
class Run:
    """Any machine finds the same on it, however often it is started: `Machine(run).execute()`."""

    module: ModuleOp
    arrays: Sequence[Array]
    _: KW_ONLY
    entry: str | None = None
    flush_subnormals: bool = False
    limits: Limits | None = None
    callbacks: Callbacks = field(default_factory=Callbacks)
    output: TextIO | None = field(default_factory=lambda: sys.stdout)
    """Takes what the program prints. None drops it."""
    observers: tuple[Observer, ...] = ()
    stops_at_checks: bool = True
    """Whether a failed check ends the run. The tracer always goes on."""
    values: Sequence[Value] | None = None
    """In place of `arrays`, for a part of a program: the very values that it had."""
    allow: tuple[str, ...] = ()
    backend: str = "numpy"
    """Another only if a finding is that back end's own."""
    jumps: Jumps = field(default_factory=dict)
    history: History | None = None
    """Of the steps that led to this one, which is the last in it."""

    @cached_property
    def program(self) -> Program:
        return Program(find_entry(self.module, self.entry), self.limits)

    @cached_property
    def arguments(self) -> Sequence[Value]:
        return fit_arguments(self.program.entry, self.arrays) if self.values is None else self.values

    def again(self, **changes: Any) -> "Run":
        """One more look at a run that has been traced. It prints nothing, and goes as far as that one did."""
        quiet: dict[str, Any] = {"output": None, "observers": (), "stops_at_checks": False}
        if "module" in changes:  # another program's loops have other states
            quiet["jumps"] = {}
        run = replace(self, **quiet | changes)
        if "program" in vars(self) and changes.keys().isdisjoint(("module", "entry", "limits")):
            vars(run)["program"] = self.program  # preparing it may take as long as running it
        return run

    def of_part(self, function: Operation, values: Sequence[Value]) -> "Run":
        """As `again`, for a function that has been cut out of the program into a module of its own."""
        entry = decoded(function, "sym_name")
        return self.again(module=function.parent_op(), entry=entry, arrays=(), values=values)
