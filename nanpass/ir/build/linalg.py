"""`linalg` and `tensor` ops on whole tensors, of dynamic shape too."""

import math
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects import builtin
from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr, ArrayAttr, TensorType
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from nanpass.ir.build.arith import INDEX, ArithBuilder
from nanpass.ir.build.attributes import foreign_attribute, i64_array, i64_attribute, segment_sizes
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.types import element_type, shape_of

# A static size, or an index that holds a dynamic one.
Size = int | SSAValue
# For each axis of a tensor, the loop that runs along it. None stays at position 0.
Loops = Sequence[int | None]
# Called as `body(arith, *elements)`.
ScalarBody = Callable[..., SSAValue]

_MLIR_DYNAMIC = -(1 << 63)


class LinalgBuilder:
    def __init__(self, builder: OpBuilder) -> None:
        self.builder, self.arith = builder, ArithBuilder(builder)

    def size(self, tensor: SSAValue, axis: int) -> Size:
        if (size := shape_of(tensor.type)[axis]) >= 0:
            return size
        return self.arith.size(tensor, axis)

    def sizes(self, tensor: SSAValue) -> list[Size]:
        return [self.size(tensor, axis) for axis in range(len(shape_of(tensor.type)))]

    def empty(self, sizes: Sequence[Size], element: Attribute) -> SSAValue:
        return self.builder.value("tensor.empty", _dynamic(sizes), _type(sizes, element))

    def fill(self, sizes: Sequence[Size], value: SSAValue) -> SSAValue:
        return self.fill_into(self.empty(sizes, value.type), value)

    def fill_into(self, output: SSAValue, value: SSAValue) -> SSAValue:
        body = self.builder.new_region([value.type] * 2, "linalg.yield", lambda _, element, __: [element])
        segments = segment_sizes([1, 1])
        types = [] if isinstance(output.type, builtin.MemRefType) else [output.type]
        fill = self.builder.op("linalg.fill", [value, output], types, [body], operandSegmentSizes=segments)
        return fill.results[0] if types else output

    def generic(
        self,
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        maps: Sequence[AffineMap],
        body: Region,
        attributes: Mapping[str, Attribute] | None = None,
        iterators: Sequence[str] | None = None,
    ) -> Operation:
        """By default a loop that no output runs along is a reduction. A memref output has no result."""
        if iterators is None:
            kept = {loop for map_ in maps[len(inputs) :] for at in map_.results for loop in at.used_dims()}
            iterators = ["parallel" if loop in kept else "reduction" for loop in range(maps[0].num_dims)]
        return self.builder.op(
            "linalg.generic",
            [*inputs, *outputs],
            [output.type for output in outputs if not isinstance(output.type, builtin.MemRefType)],
            [body],
            attributes,
            indexing_maps=ArrayAttr(map(AffineMapAttr, maps)),
            iterator_types=ArrayAttr([foreign_attribute(f"#linalg.iterator_type<{it}>") for it in iterators]),
            operandSegmentSizes=segment_sizes([len(inputs), len(outputs)]),
        )

    def nest(
        self,
        inputs: Sequence[tuple[SSAValue, Loops]],
        output: SSAValue,
        kept: Sequence[int],
        body: ScalarBody,
    ) -> SSAValue:
        """The output runs along the `kept` loops; the others reduce. `body` gets its element last."""
        operands, loops = zip(*inputs, (output, kept))
        count = len({loop for axes in loops for loop in axes} - {None})
        elements = [element_type(operand.type) for operand in operands]
        region = self.builder.new_region(
            elements, "linalg.yield", lambda inner, *xs: [body(ArithBuilder(inner), *xs)]
        )
        return self.generic(operands[:-1], [output], [_map(count, axes) for axes in loops], region).results[0]

    def gather(
        self,
        inputs: Sequence[tuple[SSAValue, Loops]],
        sizes: Sequence[Size],
        element: Attribute,
        body: ScalarBody,
    ) -> SSAValue:
        """A new tensor, with one loop an axis."""
        output = self.empty(sizes, element)
        return self.nest(inputs, output, range(len(sizes)), lambda arith, *xs: body(arith, *xs[:-1]))

    def map(self, operands: Sequence[SSAValue], element: Attribute, body: ScalarBody) -> SSAValue:
        """`body` of each element. A scalar among tensors stands for all its elements."""
        tensors = [operand for operand in operands if isinstance(operand.type, TensorType)]
        if not tensors:
            return body(self.arith, *operands)
        sizes = self.sizes(tensors[0])
        inputs = [(operand, range(len(sizes)) if operand in tensors else ()) for operand in operands]
        return self.gather(inputs, sizes, element, body)

    def copy(self, tensor: SSAValue, loops: Loops, sizes: Sequence[Size]) -> SSAValue:
        return self.gather([(tensor, loops)], sizes, element_type(tensor.type), lambda _, element: element)

    def reduce(self, name: str, tensor: SSAValue, axes: Sequence[int], start: float) -> SSAValue:
        loops = range(len(shape_of(tensor.type)))
        kept = [axis for axis in loops if axis not in axes]
        sizes = [self.size(tensor, axis) for axis in kept]
        output = self.fill(sizes, self.arith.constant(start, element_type(tensor.type)))
        return self.nest([(tensor, loops)], output, kept, lambda arith, x, total: arith.apply(name, total, x))

    def reshape(self, tensor: SSAValue, sizes: Sequence[Size]) -> SSAValue:
        """By way of a flat tensor."""
        if not sizes or not shape_of(tensor.type):
            return self.copy(tensor, [None] * len(shape_of(tensor.type)), sizes)
        result = _type(sizes, element_type(tensor.type))
        flat = self.cast(self._regroup(tensor, _flat(tensor.type), ()), _flat(result))
        if len(_dynamic(sizes)) > 1:  # MLIR 22 crashes on such an `expand_shape`
            return self.gather([], sizes, element_type(result), lambda arith: _extract(arith, flat, sizes))
        return self._regroup(flat, result, _dynamic(sizes))

    def cast(self, tensor: SSAValue, type_: Attribute) -> SSAValue:
        return tensor if tensor.type == type_ else self.builder.value("tensor.cast", [tensor], type_)

    def _regroup(self, tensor: SSAValue, type_: Attribute, dynamic: Sequence[SSAValue]) -> SSAValue:
        """Joins all axes into one, or splits the only one."""
        fewer, more = sorted(ranks := [len(shape_of(tensor.type)), len(shape_of(type_))])
        if fewer == more:
            return tensor
        groups = ArrayAttr([ArrayAttr([i64_attribute(axis) for axis in range(more)])])
        if ranks[0] == more:
            return self.builder.value("tensor.collapse_shape", [tensor], type_, reassociation=groups)
        shape = i64_array([_MLIR_DYNAMIC if size < 0 else size for size in shape_of(type_)])
        return self.builder.value(
            "tensor.expand_shape", [tensor, *dynamic], type_, reassociation=groups, static_output_shape=shape
        )


def _extract(arith: ArithBuilder, flat: SSAValue, sizes: Sequence[Size]) -> SSAValue:
    """The element of `flat` at the loops' row-major position."""
    position = arith.index(0)
    for axis, size in enumerate(sizes):
        index = arith.builder.value("linalg.index", [], INDEX, dim=i64_attribute(axis))
        position = arith.apply("arith.addi", arith.apply("arith.muli", position, size), index)
    return arith.builder.value("tensor.extract", [flat, position], element_type(flat.type))


def _dynamic(sizes: Sequence[Size]) -> list[SSAValue]:
    return [size for size in sizes if isinstance(size, SSAValue)]


def _type(sizes: Sequence[Size], element: Attribute) -> Attribute:
    return TensorType(element, [size if isinstance(size, int) else DYNAMIC_INDEX for size in sizes])


def _flat(type_: Attribute) -> Attribute:
    shape = shape_of(type_)
    return TensorType(
        element_type(type_), [math.prod(shape) if min(shape, default=0) >= 0 else DYNAMIC_INDEX]
    )


def _map(count: int, loops: Loops) -> AffineMap:
    indices = (AffineExpr.constant(0) if loop is None else AffineExpr.dimension(loop) for loop in loops)
    return AffineMap(count, 0, tuple(indices))
