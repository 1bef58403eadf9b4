"""Finds the op that first makes a NaN or an inf which only a graph's compiled form has."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from nanpass.ir import metadata
from nanpass.report.numbers import number
from nanpass.torch import internals
from nanpass.torch.arrays import copy_of
from nanpass.torch.functions import FUNCTIONS
from nanpass.torch.graphs import Node, parse_graph
from nanpass.torch.record.draws import may_draw

HINT = (
    "Inductor fuses ops, reorders sums and skips roundings to 16 bits; keep the value clear of this edge, "
    "as with a clamp"
)
# A larger graph takes minutes to compile.
_MOST_NODES = 1_500


class Culprit(NamedTuple):
    name: str
    value: Any
    words: Mapping[str, str]


def narrow(compiled: internals.InductorGraph, inputs: Callable[[], list[Any]], output: int) -> Culprit | None:
    """To ask for a value can undo the fusion that made the fault. Then it is None."""
    graph = parse_graph(compiled.text)
    nodes = graph.needed_for([graph.outputs[output]])
    floats = [node for node in nodes if graph.is_float(node.name)]
    if len(nodes) > _MOST_NODES or not floats or any(map(may_draw, nodes)):
        return None

    def both_ways(names: Sequence[str], of: Callable[[Any], Any]) -> tuple[Any, Any]:
        given = dict(zip(graph.inputs, inputs()))
        tensors = [name for name, value in given.items() if torch.is_tensor(value)]

        def function(*values: Any) -> list[Any]:
            known = given | dict(zip(tensors, values))
            found = {name: of(known[name]) for name in names if name in known}

            def on_node(node: Node, compute: Callable[[], Any]) -> Any:
                value = compute()
                if node.name in names:
                    found[node.name] = of(value)
                return value

            graph.evaluate(nodes, known, compiled.constants, on_node)
            return [found[name] for name in names]

        values = [given[name] for name in tensors]
        eager = function(*map(torch.clone, values))
        return eager, internals.compile_with_inductor(function, values)(*values)

    counts = both_ways([node.name for node in floats], lambda value: (~value.isfinite()).sum())
    worse = [node for node, eager, fused in zip(floats, *counts) if fused > eager]
    if floats[-1] not in worse:
        return None
    node = worse[0]
    operands = [name for name in node.reads if graph.dtypes[name].startswith(("f", "bf"))]
    # In f64, which shows the digits that the compiled code has not rounded away.
    eager, fused = both_ways([node.name, *operands], lambda value: value.double())
    if not (new := eager[0].isfinite() & ~fused[0].isfinite()).any():
        return None
    at = tuple(new.nonzero()[0].tolist())
    message = f"{node.base} gives {{value}} under torch.compile, and {_shown(eager[0], at)} in eager PyTorch"
    for ours, theirs in zip(eager[1:], fused[1:]):
        if ours.shape == new.shape and _shown(ours, at) != _shown(theirs, at) and _is_pointwise(node):
            message += f": its operand is {_shown(theirs, at)} and not {_shown(ours, at)}"
            break
    within = node.target.rpartition(".")[0]
    name = FUNCTIONS.get(node.base, (None, within))[1] or within
    words = {metadata.NAME: name, metadata.MESSAGE: message, metadata.HINT: HINT}
    return Culprit(node.name, fused[0], words | ({metadata.WITHIN: within} if name != within else {}))


def _is_pointwise(node: Node) -> bool:
    overload = internals.find_overload(node.base, node.target.rpartition(".")[2])
    return overload is not None and torch.Tag.pointwise in overload.tags


def _shown(tensor: Any, at: tuple[int, ...]) -> str:
    return number(copy_of(tensor[at].float())[()])
