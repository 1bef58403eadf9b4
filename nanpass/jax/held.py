"""Carries what is no array through `jax.jit`, which would trace it or refuse it."""

from functools import cache
from inspect import ismethod
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_static
class Held:
    """A pytree without leaves. As with a static argument, another value makes another program."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and self._key == other._key

    def __hash__(self) -> int:
        return hash(type(self.value))  # the value need have none

    @property
    def _key(self) -> tuple[type, object]:
        return type(self.value), self.value  # 1 == True, yet they differ


def is_array(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array | jax.Ref | jax.ShapeDtypeStruct)


@cache
def descends_from(type_: type, package: str, name: str) -> bool:
    """Knows another library's class by its name, so that nanpass needs none of them."""
    return any(
        base.__name__ == name and f"{base.__module__}.".startswith(f"{package}.") for base in type_.__mro__
    )


def _is_equinox_module(node: Any) -> bool:
    return descends_from(node.__class__, "equinox", "Module")


def _is_text_or_function(leaf: Any) -> bool:
    """Not an object that can be called, or its method: it may change, and the program would not."""
    return isinstance(leaf, str) or (callable(leaf) and hasattr(leaf, "__name__") and not ismethod(leaf))


def needs_holding(tree: Any) -> bool:
    leaves = jax.tree.leaves(tree, is_leaf=_is_equinox_module)
    return any(_is_equinox_module(leaf) or _is_text_or_function(leaf) for leaf in leaves)


def held(tree: Any) -> Any:
    """Holds strings, functions, and in an Equinox module all but arrays. Other numbers are traced."""

    def one(node: Any) -> Any:
        if _is_equinox_module(node):
            return all_but_arrays_held(node)
        return Held(node) if _is_text_or_function(node) else node

    return jax.tree.map(one, tree, is_leaf=_is_equinox_module) if needs_holding(tree) else tree


def all_but_arrays_held(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if is_array(leaf) else Held(leaf), tree)


def is_held(node: object) -> bool:
    return isinstance(node, Held)


def holds_any(tree: Any) -> bool:
    return any(map(is_held, jax.tree.leaves(tree, is_leaf=is_held)))


def released(tree: Any) -> Any:
    if not holds_any(tree):
        return tree
    return jax.tree.map(lambda leaf: leaf.value if is_held(leaf) else leaf, tree, is_leaf=is_held)
