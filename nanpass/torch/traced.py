"""Completes what Inductor keeps of a graph from Dynamo's graph, which was traced in this very process.

Inductor's cache goes by the ops alone. So the lines in a graph's text may be those of another file, or of
this one before it was edited. And small constants are written into its kernels, and not kept.
"""

import re
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from nanpass.errors import UnsupportedError
from nanpass.torch import internals
from nanpass.torch.graphs import PLACE, SourceLine, parse_graph, source_lines

# A line, and the code on it.
Quoted = tuple[SourceLine, str]

_VARIABLE = re.compile(r"(?<![.\w])[^\W\d]\w*(?![\w(])")
_completed: dict[int, internals.InductorGraph] = {}
# By the class of autograd's node, which leads from a backward graph to its forward graph.
_of_nodes: weakref.WeakKeyDictionary[type, weakref.ref[Any]] = weakref.WeakKeyDictionary()


def completed(compiled: Any) -> internals.InductorGraph:
    """To be asked while the graph is being called."""
    if id(compiled) not in _completed:
        _completed[id(compiled)] = _complete(internals.InductorGraph.of(compiled))
        weakref.finalize(compiled, _completed.pop, id(compiled), None)
    return _completed[id(compiled)]


@internals.unobserved
def _complete(graph: internals.InductorGraph) -> internals.InductorGraph:
    if graph.is_backward:
        traced = _of_nodes.get(type(internals.running_node()), lambda: None)()
    else:
        traced, node = internals.running_traced_graph()
        if traced is not None and node is not None:
            _of_nodes[type(node)] = weakref.ref(traced)
    nodes = [*_nodes(internals.graph_modules() if traced is None else traced.modules())]
    old = {_quoted(found) for found in PLACE.finditer(graph.text)}
    new = {(SourceLine(*place[:2]), place[2]) for place in map(internals.place_of, nodes) if place}
    lines = {each: each[0] for each in old & new} if traced is None or old <= new else _moved(old, new)

    def comment(found: re.Match[str]) -> str:
        line = lines.get(_quoted(found))
        return "" if line is None else f" File: {line.co_filename}:{line.line} in _, code:"

    text = PLACE.sub(comment, graph.text)
    return graph._replace(text=text, constants={**dict(_inlined(text, nodes)), **graph.constants})


def _nodes(modules: Iterable[Any]) -> Iterator[Any]:
    return (node for each in modules if isinstance(each, torch.fx.GraphModule) for node in each.graph.nodes)


def _quoted(found: re.Match[str]) -> Quoted:
    return SourceLine(found[1], int(found[2])), found[3].strip()


def _moved(old: set[Quoted], new: set[Quoted]) -> dict[Quoted, SourceLine]:
    """By the code, or else by the code without its variables' names and its comment."""
    if len(new) == 1:
        return dict.fromkeys(old, min(new)[0])
    lines: dict[Quoted, SourceLine] = {}
    for essence in (str, lambda code: "".join(_VARIABLE.sub("_", code.partition("#")[0]).split())):
        alike: defaultdict[str, tuple[list[Quoted], list[Quoted]]] = defaultdict(lambda: ([], []))
        for side, quotes in enumerate((old, new)):
            for each in sorted(quotes):
                alike[essence(each[1])][side].append(each)
        for before, now in alike.values():
            if len(before) == len(now):
                lines = {was: line for was, (line, _) in zip(before, now)} | lines
    return lines


def _inlined(text: str, nodes: list[Any]) -> Iterator[tuple[str, Any]]:
    """Each is made again by the call on its line."""
    makers = (torch.tensor, torch.as_tensor)
    calls = [node for node in nodes if node.target in makers and not node.all_input_nodes]
    with suppress(UnsupportedError):
        read = [node for node in parse_graph(text).nodes if node.target.startswith("self.") and node.dtype]
        for line in {node.line for node in read} - {None}:
            names = [node.base for node in read if node.line == line]
            there = [call for call in calls if source_lines(call)[:1] == [line]]
            if len(there) == len(names) or len({repr((call.args, call.kwargs)) for call in there}) == 1:
                for name, call in zip(names, there * len(names)):
                    yield name, call.target(*call.args, **call.kwargs)
