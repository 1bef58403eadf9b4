"""Tells a call's static arguments from its arrays, as `jax.jit` does."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np


class Statics:
    """It also serves for the donated arguments, which `jit` is told of in the same way."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | Sequence[int] | None,
        static_argnames: str | Iterable[str] | None,
    ) -> None:
        numbers = static_argnums if np.iterable(static_argnums) else [static_argnums]
        self.positions = tuple(operator.index(each) for each in numbers if each is not None)  # type: ignore
        self.names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames or ())
        # With only one of the two given, an argument is static however it is passed.
        if static_argnames is None:
            self.names = tuple(name for position, name in _either_way(function) if position in self.positions)
        elif static_argnums is None:
            self.positions = tuple(position for position, name in _either_way(function) if name in self.names)

    def split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], Mapping[str, Any], tuple[Any, ...]]:
        """The other arguments, the other keyword arguments, and a key for the static ones."""
        if not self.positions and not self.names:
            return args, kwargs, ()
        positions = self._positions_in(args)
        static: list[tuple[int | str, Any]] = [item for item in enumerate(args) if item[0] in positions]
        static += ((name, kwargs[name]) for name in self.names if name in kwargs)
        return (
            tuple(value for position, value in enumerate(args) if position not in positions),
            {name: value for name, value in kwargs.items() if name not in self.names},
            tuple((where, type(value), value) for where, value in static),  # 1 == True, yet they differ
        )

    def dynamic(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[int | str], Sequence[Any]]:
        """The positions or names of the arguments that are not static, and their values."""
        static = {*self._positions_in(args), *self.names}
        every: list[tuple[int | str, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        return [at for at, _ in every if at not in static], [value for at, value in every if at not in static]

    def with_dynamic(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], values: Sequence[Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with other `values` in the place of those that `dynamic` gives."""
        new = dict(zip(self.dynamic(args, kwargs)[0], values, strict=True))
        return tuple(new.get(*item) for item in enumerate(args)), {
            at: new.get(at, kwargs[at]) for at in kwargs
        }

    def has(self, place: int | str, args: tuple[Any, ...]) -> bool:
        return place in self._positions_in(args) or place in self.names

    def _positions_in(self, args: tuple[Any, ...]) -> set[int]:
        return {position + len(args) * (position < 0) for position in self.positions}


def _either_way(function: Callable[..., Any]) -> list[tuple[int, str]]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [(at, each.name) for at, each in enumerate(parameters) if each.kind is each.POSITIONAL_OR_KEYWORD]
