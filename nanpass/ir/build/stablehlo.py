"""StableHLO, on tensors of dynamic shape too."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.attributes import foreign_attribute, i64_array, i64_attribute, number_attribute
from nanpass.ir.build.elementwise import ElementwiseBuilder, Operand
from nanpass.ir.constants import from_array
from nanpass.ir.types import dtype_of, element_type, is_static, shape_of, with_element


class StablehloBuilder(ElementwiseBuilder):
    DIALECT = "stablehlo"
    SELECT, AND, OR, XOR = "stablehlo.select", "stablehlo.and", "stablehlo.or", "stablehlo.xor"
    BITCAST, COMPLEX_PARTS = "stablehlo.bitcast_convert", ("stablehlo.real", "stablehlo.imag")
    MULTIPLY, NARROW = "stablehlo.multiply", "stablehlo.convert"

    def constant(self, number: float, type_: Attribute, like: SSAValue | None = None) -> SSAValue:
        if is_static(type_):
            return self.builder.value(
                f"{self.DIALECT}.constant", [], type_, value=number_attribute(number, type_)
            )
        # Anything of the right shape, clamped between the number and itself: this needs no sizes and no rank.
        assert like is not None
        scalar = self.scalar(number, element_type(type_))
        shaped = self.builder.value(f"{self.DIALECT}.convert", [self.is_nan(like)], type_)
        return self.builder.value(f"{self.DIALECT}.clamp", [scalar, shaped, scalar], type_)

    def scalar(self, number: float, element: Attribute) -> SSAValue:
        return self.constant(number, TensorType(element, ()))

    def array(self, numbers: ArrayLike, element: Attribute) -> SSAValue:
        array = np.asarray(numbers).astype(dtype_of(element))
        type_ = TensorType(element, array.shape)
        return self.builder.value("stablehlo.constant", [], type_, value=from_array(array, type_))

    def splat(self, number: float, like: SSAValue, element: Attribute | None = None) -> SSAValue:
        """A broadcast scalar, which XLA fuses into the op that reads it."""
        element, shape = element or element_type(like.type), shape_of(like.type)
        scalar = self.scalar(number, element)
        if not shape:
            return scalar
        name, operands = "stablehlo.broadcast_in_dim", [scalar]
        if min(shape) < 0:
            name, operands = "stablehlo.dynamic_broadcast_in_dim", [scalar, self._sizes(like)]
        type_ = with_element(like.type, element)
        return self.builder.value(name, operands, type_, broadcast_dimensions=i64_array(()))

    def _sizes(self, value: SSAValue) -> SSAValue:
        sizes = [
            self.builder.value(
                "stablehlo.get_dimension_size", [value], TensorType(i32, ()), dimension=i64_attribute(axis)
            )
            for axis in range(len(shape_of(value.type)))
        ]
        return self.concatenate([self.reshape(size, (1,)) for size in sizes])

    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        """`uno` is only for a value and itself. An integer's type, not the predicate, gives its sign."""
        relation = "NE" if predicate == "uno" else predicate[-2:].upper()
        direction = foreign_attribute(f"#{self.DIALECT}<comparison_direction {relation}>")
        return self._truths(f"{self.DIALECT}.compare", lhs, rhs, comparison_direction=direction)

    def reshape(self, value: SSAValue, shape: Sequence[int]) -> SSAValue:
        return self.builder.value("stablehlo.reshape", [value], TensorType(element_type(value.type), shape))

    def concatenate(self, vectors: Sequence[SSAValue]) -> SSAValue:
        if len(vectors) == 1:
            return vectors[0]
        type_ = TensorType(element_type(vectors[0].type), [sum(shape_of(v.type)[0] for v in vectors)])
        return self.builder.value("stablehlo.concatenate", vectors, type_, dimension=i64_attribute(0))

    def take(self, vector: SSAValue, positions: ArrayLike) -> SSAValue:
        """`vector[positions]`."""
        shape = np.shape(positions)
        numbers = f"collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = {len(shape)}"
        return self.builder.value(
            "stablehlo.gather",
            [vector, self.array(np.expand_dims(positions, -1), i32)],
            TensorType(element_type(vector.type), shape),
            dimension_numbers=foreign_attribute(f"#stablehlo.gather<{numbers}>"),
            slice_sizes=i64_array([1]),
        )

    def reduce(self, name: str, value: SSAValue, identity: Operand, axes: Sequence[int]) -> SSAValue:
        start = (
            identity if isinstance(identity, SSAValue) else self.scalar(identity, element_type(value.type))
        )
        combiner = self.builder.new_region(
            [start.type] * 2,
            "stablehlo.return",
            lambda inner, a, b: [StablehloBuilder(inner).apply(name, a, b)],
        )
        kept = [size for axis, size in enumerate(shape_of(value.type)) if axis not in axes]
        type_ = TensorType(element_type(value.type), kept)
        op = self.builder.op(
            "stablehlo.reduce", [value, start], [type_], [combiner], dimensions=i64_array(axes)
        )
        return op.results[0]


class MhloBuilder(StablehloBuilder):
    """MHLO, as far as guards need it: constants, comparisons and selects."""

    DIALECT, SELECT, COMPLEX_PARTS = "mhlo", "mhlo.select", ("mhlo.real", "mhlo.imag")
