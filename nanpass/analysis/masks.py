"""The ops that add padding lanes, move lanes, or drop those that a mask or a bound rules out."""

from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from nanpass.analysis.comparisons import comparison, is_select, producer
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import operand_groups
from nanpass.ir.types import element_type, shape_of
from nanpass.semantics.roles import Role


def outermost(op: Operation) -> Operation:
    """The `vector.mask` around the op, or else the op."""
    parent = op.parent_op()
    return parent if parent is not None and facts_of(parent).masks_its_op else op


def adds_padding(op: Operation) -> bool:
    facts = facts_of(op)
    if facts.transfers and not facts.stores:
        return _is_limited(op)
    return facts.pads(op) if facts.pads else facts.masked_load


def _is_limited(transfer: Operation) -> bool:
    return mask_of(transfer) is not None or bool(bounded_axes(transfer))


def drops_lanes(op: Operation, position: int) -> bool:
    """Whether a mask, or the end of an array, keeps the op from using some lanes of this operand."""
    facts, type_ = facts_of(op), op.operands[position].type
    if not isinstance(type_, builtin.VectorType) or not shape_of(type_):
        return False
    if facts.transfers and facts.stores:
        return position == 0 and _is_limited(op)
    if facts.masked_store is not None:
        return position == facts.masked_store % len(op.operands)
    if facts.masked_operands:
        return position < facts.masked_operands and outermost(op) is not op
    return is_select(op) and position > 0 and _is_mask(op.operands[0])


def _is_mask(condition: SSAValue) -> bool:
    """A select on a test of floats, as in `x > 0 ? log(x) : 0`, is the program's own, and hides no lane."""
    op = producer(condition)
    tests_floats = op is not None and (comparison(op) is not None or role_of(op) is Role.TEST)
    return isinstance(condition.type, builtin.VectorType) and not tests_floats


def mask_of(op: Operation) -> SSAValue | None:
    facts = facts_of(op)
    if (outer := outermost(op)) is not op:
        return outer.operands[0]
    if facts.transfers:
        return next(iter(operand_groups(op)[-1]), None)
    if facts.masked_store is None:  # a select
        return op.operands[0]
    others = [value for at, value in enumerate(op.operands) if at != facts.masked_store % len(op.operands)]
    return next(value for value in reversed(others) if element_type(value.type) == builtin.i1)


def array_axes(transfer: Operation) -> list[int | None]:
    """For each axis of the vector, the array's axis that it runs along. None is a broadcast."""
    results = decoded(transfer, "permutation_map").results
    return [expr.position if isinstance(expr, AffineDimExpr) else None for expr in results]


def transfer_operands(transfer: Operation) -> tuple[SSAValue, SSAValue, Sequence[SSAValue]]:
    """The vector, the array, and the indices at which the one lies in the other."""
    groups = operand_groups(transfer)
    if not facts_of(transfer).stores:
        return transfer.results[0], groups[0][0], groups[1]
    return groups[0][0], groups[1][0], groups[2]


def bounded_axes(transfer: Operation) -> dict[int, int]:
    """The axes of the vector that may reach past the end of the array, each with the array's axis."""
    vector, array, indices = transfer_operands(transfer)
    if not isinstance(vector.type, builtin.VectorType) or isinstance(
        element_type(array.type), builtin.VectorType
    ):
        return {}
    sizes, promised = shape_of(vector.type), decoded(transfer, "in_bounds", ())
    bounded = {}
    for axis, along in enumerate(array_axes(transfer)):
        if along is not None and not (promised and promised[axis]):
            start = producer(indices[along])
            known = (
                start is not None
                and role_of(start) is Role.CONSTANT
                and facts_of(start).constant
                and not vector.type.get_num_scalable_dims()
            )
            if not (start and known and decoded(start, "value") + sizes[axis] <= shape_of(array.type)[along]):
                bounded[axis] = along
    return bounded


def controls_of(op: Operation, position: int) -> list[SSAValue]:
    """The values that decide which lanes of the operand a move or a masked op takes."""
    facts = facts_of(op)
    if facts.moves_lanes:
        # Of `linalg.unpack`'s destination only the sizes matter.
        return [value for value in op.operands[1:] if not holds_floats(value.type) or _is_dynamic(value)]
    controls = [] if (mask := mask_of(op)) is None else [mask]
    if facts.transfers and facts.stores:
        _, array, indices = transfer_operands(op)
        for along in bounded_axes(op).values():
            controls += [indices[along], array] if shape_of(array.type)[along] < 0 else [indices[along]]
    return controls


def _is_dynamic(value: SSAValue) -> bool:
    return min(shape_of(value.type), default=0) < 0
