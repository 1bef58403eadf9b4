"""The ops that differ, alone with their operands, as files on which `nanpass-diff` shows the same."""

import io
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from nanpass.backends.compiler import Compiler
from nanpass.compare.culprit import Culprit
from nanpass.compare.excerpts import Excerpt
from nanpass.compare.graph import Graph
from nanpass.compare.judge import Judge
from nanpass.compare.tolerance import Tolerance
from nanpass.interpreter.array_files import write_arrays
from nanpass.reader import to_text
from nanpass.scalars.elements import Array

INPUTS = "inputs.npz"


def reproducer_files(culprit: Culprit, backend: str | None) -> tuple[dict[str, bytes], bool]:
    """File names and contents; and whether the default tolerance lets the difference pass in so few ops."""
    if backend is not None:
        excerpt, is_slight = _compiled_excerpt(culprit, backend)
        return _files(
            {"reproducer.mlir": excerpt.outline().function}, list(excerpt.inputs.values())
        ), is_slight
    first, second = culprit.reference.excerpt(), culprit.other.excerpt()
    # Both programs take the same arguments: each operand once, if it is the same on both sides.
    arrays = list(first.inputs.values())
    taken: list[SSAValue | Array] = list(arrays)
    for value, array in second.inputs.items():
        free = (
            at for at, it in enumerate(taken) if not isinstance(it, SSAValue) and _are_identical(it, array)
        )
        if (at := next(free, None)) is None:
            arrays.append(array)
            taken.append(value)
        else:
            taken[at] = value
    functions = {
        "reference.mlir": first.outline([*first.inputs, *arrays[len(first.inputs) :]]).function,
        "other.mlir": second.outline(taken).function,
    }
    return _files(functions, arrays), _is_slight(first, culprit.other.grown.array)


def _compiled_excerpt(culprit: Culprit, backend: str) -> tuple[Excerpt, bool]:
    """The ops that make the difference grow may, once they are compiled with the group, also undo it."""
    side = culprit.reference
    excerpt = side.excerpt()
    if side.grown is not side.value:
        with Compiler(backend) as compiler:
            (result,) = compiler.results(excerpt.outline().function, list(excerpt.inputs.values()))
        if not _is_slight(excerpt, result):
            return excerpt, False
    excerpt = Excerpt(side.graph, side.group, [side.value])
    return excerpt, _is_slight(excerpt, culprit.other.value.array)


def _is_slight(excerpt: Excerpt, result: Array) -> bool:
    graph = Graph(excerpt.outline(), list(excerpt.inputs.values()), excerpt.graph.settings)
    (node,) = graph.returned
    return node is None or not Judge(graph, Tolerance()).differs(node, result)


def _are_identical(first: Array, second: Array) -> bool:
    return (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())


def _files(functions: dict[str, Operation], arrays: Sequence[Array]) -> dict[str, bytes]:
    write_arrays(inputs := io.BytesIO(), "arg", arrays)
    texts = {name: to_text(it.parent_op() or it, generic=True).encode() for name, it in functions.items()}
    return texts | ({INPUTS: inputs.getvalue()} if arrays else {})
