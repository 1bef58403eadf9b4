"""Compiles a JAX function with its checks.

The function is jitted with one more result. Before it is compiled, its module gets the checks, and that
result becomes their status. So JAX still does all the rest: pytrees, shardings, layouts and effects.
"""

import copy
import functools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from xdsl.dialects.builtin import ModuleOp, TensorType, i32
from xdsl.ir import Operation

from nanpass.analysis.update_guards import update_guards
from nanpass.dialects.checks import CheckOp
from nanpass.errors import BackendError, UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.interpreter.parameters import Parameters, is_token, named_results
from nanpass.interpreter.program import Program
from nanpass.ir.attributes import decoded
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.extract import extract_function
from nanpass.ir.functions import returned_values, set_results
from nanpass.ir.locations import describe
from nanpass.ir.ops import terminators, walk
from nanpass.jax import internals
from nanpass.jax.annotations import annotate
from nanpass.jax.calls import StepCall
from nanpass.jax.held import holds_any
from nanpass.jax.hosts import HostFunctions
from nanpass.jax.lowering import for_tracing, platform_of, read, without_debugging
from nanpass.jax.measures import Measures
from nanpass.jax.refs import ref_arguments, remove_ref_results
from nanpass.jax.statics import Statics
from nanpass.limits import Limits
from nanpass.reader import to_text
from nanpass.report.policy import Policy
from nanpass.report.skips import MOST_SKIPS
from nanpass.scalars.elements import Array
from nanpass.status import Failure
from nanpass.transforms.compiled.allowed import AllowedOrigin
from nanpass.transforms.compiled.checked_module import CheckedModule, with_watches
from nanpass.transforms.compiled.skip_counts import count_skips
from nanpass.transforms.lowering.scopes import is_sharded

# JAX must know the status's size before the checks can be counted. A program with more is traced again.
_USUAL_CAPACITY = 2048
# What the status holds if JAX compiled the module without the checks.
_UNCHECKED = -1
_GUARD = "the guard of the update"
LOOPED_GUARD = f"the guard, which has skipped the last {MOST_SKIPS - 1} updates"
_NO_CHECKS = f"nanpass cannot add its checks under JAX {jax.__version__}"


@dataclass(frozen=True)
class Variant:
    """What one program of a function expects to be bad and harmless, besides what constants plainly are."""

    arguments: frozenset[int] = frozenset()
    """Those that may hold an intended inf."""
    pessimistic: bool = False
    allowed: frozenset[AllowedOrigin] = frozenset()
    checks_guards: bool = False
    """What a guard of the update tests must be finite."""
    counts_skips: bool = True
    """A guard in a loop may skip only so many updates in a row."""
    is_muted: bool = False
    """It is for a call that has been made before, so it has no side effects."""


class Executable:
    def __init__(
        self,
        lowered: Any,
        outcome: Any,
        module: ModuleOp,
        program: CheckedModule,
        variant: Variant,
        measures: Measures,
        jaxpr: Any,
    ) -> None:
        self.program, self.variant, self.measures = program, variant, measures
        self.module = module
        """The function without checks, to replay."""
        self.annotate = functools.cache(functools.partial(annotate, module, jaxpr))
        """For a report, so a healthy run does not pay for it."""
        self.hosts = HostFunctions(lowered, module)
        if variant.is_muted:
            self.hosts.mute()
        else:
            self.hosts.start_keeping_records()
        self.reads_refs = bool(internals.ref_positions(lowered))
        self.has_side_effects = any(map(_has_side_effects, walk(module)))
        self.is_repeatable = not self.reads_refs and not self.hosts.keep_records
        """A muted run on the same arguments would give the same again."""
        self.compiler_options: dict[str, Any] | None = None
        self._take(lowered, outcome)

    def for_lowering(self, lowered: Any, outcome: Any) -> "Executable":
        """For another call that lowers to the same module. Its pytrees may differ."""
        other = copy.copy(self)
        other.__dict__.pop("compiled", None)
        other._take(lowered, outcome)
        return other

    def with_options(self, options: dict[str, Any] | None) -> "Executable":
        other = self.for_lowering(self.lowered, self._outcome)
        other.compiler_options = options
        return other

    def _take(self, lowered: Any, outcome: Any) -> None:
        """`outcome` has the tree that `for_tracing` gives."""
        self.lowered, self._outcome, self.constants = lowered, outcome, internals.hoisted_constants(lowered)
        self.donated = frozenset(
            at for at, info in enumerate(jax.tree.leaves(lowered.args_info)) if info.donated
        )
        """Positions among the leaves of the arguments."""
        self.closed_over_refs = internals.closed_over_refs(lowered)
        self.returned = len(jax.tree.leaves(outcome[0]))
        """How many outputs are the function's result. The others are its changes to its arguments."""
        self.small_outputs = [
            at for at, info in enumerate(jax.tree.leaves(outcome)) if math.prod(info.shape) == 1
        ]
        self.holds_values = holds_any(outcome)

    @functools.cached_property
    def compiled(self) -> Any:
        """Takes the arguments that are not static. Gives what `for_tracing` does, and the status."""
        return self.lowered.compile(self.compiler_options)

    @functools.cached_property
    def guarded(self) -> set[int]:
        """The positions of the results whose update a guard may skip."""
        return update_guards(extract_function(find_entry(self.module))[1]).results

    @property
    def device(self) -> Any:
        """The first of this process that it runs on."""
        return min(self.compiled.runtime_executable().local_devices(), key=lambda device: device.id)

    def failures(self, flags: Array) -> list[Failure]:
        if flags[0] == _UNCHECKED:
            raise BackendError(_NO_CHECKS)
        return self.program.failures(flags) if flags[0] else []


def _has_side_effects(op: Operation) -> bool:
    return bool(decoded(op, "has_side_effect", False)) or any(map(is_token, op.result_types))


class Executables:
    """The programs of one checked function, and its options."""

    _fixed: Callable[[Variant], Executable] | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        statics: Statics,
        jit_options: dict[str, Any],
        policy: Policy,
        limits: Limits | None,
    ) -> None:
        static = {"static_argnums": statics.positions, "static_argnames": statics.names}
        jax.jit(function, **static, **jit_options)  # refuses wrong options now, in its own words
        # As a jit of its own, the function is traced once however many programs are made of it.
        donated = Statics(function, jit_options.get("donate_argnums"), jit_options.get("donate_argnames"))
        self._traced_once = jax.jit(for_tracing(function, statics, donated), **static)
        self._function, self.policy, self.limits = function, policy, limits
        self._options = jit_options | static | {"keep_unused": True}
        self.compiler_options: dict[str, Any] = jit_options.get("compiler_options") or {}
        if "out_shardings" in jit_options:
            self._options["out_shardings"] = ((jit_options["out_shardings"], None), None)
        self._capacity = _USUAL_CAPACITY
        self._jitted: dict[tuple[Variant, int], Any] = {}
        # JAX gives the same module again for calls that differ in nothing that matters. It is checked by now.
        self._by_module: dict[Any, Executable] = {}
        self._muted: dict[Executable, Executable] = {}
        self._lock = threading.RLock()

    def fixed(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any] | None
    ) -> "Executables":
        """The same, but each program is for these arguments, as after `.lower(...).compile(options)`."""
        other = copy.copy(self)
        other._fixed = functools.cache(lambda variant: self.get(variant, args, kwargs).with_options(options))
        other._muted = {}
        other.compiler_options = self.compiler_options | (options or {})
        return other

    def for_call(self, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Executable:
        return self.get(variant, args, kwargs) if self._fixed is None else self._fixed(variant)

    def muted(self, executable: Executable, call: StepCall) -> Executable:
        if executable.has_side_effects and executable not in self._muted:
            self._muted[executable] = self.for_call(
                replace(executable.variant, is_muted=True), call.args, call.kwargs
            )
        return self._muted.get(executable, executable)

    def get(self, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Executable:
        with self._lock, without_debugging():
            return self._get(variant, args, kwargs)

    def _get(self, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Executable:
        traced = self._with_status(variant, self._capacity).trace(*args, **kwargs)
        lowered, outcome = traced.lower(), traced.out_info[0]
        if (known := self._by_module.get(internals.module_of(lowered))) is not None:
            return known.for_lowering(lowered, outcome)
        module = read(lowered, outcome)
        entry = find_entry(module)
        result_attributes = entry.properties.get("res_attrs")
        remove_ref_results("checked", traced, lowered, entry)
        if returned_values(entry)[-1].type != TensorType(i32, [self._capacity]):
            raise BackendError(_NO_CHECKS)
        set_results(entry, returned_values(entry)[:-1], result_attributes)
        if variant.checks_guards:
            for test, value in update_guards(entry).tests.items():
                OpBuilder.before(test).add(CheckOp(value, _GUARD))
        elif variant.counts_skips:
            count_skips(entry, MOST_SKIPS, LOOPED_GUARD)
        hoisted = len(internals.hoisted_constants(lowered))
        given, measures = Parameters(entry).all[hoisted:], Measures(entry, hoisted)
        is_on_cpu = platform_of(jax.tree.leaves((args, kwargs))) == "cpu"
        program = with_watches(
            entry,
            warnings=self.policy.fail_on == "warning",
            infinite_arguments=[given[at].argument.index for at in variant.arguments],
            pessimistic=variant.pessimistic,
            allowed=variant.allowed,
            allowed_results=named_results(entry, self.policy.allow),
            for_cpu=is_on_cpu,
        )
        if (needed := len(program.subjects) + len(measures.labels)) >= self._capacity:
            self._capacity = 2 * needed
            return self.get(variant, args, kwargs)
        _fill_status(program, measures, self._capacity, result_attributes, is_on_cpu)
        _refuse_unchecked(program, entry)
        internals.replace_module(lowered, _text_with_refs(program, lowered, result_attributes))
        executable = self._by_module[internals.module_of(lowered)] = Executable(
            lowered, outcome, module, program, variant, measures, traced.jaxpr
        )
        return executable

    def shapes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Of what `for_tracing` gives."""
        return self._with_status(Variant(), self._capacity).eval_shape(*args, **kwargs)[0]

    def _with_status(self, variant: Variant, capacity: int) -> Any:
        if (variant, capacity) not in self._jitted:

            @functools.wraps(self._function, updated=())
            def with_status(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
                return self._traced_once(*args, **kwargs), jax.numpy.full(capacity, _UNCHECKED, np.int32)

            self._jitted[variant, capacity] = jax.jit(with_status, **self._options)
        return self._jitted[variant, capacity]


def _fill_status(
    program: CheckedModule, measures: Measures, capacity: int, result_attributes: Any, is_on_cpu: bool
) -> None:
    results = returned_values(program.entry)
    hlo = StablehloBuilder(OpBuilder.before(next(terminators(program.entry))))
    results, parts = (results[:-1], [results[-1]]) if program.subjects else (results, [hlo.array([0], i32)])
    padding = hlo.array([0] * (capacity - 1 - len(program.subjects) - len(measures.labels)), i32)
    for_cpu = is_on_cpu and not is_sharded(program.module, walk(program.module))
    status = hlo.concatenate([*parts, padding, *measures.build(hlo, program.entry, for_cpu=for_cpu)])
    set_results(program.entry, [*results, status], result_attributes)


def _text_with_refs(program: CheckedModule, lowered: Any, result_attributes: Any) -> str:
    """Only JAX's copy gives the Refs back. In a replay the status must come last."""
    entry = program.entry
    results = returned_values(entry)
    set_results(entry, [*results, *ref_arguments(lowered, entry)], result_attributes)
    text = to_text(program.module, generic=True)
    set_results(entry, results, result_attributes)
    return text


def _refuse_unchecked(program: CheckedModule, entry: Operation) -> None:
    if program.unchecked:
        try:
            Program(entry)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"no check can stand at {describe(program.unchecked[0])}, and the interpreter cannot run the "
                f"function instead: {error}"
            ) from None
