"""The values whose elements an op reads, and the memory that it writes."""

from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr

from nanpass.analysis.conventions import (
    is_linalg,
    may_allocate,
    may_free,
    may_write_operands,
)
from nanpass.analysis.library_calls import is_plain_call, only_reads
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.extract import captured
from nanpass.ir.functions import is_function
from nanpass.ir.ops import entry_block
from nanpass.ir.types import shape_of, type_name
from nanpass.semantics.roles import Role

_MEMREFS = (builtin.MemRefType, builtin.UnrankedMemRefType)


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
    if (output := facts_of(op).overwrites) is not None:
        return [op.operands[output]]
    block = entry_block(op)
    count = len(block.last_op.operands) if block is not None and block.last_op is not None else 1
    return tuple(op.operands)[len(op.operands) - count :]


def operands_read(op: Operation) -> Sequence[SSAValue]:
    """The operands, less those that the op overwrites unread or takes only for their shape."""
    operands = tuple(op.operands)
    if (output := facts_of(op).overwrites) is not None:
        return operands[:output] + operands[output + 1 :]
    if not is_linalg(op) or (block := entry_block(op)) is None:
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
    if not facts_of(op).has_any_maps:
        return True
    indices = decoded(op, "indexing_maps")[position].results
    loops = [
        index
        for index, size in zip(indices, shape_of(op.operands[position].type))
        if size != 1 or not isinstance(index, AffineConstantExpr)
    ]
    return all(isinstance(index, AffineDimExpr) for index in loops) and len(set(loops)) == len(loops)


def read_in_regions(op: Operation) -> list[SSAValue]:
    """The values from outside whose elements the op's regions read."""
    return captured(op, lambda inner: () if role_of(inner) is Role.SHAPE else operands_read(inner))


def stored_value(op: Operation) -> SSAValue | None:
    """What the op stores into a part of a memref."""
    return op.operands[0] if facts_of(op).stores and not op.results else None


def destinations(op: Operation) -> Sequence[SSAValue]:
    """The memrefs or tensors that the op is known to write as a whole."""
    if is_linalg(op):
        return linalg_outputs(op)
    facts = facts_of(op)
    return [op.operands[at] for at in (facts.overwrites, facts.updates) if at is not None]


def memrefs_written(op: Operation) -> list[SSAValue]:
    """The memrefs that the op may write as a whole. Unknown ops and external functions may write any."""
    written = destinations(op)
    if not written and not is_linalg(op):
        is_unknown = role_of(op) is Role.UNKNOWN and may_write_operands(op)
        # To look at a memref that has been freed would be a fault of the check's own making.
        if (is_unknown or (is_plain_call(op) and not only_reads(op))) and not may_free(op):
            written = op.operands
    return list(dict.fromkeys(filter(is_memref, written)))


def may_alias(first: SSAValue, second: SSAValue) -> bool:
    """False only if one memref is an allocation, and the other is another or a function's argument."""
    if first is second or not (is_allocation(first) or is_allocation(second)):
        return True
    return not all(is_allocation(value) or _is_function_argument(value) for value in (first, second))


def _is_function_argument(value: SSAValue) -> bool:
    parent = value.owner.parent_op()
    return parent is not None and is_function(parent) and value.owner is entry_block(parent)
