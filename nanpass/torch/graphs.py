"""The graphs behind compiled code, as programs that run op by op.

Inductor keeps each graph as Python text, with the source lines as comments. Unlike the graph itself, that is
there for code which was compiled before nanpass came in, or taken from the cache.
"""

import ast
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

import torch

from nanpass.errors import UnsupportedError

PLACE = re.compile(r" File: (.+):(\d+) in [^,\n]+, code: ?(.*)")
_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in ', re.MULTILINE)
_TYPE = re.compile(r"(\w+)\[")
_GLOBALS = {"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan, "math": math}
_GLOBALS |= {f"math_{name}": function for name, function in vars(math).items()}


class SourceLine(NamedTuple):
    """It can stand for a frame's code."""

    co_filename: str
    line: int


class Node(NamedTuple):
    name: str
    code: CodeType
    reads: tuple[str, ...]
    target: str
    """Such as `aten.sqrt.default`, or `self.name` for a constant or a subgraph. Empty for plain Python."""
    dtype: str
    """Such as `f32`. Empty if it is no tensor."""
    line: SourceLine | None
    expression: ast.expr

    @property
    def base(self) -> str:
        return self.target.partition(".")[2].partition(".")[0]


# Given a node and what computes it, it gives the node's value.
OnNode = Callable[[Node, Callable[[], Any]], Any]


class Graph:
    def __init__(self, definition: ast.ClassDef, lines: Mapping[int, SourceLine | None]) -> None:
        parts = definition.body
        self.subgraphs = {part.name: Graph(part, lines) for part in parts if isinstance(part, ast.ClassDef)}
        forward = next(part for part in parts if isinstance(part, ast.FunctionDef))
        self.inputs = [argument.arg for argument in forward.args.args[1:]]
        self.dtypes = {argument.arg: _dtype(argument.annotation) for argument in forward.args.args[1:]}
        self.nodes: list[Node] = []
        self.outputs: list[str | None] = []
        for statement in forward.body:
            match statement:
                case ast.Return(ast.Tuple(items) | ast.List(items)):
                    self.outputs = [item.id if isinstance(item, ast.Name) else None for item in items]
                case ast.Assign(_, ast.Constant(None)):
                    pass
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    self.dtypes[name] = _dtype(getattr(statement, "annotation", None))
                    self.nodes.append(self._node(name, value, lines[statement.lineno]))

    def _node(self, name: str, value: ast.expr, line: SourceLine | None) -> Node:
        reads = (each.id for each in ast.walk(value) if isinstance(each, ast.Name) and each.id in self.dtypes)
        target = ast.unparse(value.func if isinstance(value, ast.Call) else value)
        target = target.removeprefix("torch.ops.") if target.startswith(("torch.ops.", "self.")) else ""
        code = compile(ast.Expression(value), "<graph>", "eval")
        return Node(name, code, tuple(reads), target, self.dtypes[name], line, value)

    def is_float(self, name: str) -> bool:
        return self.dtypes[name].startswith(("f", "bf", "c"))

    def all_nodes(self) -> Iterator[Node]:
        yield from self.nodes
        for subgraph in self.subgraphs.values():
            yield from subgraph.all_nodes()

    def needed_for(self, names: Iterable[str | None], known: Collection[str] = ()) -> list[Node]:
        wanted, nodes = set(names), []
        for node in reversed(self.nodes):
            if node.name in wanted and node.name not in known:
                wanted.update(node.reads)
                nodes.append(node)
        return nodes[::-1]

    def evaluate(
        self,
        nodes: Sequence[Node],
        values: dict[str, Any],
        constants: Mapping[str, Any],
        on_node: OnNode = lambda node, compute: compute(),
    ) -> dict[str, Any]:
        """Each value but the outputs is let go of after its last use."""
        uses = Counter([*(name for node in nodes for name in node.reads), *self.outputs])

        def compute() -> Any:
            if not node.target.startswith("self."):
                return eval(node.code, _GLOBALS, values)
            if node.base in self.subgraphs:
                return self.subgraphs[node.base].as_function(constants, on_node)
            return constants[node.base]

        for node in nodes:
            values[node.name] = on_node(node, compute)
            uses.subtract(node.reads)
            for name in (*node.reads, node.name):
                if not uses[name]:
                    values.pop(name, None)
        return values

    def as_function(self, constants: Mapping[str, Any], on_node: OnNode) -> Callable[..., tuple[Any, ...]]:
        def function(*inputs: Any) -> tuple[Any, ...]:
            values = self.evaluate(
                self.nodes, dict(zip(self.inputs, inputs, strict=True)), constants, on_node
            )
            return tuple(name and values[name] for name in self.outputs)

        return function


def _dtype(annotation: ast.expr | None) -> str:
    found = isinstance(annotation, ast.Constant) and _TYPE.match(str(annotation.value))
    return found[1] if found else ""


@lru_cache(256)
def parse_graph(text: str) -> Graph:
    lines: dict[int, SourceLine | None] = {}
    current = None
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith(("#", "class ")):
            place = PLACE.search(line)
            current = SourceLine(place[1], int(place[2])) if place else None
        lines[number] = current
    try:
        definition = ast.parse(text.replace("class <lambda>(", "class Lambda(")).body[0]
    except SyntaxError as error:
        raise UnsupportedError(f"Inductor's graph cannot be read: {error}") from None
    assert isinstance(definition, ast.ClassDef)
    return Graph(definition, lines)


def source_lines(node: Any) -> list[SourceLine]:
    """Of a node of `torch.fx`, innermost first."""
    return [SourceLine(file, int(line)) for file, line in reversed(_FRAME.findall(node.stack_trace or ""))]
