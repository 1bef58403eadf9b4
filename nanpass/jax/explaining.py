"""Traces a JAX function on the interpreter."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax

from nanpass import api
from nanpass.backends import xla
from nanpass.interpreter.callbacks import Callbacks
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.run import Run
from nanpass.jax import internals
from nanpass.jax.annotations import annotate
from nanpass.jax.held import Held, is_array
from nanpass.jax.hosts import HostFunctions
from nanpass.jax.lowering import (
    arrays_for,
    for_tracing,
    own_transfers,
    platform_of,
    read,
    refuse_transformation,
    replay_progress,
    without_debugging,
)
from nanpass.jax.refs import dereferenced, remove_ref_results
from nanpass.jax.stateful import stateful_objects, untied
from nanpass.jax.statics import Statics
from nanpass.limits import Limits
from nanpass.report.report import Report, with_sources

_IF_COMPILED = "If the jitted function gives a NaN all the same, XLA makes it: try nanpass.jax.checked"


@own_transfers
def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Runs `function(*args, **kwargs)` on the interpreter, and reports where each NaN or inf came from.

    Arrays and Python floats, also inside pytrees, are the program's arguments. Anything else, such as an
    int, a bool or a string, reaches `function` as it is. The report's `outputs` are the result's leaves.
    What `function` writes to a Flax NNX model is traced as a result, and the model is left as it was.
    A NaN that only XLA's fusions and rewrites make is not seen here; `checked` finds it.
    `limits=Limits(...)` is for nanpass, and does not reach `function`.
    """
    refuse_transformation("explain")
    with without_debugging():
        call = TracedCall("explain", function, args, kwargs)
        callbacks = Callbacks(HostFunctions(call.lowered, call.run.module).for_only_run)
        with (progress := replay_progress()).stage("nanpass is tracing the call"):
            report = api.trace(replace(call.run, callbacks=callbacks, observers=progress.observers))
    report = call.finished(report)
    return _InterpretedReport(
        **{each.name: getattr(report, each.name) for each in fields(report) if each.init}
    )


class TracedCall:
    """A call as a run of the interpreter, without its callbacks."""

    def __init__(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        limits = kwargs.pop("limits") if isinstance(kwargs.get("limits"), Limits) else None
        function = getattr(function, "nanpass_unchecked", function)
        statics = Statics(function, (), ())
        _, values = statics.dynamic(args, kwargs)
        values = jax.tree.map(_held_unless_traced, untied(values, stateful_objects(values)))
        self.args, self.kwargs = args, kwargs = statics.with_dynamic(args, kwargs, values)
        self.leaves = jax.tree.leaves((args, kwargs))
        self.traced = jax.jit(for_tracing(function, statics), keep_unused=True).trace(*args, **kwargs)
        # What JAX emits for a CPU is what the interpreter knows: LAPACK, not cuSOLVER.
        self.lowered = lowered = self.traced.lower(lowering_platforms=("cpu",))
        module = read(lowered, self.traced.out_info)
        annotate(module, self.traced.jaxpr)
        remove_ref_results(name, self.traced, lowered, find_entry(module))
        self.hoisted = len(constants := internals.hoisted_constants(lowered))
        """How many arrays come before the leaves."""
        given = [*constants, *self.leaves, *internals.closed_over_refs(lowered)]
        flushes = xla.flushes_subnormals(platform_of(self.leaves))
        self.run = Run(
            module, arrays_for(module, dereferenced(given)), flush_subnormals=flushes, limits=limits
        )

    def finished(self, report: Report) -> Report:
        """With only the outputs that the function returns."""
        returned = len(jax.tree.leaves(self.traced.out_info[0]))
        return with_sources(replace(report, outputs=report.outputs and report.outputs[:returned]))


class _InterpretedReport(Report):
    """Whoever asked has usually seen a NaN, so "ok" must not be the last word."""

    def render(self, *, colour: bool = False, verbose: bool = False) -> str:
        text = super().render(colour=colour, verbose=verbose)
        return text if self.fails("warning") else f"{text}. {_IF_COMPILED}"

    def _page_remarks(self) -> tuple[str, ...]:
        return self.remarks if self.fails("warning") else (*self.remarks, _IF_COMPILED)


def _held_unless_traced(leaf: object) -> object:
    return leaf if is_array(leaf) or isinstance(leaf, float | complex) else Held(leaf)
