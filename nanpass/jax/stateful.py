"""Arguments that a function changes in place, as it does the models and optimizers of Flax NNX.

`jax.jit` gives a function copies of its arguments, so such changes would be lost. Here the traced function
notes what became of its copies and returns that too, and after each call the same is done to the caller's
objects. Both sides list the objects in one order, so a change names its object by a position.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from nanpass.jax.held import Held, all_but_arrays_held, descends_from, is_array, released


class Change(NamedTuple):
    position: int
    attribute: str
    """Empty for the value of a variable."""
    name: str
    """As the user would write it: `model.linear.kernel`."""


@dataclass(frozen=True)
class _SameAs:
    """Stands for a variable that came earlier in the arguments too, such as a tied weight."""

    position: int


class _Deleted:
    """Stands for an attribute that is gone."""


def _is_variable(node: Any) -> bool:
    return descends_from(node.__class__, "flax.nnx", "Variable")


def _is_stateful(node: Any) -> bool:
    return _is_variable(node) or descends_from(node.__class__, "flax.nnx", "Pytree")


def _found(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for rest, node in jax.tree.leaves_with_path(tree, lambda node: node is not tree and _is_stateful(node)):
        if node is not tree and _is_stateful(node):
            yield (*path, *rest), node
            if not _is_variable(node):
                yield from _found(node, (*path, *rest))


def stateful_objects(arguments: Sequence[Any]) -> list[Any]:
    """One that is shared comes as often as it occurs."""
    return [node for _, node in _found(arguments)]


def untied(arguments: Sequence[Any], objects: Sequence[Any]) -> Sequence[Any]:
    """The arguments with each variable only once. A pytree would make two of one that is shared."""
    variables = [id(node) for node in objects if _is_variable(node)]
    if len(set(variables)) == len(variables):
        return arguments
    positions: dict[int, int] = {}

    def once(node: Any) -> Any:
        if id(node) in positions:
            return Held(_SameAs(positions[id(node)]))
        if _is_variable(node):
            positions[id(node)] = len(positions)
        return node

    return jax.tree.map(once, arguments, is_leaf=_is_variable)  # type: ignore[no-any-return]


def tied(arguments: Sequence[Any]) -> Sequence[Any]:
    """Undoes `untied`, and releases all else that is held."""

    def is_leaf(node: Any) -> bool:
        return _is_variable(node) or isinstance(node, Held)

    variables = [released(node) for node in jax.tree.leaves(arguments, is_leaf) if _is_variable(node)]
    remaining = iter(variables)

    def restored(node: Any) -> Any:
        if isinstance(node, Held):
            return variables[node.value.position] if isinstance(node.value, _SameAs) else node.value
        return next(remaining) if _is_variable(node) else node

    return jax.tree.map(restored, arguments, is_leaf=is_leaf)  # type: ignore[no-any-return]


class ObjectStates:
    """What the objects in a traced function's arguments hold, before it runs."""

    def __init__(self, arguments: Sequence[Any], names: Sequence[str], donated: Sequence[bool]) -> None:
        self._objects: dict[int, tuple[int, str, Any, dict[str, Any]]] = {}
        for position, ((argument, *path), node) in enumerate(_found(arguments)):
            name = names[argument.idx] + jax.tree_util.keystr(tuple(path))
            before = {attribute: _flat(value) for attribute, value in _parts(node).items()}
            if donated[argument.idx]:  # the caller's own arrays will be gone, changed or not
                before = {attribute: flat for attribute, flat in before.items() if not _has_arrays(flat[0])}
            self._objects.setdefault(id(node), (position, name, node, before))

    def changes(self) -> dict[Change, Any]:
        """A pytree, to be returned."""
        changes = {}
        for position, name, node, before in self._objects.values():
            for attribute, value in (dict.fromkeys(before, _Deleted) | _parts(node)).items():
                if attribute not in before or _differs(before[attribute], _flat(value)):
                    change = Change(position, attribute, f"{name}.{attribute}" if attribute else name)
                    changes[change] = all_but_arrays_held(value if attribute else node)
        return changes


def _parts(node: Any) -> dict[str, Any]:
    if _is_variable(node):
        return {"": jax.tree.flatten(node)}
    return {name: value for name, value in vars(node).items() if not name.startswith("_pytree__")}


def _flat(value: Any) -> tuple[list[Any], Any]:
    leaves, tree = jax.tree.flatten(value, _is_stateful)
    return leaves, tree


def _has_arrays(leaves: Sequence[Any]) -> bool:
    return any(map(is_array, leaves)) and not any(map(_is_stateful, leaves))


def _differs(before: tuple[list[Any], Any], after: tuple[list[Any], Any]) -> bool:
    def is_same(old: Any, new: Any) -> bool:
        return old is new or (isinstance(old, jax.tree_util.PyTreeDef) and old == new)

    return before[1] != after[1] or not all(map(is_same, before[0], after[0]))


def apply_changes(changes: Mapping[Change, Any], objects: Sequence[Any]) -> None:
    for (position, attribute, _), value in changes.items():
        if not attribute:
            objects[position].update_from_state(value)
        elif value is _Deleted:
            delattr(objects[position], attribute)
        else:
            setattr(objects[position], attribute, value)


def replace_arrays(objects: Sequence[Any], new: Mapping[int, Any]) -> None:
    """Puts other arrays in the objects. `new` goes by the `id` of the old ones."""

    def replaced(tree: Any, is_leaf: Any = None) -> Any:
        return jax.tree.map(lambda leaf: new.get(id(leaf), leaf), tree, is_leaf=is_leaf)

    for node in objects:
        for attribute, value in _parts(node).items():
            if any(id(leaf) in new for leaf in _flat(value)[0]):
                if attribute:
                    setattr(node, attribute, replaced(value, _is_stateful))
                else:
                    node.update_from_state(replaced(node))
