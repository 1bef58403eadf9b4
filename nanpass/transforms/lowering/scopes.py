"""The modules of a file. Each has its own symbols, and so its own generated functions and table of labels."""

from collections.abc import Iterable

from xdsl.ir import Operation

from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.ops import children, op_name


def modules(root: Operation) -> list[tuple[Operation, list[Operation]]]:
    """Each module, with the ops in it, at any depth and in order, that are not in another module."""
    found: dict[Operation, list[Operation]] = {root: []}

    def collect(holder: Operation, ops: list[Operation]) -> None:
        for op in children(holder):
            ops.append(op)
            if op.regions:
                collect(op, found.setdefault(op, []) if op_name(op) == "builtin.module" else ops)

    collect(root, found[root])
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
