"""Tells the layer of a compiled op by its source line and the weights around it. A graph names no layers."""

import inspect
from collections.abc import Sequence
from functools import cache
from os.path import commonprefix
from typing import Any

from nanpass.torch.graphs import Graph, Node, SourceLine
from nanpass.torch.record.memory import View
from nanpass.torch.record.names import Names

# A weight is still that weight after these.
_KEEP_WEIGHTS = ("permute", "t", "reshape", "view", "unsqueeze", "expand", "convert_element_type", "alias")


class Layers:
    def __init__(self, names: Names) -> None:
        self._names, self._paths = names, {path for path, _ in names.layers}
        self.at = cache(self._at)

    def _at(self, line: SourceLine | None) -> list[str]:
        """The layers whose `forward` has this line."""
        return [path for path, module in self._names.layers if line in _lines_of(module.__class__)]

    def in_graph(self, graph: Graph, inputs: Sequence[Any]) -> dict[str, str | None]:
        """By node. Where it could be one of several, there is none."""
        weights = {name: owner for name, view in zip(graph.inputs, inputs) if (owner := self._owner(view))}
        users: list[str | None] = []
        for node in graph.nodes:
            owners = {weights[name] for name in node.reads if name in weights}
            if owners and node.base in _KEEP_WEIGHTS:
                weights[node.name] = owners.pop()
            users.append(owners.pop() if len(owners) == 1 else None)
        before, after = _latest(users), _latest(users[::-1])[::-1]
        return {
            node.name: user or self._between(node, first, second)
            for node, user, first, second in zip(graph.nodes, users, before, after)
        }

    def _owner(self, view: Any) -> str | None:
        names = {name for name, _ in self._names.views.get(view.buffer, ())} if type(view) is View else set()
        owners = {name.rpartition(".")[0] for name in names & self._names.parameters}
        return owners.pop() if len(owners) == 1 and owners <= self._paths else None

    def _between(self, node: Node, before: str | None, after: str | None) -> str | None:
        candidates = self.at(node.line)
        common = ".".join(commonprefix([(before or "").split("."), (after or "").split(".")]))
        around = [path for path in candidates if _is_in(before, path) or _is_in(after, path)]
        inside = [path for path in candidates if _is_in(path, common)]
        return next((paths[0] for paths in (candidates, around, inside) if len(paths) == 1), None)


def _latest(users: Sequence[str | None]) -> list[str | None]:
    found = [*users]
    for at in range(1, len(found)):
        found[at] = found[at] or found[at - 1]
    return found


def _is_in(inner: str | None, outer: str) -> bool:
    return inner is not None and f"{inner}.".startswith(f"{outer}.")


@cache
def _lines_of(kind: Any) -> frozenset[SourceLine]:
    code = getattr(inspect.unwrap(kind.forward), "__code__", None)
    return (
        frozenset(SourceLine(code.co_filename, line) for _, _, line in code.co_lines())
        if code
        else frozenset()
    )
