"""Writes `linalg` and `tensor` ops on whole tensors, of dynamic shape too."""

import math
from collections.abc import Callable, Sequence

from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, ArrayAttr, IndexType, IntegerAttr, TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from nanpass.ir.types import element_type, shape_of
from nanpass.transforms.lowering.dialect_conversions import convert
from nanpass.transforms.lowering.dialect_lanes import Lanes
from nanpass.transforms.lowering.emitter import Emitter, foreign_attribute
from nanpass.transforms.lowering.integers import i64_array
from nanpass.transforms.lowering.scans import segment_sizes

# A static size, or an index that holds a dynamic one.
Size = int | SSAValue
# For each axis of a tensor, the loop that runs along it. None stays at position 0.
Loops = Sequence[int | None]
# Called as `body(lanes, *elements)`.
Body = Callable[..., SSAValue]

_MLIR_DYNAMIC = -(1 << 63)


class Tensors:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter, self.lanes = emitter, Lanes(emitter)

    def size(self, tensor: SSAValue, axis: int) -> Size:
        if (size := shape_of(tensor.type)[axis]) >= 0:
            return size
        return self.emitter.value("tensor.dim", [tensor, self.lanes.constant(axis, IndexType())], IndexType())

    def sizes(self, tensor: SSAValue) -> list[Size]:
        return [self.size(tensor, axis) for axis in range(len(shape_of(tensor.type)))]

    def empty(self, sizes: Sequence[Size], element: Attribute) -> SSAValue:
        return self.emitter.value("tensor.empty", _dynamic(sizes), _type(sizes, element))

    def fill(self, sizes: Sequence[Size], value: SSAValue) -> SSAValue:
        output = self.empty(sizes, value.type)
        body = self.emitter.region([value.type] * 2, "linalg.yield", lambda _, element, __: [element])
        segments = segment_sizes([1, 1])
        fill = self.emitter.op(
            "linalg.fill", [value, output], [output.type], [body], operandSegmentSizes=segments
        )
        return fill.results[0]

    def generic(
        self, inputs: Sequence[tuple[SSAValue, Loops]], output: SSAValue, kept: Sequence[int], body: Body
    ) -> SSAValue:
        """The output runs along the `kept` loops; the others reduce. `body` gets its element last."""
        operands, loops = zip(*inputs, (output, kept))
        count = len({loop for axes in loops for loop in axes} - {None})
        iterators = ["parallel" if loop in kept else "reduction" for loop in range(count)]
        elements = [element_type(operand.type) for operand in operands]
        return self.emitter.op(
            "linalg.generic",
            operands,
            [output.type],
            [self.emitter.region(elements, "linalg.yield", lambda inner, *xs: [body(Lanes(inner), *xs)])],
            indexing_maps=ArrayAttr([_map(count, axes) for axes in loops]),
            iterator_types=ArrayAttr([foreign_attribute(f"#linalg.iterator_type<{it}>") for it in iterators]),
            operandSegmentSizes=segment_sizes([len(inputs), 1]),
        ).results[0]

    def gather(
        self, inputs: Sequence[tuple[SSAValue, Loops]], sizes: Sequence[Size], element: Attribute, body: Body
    ) -> SSAValue:
        """A new tensor, with one loop an axis."""
        output = self.empty(sizes, element)
        return self.generic(inputs, output, range(len(sizes)), lambda lanes, *xs: body(lanes, *xs[:-1]))

    def map(self, operands: Sequence[SSAValue], element: Attribute, body: Body) -> SSAValue:
        """`body` of each element. A scalar among tensors stands for all its elements."""
        tensors = [operand for operand in operands if isinstance(operand.type, TensorType)]
        if not tensors:
            return body(self.lanes, *operands)
        sizes = self.sizes(tensors[0])
        inputs = [(operand, range(len(sizes)) if operand in tensors else ()) for operand in operands]
        return self.gather(inputs, sizes, element, body)

    def copy(self, tensor: SSAValue, loops: Loops, sizes: Sequence[Size]) -> SSAValue:
        return self.gather([(tensor, loops)], sizes, element_type(tensor.type), lambda _, element: element)

    def convert(self, tensor: SSAValue, element: Attribute) -> SSAValue:
        if element_type(tensor.type) == element:
            return tensor
        return self.map([tensor], element, lambda lanes, x: convert(lanes, x, element))

    def reduce(self, name: str, tensor: SSAValue, axes: Sequence[int], start: float) -> SSAValue:
        loops = range(len(shape_of(tensor.type)))
        kept = [axis for axis in loops if axis not in axes]
        sizes = [self.size(tensor, axis) for axis in kept]
        output = self.fill(sizes, self.lanes.constant(start, element_type(tensor.type)))
        return self.generic(
            [(tensor, loops)], output, kept, lambda lanes, x, total: lanes.apply(name, total, x)
        )

    def reshape(self, tensor: SSAValue, sizes: Sequence[Size]) -> SSAValue:
        """By way of a flat tensor."""
        if not sizes or not shape_of(tensor.type):
            return self.copy(tensor, [None] * len(shape_of(tensor.type)), sizes)
        result = _type(sizes, element_type(tensor.type))
        flat = self.cast(self._regroup(tensor, _flat(tensor.type), ()), _flat(result))
        if len(_dynamic(sizes)) > 1:  # MLIR 22 crashes on such an `expand_shape`
            return self.gather([], sizes, element_type(result), lambda lanes: _extract(lanes, flat, sizes))
        return self._regroup(flat, result, _dynamic(sizes))

    def cast(self, tensor: SSAValue, type_: Attribute) -> SSAValue:
        return tensor if tensor.type == type_ else self.emitter.value("tensor.cast", [tensor], type_)

    def _regroup(self, tensor: SSAValue, type_: Attribute, dynamic: Sequence[SSAValue]) -> SSAValue:
        """Joins all axes into one, or splits the only one."""
        fewer, more = sorted(ranks := [len(shape_of(tensor.type)), len(shape_of(type_))])
        if fewer == more:
            return tensor
        groups = ArrayAttr([ArrayAttr([IntegerAttr(axis, builtin.i64) for axis in range(more)])])
        if ranks[0] == more:
            return self.emitter.value("tensor.collapse_shape", [tensor], type_, reassociation=groups)
        shape = i64_array([_MLIR_DYNAMIC if size < 0 else size for size in shape_of(type_)])
        return self.emitter.value(
            "tensor.expand_shape", [tensor, *dynamic], type_, reassociation=groups, static_output_shape=shape
        )


def _extract(lanes: Lanes, flat: SSAValue, sizes: Sequence[Size]) -> SSAValue:
    """The element of `flat` at the loops' row-major position."""
    position = lanes.constant(0, IndexType())
    for axis, size in enumerate(sizes):
        index = lanes.emitter.value("linalg.index", [], IndexType(), dim=IntegerAttr(axis, builtin.i64))
        position = lanes.apply("arith.addi", lanes.apply("arith.muli", position, size), index)
    return lanes.emitter.value("tensor.extract", [flat, position], element_type(flat.type))


def _dynamic(sizes: Sequence[Size]) -> list[SSAValue]:
    return [size for size in sizes if isinstance(size, SSAValue)]


def _type(sizes: Sequence[Size], element: Attribute) -> Attribute:
    return TensorType(element, [size if isinstance(size, int) else DYNAMIC_INDEX for size in sizes])


def _flat(type_: Attribute) -> Attribute:
    shape = shape_of(type_)
    return TensorType(
        element_type(type_), [math.prod(shape) if min(shape, default=0) >= 0 else DYNAMIC_INDEX]
    )


def _map(count: int, loops: Loops) -> Attribute:
    indices = (AffineExpr.constant(0) if loop is None else AffineExpr.dimension(loop) for loop in loops)
    return AffineMapAttr(AffineMap(count, 0, tuple(indices)))
