"""`.lower(...).compile()` of a checked function."""

from typing import Any

import jax

from nanpass.jax.calls import StepCall
from nanpass.jax.checker import Checker
from nanpass.jax.executables import Executable, Variant
from nanpass.jax.held import released
from nanpass.jax.lowering import without_debugging
from nanpass.jax.statics import Statics


class _Stage:
    """JAX's own stage of the program with its checks. Its outputs are those of the function alone."""

    def __init__(self, stage: Any) -> None:
        self._stage = stage

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._stage, name)
        return released(value[0][0]) if name in ("out_info", "output_shardings", "output_formats") else value

    @property
    def out_tree(self) -> Any:
        return jax.tree.structure(self.out_info)


class Lowered(_Stage):
    """As `jax.stages.Lowered`."""

    def __init__(self, checker: Checker, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        args, kwargs, _ = checker.traceable(args, kwargs)
        _, values = checker.statics.dynamic(args, kwargs)
        self._checker = checker
        self._args, self._kwargs = checker.statics.with_dynamic(args, kwargs, jax.tree.map(_abstract, values))
        super().__init__(self.program(Variant()).lowered)

    def program(self, variant: Variant) -> Executable:
        with without_debugging():
            return self._checker.executables.get(variant, self._args, self._kwargs)

    def compile(self, compiler_options: dict[str, Any] | None = None) -> "Compiled":
        return Compiled(_CompiledChecker(self._checker, self, compiler_options))


class _CompiledChecker(Checker):
    """It has one program for all calls, which leave out the static arguments."""

    def __init__(self, checker: Checker, lowered: Lowered, options: dict[str, Any] | None) -> None:
        no_statics = Statics(lowered.program, (), ())
        super().__init__(checker.executables, no_statics, checker.policy, checker.limits, checker.waits)
        self._lowered, self._options = lowered, options
        self._programs: dict[Variant, Executable] = {}

    def program(self, variant: Variant, call: StepCall | None = None) -> Executable:
        if variant not in self._programs:
            self._programs[variant] = self._lowered.program(variant).with_options(self._options)
        return self._programs[variant]

    def compiler_options(self) -> dict[str, Any]:
        return super().compiler_options() | (self._options or {})


class Compiled(_Stage):
    """As `jax.stages.Compiled`. Its calls are checked."""

    def __init__(self, checker: _CompiledChecker) -> None:
        super().__init__(checker.program(Variant()).compiled)
        self._checker, self.wait = checker, checker.wait

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._checker.call(args, kwargs)


def _abstract(leaf: Any) -> Any:
    """So that a stage keeps no array alive."""
    if not isinstance(leaf, jax.Array):
        return leaf
    place = leaf.sharding if leaf.committed else None
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place, weak_type=jax.typeof(leaf).weak_type)
