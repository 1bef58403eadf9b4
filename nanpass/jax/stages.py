"""`.lower(...).compile()` of a checked function."""

from typing import Any

import jax

from nanpass.jax.checker import Checker
from nanpass.jax.executables import Variant
from nanpass.jax.held import released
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
        self._arguments = checker.statics.with_dynamic(args, kwargs, jax.tree.map(_abstract, values))
        super().__init__(checker.executables.get(Variant(), *self._arguments).lowered)

    def compile(self, compiler_options: dict[str, Any] | None = None) -> "Compiled":
        programs = self._checker.executables.fixed(*self._arguments, compiler_options)
        no_statics = Statics(self.compile, (), ())  # a call leaves them out
        return Compiled(Checker(programs, no_statics, self._checker.waits))


class Compiled(_Stage):
    """As `jax.stages.Compiled`. Its calls are checked."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker.executables.for_call(Variant(), (), {}).compiled)
        self._checker, self.wait = checker, checker.wait

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._checker.call(args, kwargs)


def _abstract(leaf: Any) -> Any:
    """So that a stage keeps no array alive."""
    if not isinstance(leaf, jax.Array):
        return leaf
    place = leaf.sharding if leaf.committed else None
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place, weak_type=jax.typeof(leaf).weak_type)
