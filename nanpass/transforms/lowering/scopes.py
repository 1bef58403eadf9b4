"""The modules of a file. Each has its own symbols, and so its own generated functions and table of labels."""

from collections.abc import Iterable

from xdsl.ir import Operation

from nanpass.ir.ops import op_name


def modules(root: Operation) -> list[tuple[Operation, list[Operation]]]:
    """Each module, with the ops in it, at any depth and in order, that are not in another module."""
    found: dict[Operation, list[Operation]] = {root: []}
    owners = {root: root}
    for op in root.walk():
        if (parent := op.parent_op()) is None or op is root:
            continue
        found[owners[parent]].append(op)
        if op_name(op) == "builtin.module":
            found[op], owners[op] = [], op
        elif op.regions:
            owners[op] = owners[parent]
    return list(found.items())


def is_stablehlo(ops: Iterable[Operation]) -> bool:
    return any(op_name(op).startswith(("stablehlo.", "chlo.", "sdy.")) for op in ops)
