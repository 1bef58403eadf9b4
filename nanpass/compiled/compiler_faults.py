"""Names the op that makes a NaN or an inf which only compiled code has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from xdsl.ir import Operation

from nanpass.backends.compiler import Compiler
from nanpass.compare.comparison import Sides, listed
from nanpass.compare.culprit import Culprit
from nanpass.compare.differences import Difference, difference_of
from nanpass.compare.graph import Graph, Node, graph_of
from nanpass.compare.isolation import isolate
from nanpass.compare.judge import Judge
from nanpass.compare.tolerance import Tolerance, bad_on_one_side
from nanpass.errors import NanpassError
from nanpass.interpreter.run import Run
from nanpass.ir.ops import op_name, walk
from nanpass.origins.findings import Finding
from nanpass.progress import Progress
from nanpass.scalars.elements import Array, can_be_bad
from nanpass.scalars.scan import first_bad

HINT = "a compiler may reorder, fuse or approximate arithmetic; look for a value near its type's limits"
_MOST_TARGETS = 4


def compiled_origin(
    backend: str, replay: Run, outputs: Sequence[Array], subject: Operation | None
) -> Finding | None:
    """`outputs` are the back end's, and `subject` is the op whose compiled check failed."""
    with suppress(NanpassError), Compiler(backend) as compiler:
        graph = graph_of(replay)
        judge = Judge(graph, Tolerance())
        for target in islice(dict.fromkeys(_targets(graph, outputs, subject)), _MOST_TARGETS):
            if culprit := isolate(compiler, judge, target, Progress(None), bad_only=True):
                return _finding(culprit, backend)
    return None


def _targets(graph: Graph, outputs: Sequence[Array], subject: Operation | None) -> Iterator[Node]:
    """Values that are, or may be, bad when compiled."""
    for node, output in zip(filter(None, graph.returned), outputs):
        if first_bad(output) and bad_on_one_side(node.array, output).any():
            yield node

    def is_subject(op: Operation | None) -> bool:
        """The checked module is a copy, which shares the locations."""
        return bool(op and subject and op.location is subject.location and op_name(op) == op_name(subject))

    for node in graph.nodes.values():
        if node.op is not None and any(map(is_subject, walk(node.op))):
            yield from (it for it in (node, *node.sources) if can_be_bad(it.array.dtype))
        elif node.op is not None and is_subject(graph.site(node.op).op.parent_op()):
            # The check is on an argument of a function, which has been inlined.
            yield from (it for it in node.sources if it in graph.varying and can_be_bad(it.array.dtype))


def _finding(culprit: Culprit, backend: str) -> Finding | None:
    side, difference, sides = culprit.other, difference_of(culprit), Sides.of(backend)
    element = difference.grown or difference.element
    bad = first_bad(np.asarray(side.grown.array[element.index]))
    if bad is None or side.grown.op is None:
        return None
    site = side.site(side.grown.op)
    return Finding.at(
        site,
        severity="error",
        value=bad[0],
        message=f"{site.name} gives {sides.values(element)}",
        index=element.index,
        type=element.type,
        shape=element.shape,
        count=element.count,
        iterations=culprit.iterations,
        hint=_explanation(difference, sides),
    )


def _explanation(difference: Difference, sides: Sides) -> str:
    if difference.group:
        cause = f"compiled together, {listed(difference.group)} give"
    elif difference.grown:
        cause = f"{difference.op} gives"
    else:
        return HINT
    text = f"{cause} {sides.values(difference.element)}"
    return text + ("; clamp the value, or keep it clear of this edge" if difference.grown is not None else "")
