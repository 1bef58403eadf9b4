"""Element-by-element integer ops, written in `arith` or in StableHLO."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects import builtin
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, TensorType, i1, i32, i64
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.constants import from_array
from nanpass.ir.types import dtype_of, element_type, shape_of, with_element
from nanpass.transforms.lowering.emitter import Emitter, foreign_attribute

# A number stands for a constant of the other operands' shape.
Operand = SSAValue | int


class Integers(ABC):
    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter

    @abstractmethod
    def splat(self, number: int, element: Attribute, like: SSAValue) -> SSAValue:
        """`number` in the shape of `like`."""

    @abstractmethod
    def bitcast(self, value: SSAValue, element: Attribute) -> SSAValue: ...

    @abstractmethod
    def parts(self, value: SSAValue, element: Attribute) -> list[SSAValue]:
        """The real and the imaginary part, which have this element type."""

    @abstractmethod
    def compare(self, relation: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        """`relation` is "eq", "ne" or, for signed numbers, "gt"."""

    @abstractmethod
    def name_of(self, operation: str) -> str: ...

    def apply(self, operation: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        """A binary op, by its name in StableHLO."""
        return self.emitter.value(self.name_of(operation), [lhs, self.like(rhs, lhs)], lhs.type)

    def select(
        self, condition: SSAValue, if_true: Operand, if_false: Operand, element: Attribute = builtin.i8
    ) -> SSAValue:
        """`element` is the type of the result when both choices are numbers."""
        values = [choice for choice in (if_true, if_false) if isinstance(choice, SSAValue)]
        element = element_type(values[0].type) if values else element
        choices = [
            choice if isinstance(choice, SSAValue) else self.splat(choice, element, condition)
            for choice in (if_true, if_false)
        ]
        return self.emitter.value(self.name_of("select"), [condition, *choices], choices[0].type)

    def like(self, operand: Operand, other: SSAValue) -> SSAValue:
        return (
            operand if isinstance(operand, SSAValue) else self.splat(operand, element_type(other.type), other)
        )


class Arith(Integers):
    """On scalars and vectors."""

    NAMES = {"and": "andi", "or": "ori", "xor": "xori", "add": "addi", "multiply": "muli", "minimum": "minsi"}
    NAMES |= {"divide": "divui", "remainder": "remui", "select": "select"}
    PREDICATES = {"eq": 0, "ne": 1, "gt": 4}

    def name_of(self, operation: str) -> str:
        return f"arith.{self.NAMES[operation]}"

    def constant(self, number: int, type_: Attribute) -> SSAValue:
        assert isinstance(type_, builtin.IntegerType | builtin.IndexType)
        return self.emitter.value("arith.constant", [], type_, value=IntegerAttr(number, type_))

    def splat(self, number: int, element: Attribute, like: SSAValue) -> SSAValue:
        scalar = self.constant(number, element)
        if isinstance(like.type, builtin.VectorType):
            return self.emitter.value("vector.broadcast", [scalar], with_element(like.type, element))
        return scalar

    def cast(self, name: str, value: SSAValue, element: Attribute) -> SSAValue:
        return self.emitter.value(name, [value], with_element(value.type, element))

    def bitcast(self, value: SSAValue, element: Attribute) -> SSAValue:
        return self.cast("arith.bitcast", value, element)

    def parts(self, value: SSAValue, element: Attribute) -> list[SSAValue]:
        return [self.cast(name, value, element) for name in ("complex.re", "complex.im")]

    def compare(self, relation: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        predicate = IntegerAttr(self.PREDICATES[relation], i64)
        operands = [lhs, self.like(rhs, lhs)]
        return self.emitter.value("arith.cmpi", operands, with_element(lhs.type, i1), predicate=predicate)


class Stablehlo(Integers):
    """On tensors, of dynamic shape too."""

    def name_of(self, operation: str) -> str:
        return f"stablehlo.{operation}"

    def constant(self, numbers: ArrayLike, element: Attribute) -> SSAValue:
        array = np.asarray(numbers).astype(dtype_of(element))
        type_ = TensorType(element, array.shape)
        return self.emitter.value("stablehlo.constant", [], type_, value=from_array(array, type_))

    def splat(self, number: int, element: Attribute, like: SSAValue) -> SSAValue:
        scalar, shape = self.constant(number, element), shape_of(like.type)
        if not shape:
            return scalar
        name, operands = "stablehlo.broadcast_in_dim", [scalar]
        if min(shape) < 0:
            name, operands = "stablehlo.dynamic_broadcast_in_dim", [scalar, self._sizes(like)]
        type_ = with_element(like.type, element)
        return self.emitter.value(name, operands, type_, broadcast_dimensions=i64_array(()))

    def _sizes(self, value: SSAValue) -> SSAValue:
        sizes = [
            self.emitter.value(
                "stablehlo.get_dimension_size", [value], TensorType(i32, ()), dimension=IntegerAttr(axis, i64)
            )
            for axis in range(len(shape_of(value.type)))
        ]
        return self.concatenate([self.reshape(size, (1,)) for size in sizes])

    def cast(self, operation: str, value: SSAValue, element: Attribute) -> SSAValue:
        return self.emitter.value(self.name_of(operation), [value], with_element(value.type, element))

    def bitcast(self, value: SSAValue, element: Attribute) -> SSAValue:
        return self.cast("bitcast_convert", value, element)

    def parts(self, value: SSAValue, element: Attribute) -> list[SSAValue]:
        return [self.cast(name, value, element) for name in ("real", "imag")]

    def compare(self, relation: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        direction = foreign_attribute(f"#stablehlo<comparison_direction {relation.upper()}>")
        operands, type_ = [lhs, self.like(rhs, lhs)], with_element(lhs.type, i1)
        return self.emitter.value("stablehlo.compare", operands, type_, comparison_direction=direction)

    def reshape(self, value: SSAValue, shape: Sequence[int]) -> SSAValue:
        return self.emitter.value("stablehlo.reshape", [value], TensorType(element_type(value.type), shape))

    def concatenate(self, vectors: Sequence[SSAValue]) -> SSAValue:
        if len(vectors) == 1:
            return vectors[0]
        type_ = TensorType(element_type(vectors[0].type), [sum(shape_of(v.type)[0] for v in vectors)])
        return self.emitter.value("stablehlo.concatenate", vectors, type_, dimension=IntegerAttr(0, i64))

    def take(self, vector: SSAValue, positions: ArrayLike) -> SSAValue:
        """`vector[positions]`."""
        shape = np.shape(positions)
        numbers = f"collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = {len(shape)}"
        return self.emitter.value(
            "stablehlo.gather",
            [vector, self.constant(np.expand_dims(positions, -1), i32)],
            TensorType(element_type(vector.type), shape),
            dimension_numbers=foreign_attribute(f"#stablehlo.gather<{numbers}>"),
            slice_sizes=i64_array([1]),
        )

    def reduce(self, operation: str, value: SSAValue, identity: Operand, axes: Sequence[int]) -> SSAValue:
        start = self.constant(identity, element_type(value.type)) if isinstance(identity, int) else identity
        combiner = self.emitter.region(
            [start.type] * 2,
            "stablehlo.return",
            lambda inner, a, b: [Stablehlo(inner).apply(operation, a, b)],
        )
        kept = [size for axis, size in enumerate(shape_of(value.type)) if axis not in axes]
        type_ = TensorType(element_type(value.type), kept)
        op = self.emitter.op(
            "stablehlo.reduce", [value, start], [type_], [combiner], dimensions=i64_array(axes)
        )
        return op.results[0]


def i64_array(numbers: Sequence[int]) -> Attribute:
    return DenseArrayBase.from_list(i64, list(numbers))
