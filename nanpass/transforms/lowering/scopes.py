"""The modules of a file. Each has its own symbols, and so its own generated functions and table of labels."""

from collections.abc import Iterable

from xdsl.ir import Operation

from nanpass.ir.attributes import attribute, decoded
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


def is_sharded(module: Operation, ops: Iterable[Operation]) -> bool:
    """Whether XLA may spread a value over several devices. JAX states how many; other exporters need not."""
    partitions: int | None = decoded(module, "mhlo.num_partitions", None)
    return partitions > 1 if partitions is not None else any(map(_names_sharding, ops))


def _names_sharding(op: Operation) -> bool:
    signature = (attribute(op, name) for name in ("arg_attrs", "res_attrs"))
    in_signature = any("mhlo.sharding" in str(attr) for attr in signature if attr is not None)
    return in_signature or "mhlo.sharding" in op.attributes or op_name(op) == "sdy.mesh"
