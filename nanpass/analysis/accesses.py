"""The values whose elements an op reads, and the memory that it writes."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr

from nanpass.analysis.library_calls import only_reads
from nanpass.analysis.opaque_types import type_name
from nanpass.analysis.unknown_ops import may_allocate, may_free
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.tables import role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.ops import entry_block, op_name, walk
from nanpass.ir.types import shape_of
from nanpass.semantics.roles import Role

_MEMREFS = (builtin.MemRefType, builtin.UnrankedMemRefType)

# The operand that an op writes as a whole.
_DESTINATIONS = {
    "memref.copy": 1,
    "bufferization.materialize_in_destination": 1,
    "memref.atomic_rmw": 1,
    "memref.generic_atomic_rmw": 0,
}
# The operand that an op stores into a part of a memref.
_STORED = {
    "memref.store": 0,
    "affine.store": 0,
    "affine.vector_store": 0,
    "vector.store": 0,
    "vector.transfer_write": 0,
}
# The operand, a memref or a tensor, of which an op writes a part and reads nothing.
_WRITTEN_IN_PART = {
    **dict.fromkeys((*_STORED, "tensor.insert", "tensor.insert_slice", "tensor.parallel_insert_slice"), 1),
    **dict.fromkeys(("vector.maskedstore", "vector.compressstore", "vector.scatter"), 0),
}
_PACKS = ("linalg.pack", "linalg.unpack")
# No other op of these dialects is known to leave new elements in a memref by the time that it ends.
_MEMORY_DIALECTS = ("memref.", "affine.", "vector.", "bufferization.", "builtin.")


def is_memref(value: SSAValue) -> bool:
    return isinstance(value.type, _MEMREFS)


def is_buffer(value: SSAValue) -> bool:
    """A memref or a pointer."""
    return is_memref(value) or type_name(value.type) in ("llvm.ptr", "ptr.ptr")


def allocates(op: Operation) -> bool:
    """Whether the op's results start with undefined contents."""
    role = role_of(op)
    if not (role is Role.EMPTY or (role is Role.UNKNOWN and may_allocate(op))):
        return False
    # `bufferization.alloc_tensor` may take a tensor to copy.
    return not any(holds_floats(operand.type) for operand in op.operands)


def is_allocation(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and allocates(value.op)


def is_empty_tensor(value: SSAValue) -> bool:
    return not is_memref(value) and is_allocation(value)


def linalg_outputs(op: Operation) -> Sequence[SSAValue]:
    """The `outs` of a linalg op."""
    if op_name(op) in _PACKS:
        return op.operands[1:2]
    block = entry_block(op)
    count = len(block.last_op.operands) if block is not None and block.last_op is not None else 1
    return tuple(op.operands)[len(op.operands) - count :]


def operands_read(op: Operation) -> Sequence[SSAValue]:
    """The operands, less those that the op overwrites unread or takes only for their shape."""
    name, operands = op_name(op), tuple(op.operands)
    if name in ("memref.copy", "bufferization.materialize_in_destination", "linalg.softmax"):
        return operands[:1]
    if name in _PACKS:
        return (operands[0], *operands[2:])
    if not name.startswith("linalg.") or (block := entry_block(op)) is None:
        return operands
    first_output = len(operands) - len(linalg_outputs(op))
    used = {position for position, argument in enumerate(block.args) if argument.uses}
    return [
        operand
        for position, operand in enumerate(operands)
        if position in used or (position >= first_output and not _is_overwritten(op, position))
    ]


def _is_overwritten(op: Operation, position: int) -> bool:
    """False for an output of which the loops visit a part, such as the diagonal."""
    if op_name(op) != "linalg.generic":
        return True
    indices = decoded(op, "indexing_maps")[position].results
    loops = [
        index
        for index, size in zip(indices, shape_of(op.operands[position].type))
        if size != 1 or not isinstance(index, AffineConstantExpr)
    ]
    return all(isinstance(index, AffineDimExpr) for index in loops) and len(set(loops)) == len(loops)


def captured(op: Operation) -> Iterator[SSAValue]:
    """The values from outside that the op's regions read."""
    if not op.regions:
        return
    inside = list(walk(op))
    owners = {*inside, *(block for inner in inside for region in inner.regions for block in region.blocks)}
    for inner in inside[1:]:
        if role_of(inner) is not Role.SHAPE:
            yield from (value for value in operands_read(inner) if value.owner not in owners)


def stored_value(op: Operation) -> SSAValue | None:
    """What the op stores into a part of a memref."""
    position = _STORED.get(op_name(op))
    return op.operands[position] if position is not None and not op.results else None


def part_written(op: Operation) -> int | None:
    """The position of the memref or tensor into a part of which the op writes."""
    return _WRITTEN_IN_PART.get(op_name(op))


def destinations(op: Operation) -> Sequence[SSAValue]:
    """The memrefs or tensors that the op is known to write as a whole."""
    name = op_name(op)
    if name.startswith("linalg."):
        return linalg_outputs(op)
    return [op.operands[_DESTINATIONS[name]]] if name in _DESTINATIONS else []


def memrefs_written(op: Operation) -> list[SSAValue]:
    """The memrefs that the op may write as a whole. Unknown ops and external functions may write any."""
    name = op_name(op)
    if name.startswith("linalg.") or name in _DESTINATIONS:
        written = destinations(op)
    elif name == "func.call" and only_reads(op):
        return []
    elif name == "func.call" or (role_of(op) is Role.UNKNOWN and not name.startswith(_MEMORY_DIALECTS)):
        # To look at a memref that has been freed would be a fault of the check's own making.
        written = () if may_free(op) else op.operands
    else:
        return []
    return list(dict.fromkeys(filter(is_memref, written)))


def may_alias(first: SSAValue, second: SSAValue) -> bool:
    """False only if one memref is an allocation, and the other is another or a function's argument."""
    if first is second or not (is_allocation(first) or is_allocation(second)):
        return True
    return not all(is_allocation(value) or _is_function_argument(value) for value in (first, second))


def _is_function_argument(value: SSAValue) -> bool:
    parent = value.owner.parent_op()
    return parent is not None and is_function(parent) and value.owner is entry_block(parent)
