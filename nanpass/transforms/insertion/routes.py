"""Sends a value along a route of `analysis.lanes`, so that a check sees zeros in the dropped lanes."""

from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from nanpass.analysis import masks
from nanpass.analysis.comparisons import is_select
from nanpass.analysis.lanes import Route
from nanpass.interpreter.rows import facts_of
from nanpass.ir.attributes import decoded
from nanpass.ir.build.arith import INDEX, ArithBuilder
from nanpass.ir.build.attributes import i64_array
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.ops import op_name
from nanpass.ir.types import element_type, shape_of, with_element


def follow(builder: OpBuilder, value: SSAValue, route: Route) -> SSAValue:
    for op, position in route:
        value = _move(builder, op, value) if facts_of(op).moves_lanes else _mask(builder, op, position, value)
    return value


def _move(builder: OpBuilder, op: Operation, value: SSAValue) -> SSAValue:
    operands, element = [value, *op.operands[1:]], element_type(value.type)
    if op_name(op) == "linalg.unpack":
        linalg = LinalgBuilder(builder)
        operands[1] = linalg.empty(linalg.sizes(operands[1]), element)
    return builder.value(op_name(op), operands, with_element(op.results[0].type, element), **op.properties)


def _mask(builder: OpBuilder, op: Operation, position: int, value: SSAValue) -> SSAValue:
    arith, name = ArithBuilder(builder), op_name(op)
    mask = _lanes_written(arith, op) if name == "vector.transfer_write" else masks.mask_of(op)
    assert mask is not None
    if name == "vector.contract":
        loops = [expr.position for expr in decoded(op, "indexing_maps")[position].results]
        value = _spread(builder, value, loops, mask)
    elif name == "vector.outerproduct" and len(shape_of(mask.type)) == 2:
        value = _spread(builder, value, [position], mask)
    return arith.select(mask, 0, value) if is_select(op) and position == 2 else arith.select(mask, value, 0)


def _spread(builder: OpBuilder, value: SSAValue, loops: Sequence[int], mask: SSAValue) -> SSAValue:
    """A contraction's mask has an axis for each loop. This repeats an operand along those it lacks."""
    order = [*(loop for loop in range(len(shape_of(mask.type))) if loop not in loops), *loops]
    repeated = builder.value("vector.broadcast", [value], _permuted(mask, order, value))
    return _transpose(builder, repeated, [order.index(loop) for loop in range(len(order))])


def _lanes_written(arith: ArithBuilder, write: Operation) -> SSAValue:
    vector, array, indices = masks.transfer_operands(write)
    builder, mask, bounded = arith.builder, masks.mask_of(write), masks.bounded_axes(write)
    if mask is not None:
        # A transfer's mask has the array's order of axes.
        axes = [axis for axis in masks.array_axes(write) if axis is not None]
        mask = _transpose(builder, mask, [sorted(axes).index(axis) for axis in axes])
        if not bounded:
            return mask
    assert isinstance(vector.type, builtin.VectorType)
    counts = []
    for axis, (lanes, scalable) in enumerate(zip(shape_of(vector.type), vector.type.scalable_dims)):
        if (along := bounded.get(axis)) is not None:
            size = shape_of(array.type)[along]
            end = arith.size(array, along) if size < 0 else arith.index(size)
            counts.append(arith.apply("arith.subi", end, indices[along]))
        elif scalable.value.data:
            counts.append(arith.apply("arith.muli", builder.value("vector.vscale", [], INDEX), lanes))
        else:
            counts.append(arith.index(lanes))
    inside = builder.value("vector.create_mask", counts, with_element(vector.type, builtin.i1))
    return inside if mask is None else arith.and_(inside, mask)


def _transpose(builder: OpBuilder, vector: SSAValue, order: Sequence[int]) -> SSAValue:
    if list(order) == sorted(order):
        return vector
    return builder.value(
        "vector.transpose", [vector], _permuted(vector, order, vector), permutation=i64_array(order)
    )


def _permuted(vector: SSAValue, order: Sequence[int], elements: SSAValue) -> builtin.VectorType:
    """The type with the axes of `vector` in this order, and the element type of `elements`."""
    assert isinstance(vector.type, builtin.VectorType)
    sizes, scalable = shape_of(vector.type), vector.type.scalable_dims.data
    return builtin.VectorType(
        element_type(elements.type),
        [sizes[axis] for axis in order],
        builtin.ArrayAttr(scalable[axis] for axis in order),
    )
