"""The ops that work across a tensor's elements: matmul, reductions and changes of shape."""

import math
from typing import ClassVar

from xdsl.dialects.builtin import DenseArrayBase, IndexType, TensorType
from xdsl.irdl import attr_def, irdl_op_definition, operand_def, result_def, traits_def, var_operand_def
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from nanpass.dialects.elementwise import define
from nanpass.dialects.kinds import (
    Kind,
    kind_of,
    require_axes,
    require_kind,
    require_shape,
    require_sizes,
    require_type,
)
from nanpass.dialects.syntax import IntegerList, NanpassOp
from nanpass.ir.attributes import decode
from nanpass.ir.types import dtype_of, element_type, element_width, shape_of
from nanpass.scalars.elements import extremes


def _may_equal(first: int, second: int) -> bool:
    return first == second or first < 0 or second < 0


@irdl_op_definition
class MatmulOp(NanpassOp):
    """Multiplies matrices: `…×M×K` by `…×K×N` gives `…×M×N`, with equal leading sizes.

    The result's elements may be a wider type of the same kind. Floats narrower than f32 are summed in f32 and
    rounded once; integers wrap.

        %y = nanpass.matmul %x, %w : (tensor<?x8xf16>, tensor<8x4xf16>) -> tensor<?x4xf32>
    """

    name = "nanpass.matmul"

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(NoMemoryEffect())

    def verify_types(self) -> None:
        lhs, rhs, result = self.lhs.type, self.rhs.type, self.result.type
        kind = require_kind(lhs, Kind.NUMBER)
        require_kind(rhs, Kind.NUMBER)
        require_type("the second operand's elements", element_type(rhs), element_type(lhs))
        is_wider = kind_of(result) == kind and element_width(result) > element_width(lhs)
        if element_type(result) != element_type(lhs) and not is_wider:
            raise VerifyException(
                f"the result's elements must be {element_type(lhs)} or a wider type like it"
            )
        left, right = shape_of(lhs), shape_of(rhs)
        if not 2 <= len(left) == len(right):
            raise VerifyException("the operands must have the same rank, of at least 2")
        if left[:-2] != right[:-2] or not _may_equal(left[-1], right[-2]):
            raise VerifyException(f"cannot multiply {lhs} by {rhs}")
        require_shape("the result", result, (*left[:-1], right[-1]), element_type(result))


class ReduceOp(NanpassOp):
    """Reduces along the given axes. Floats narrower than f32 are reduced in f32 and rounded once.

    %sums = nanpass.reduce_sum %x, axes = [1] : (tensor<2x3xf32>) -> tensor<2xf32>
    """

    KINDS: ClassVar[Kind]
    SPELLINGS: ClassVar = {"axes": IntegerList()}

    input = operand_def(TensorType)
    axes = attr_def(DenseArrayBase)
    result = result_def(TensorType)
    traits = traits_def(NoMemoryEffect())

    @property
    def identity(self) -> float:
        """The result for no elements."""
        match self.name.removeprefix("nanpass.reduce_"):
            case "max" | "min" as pick:
                return extremes(dtype_of(self.result.type))[pick == "min"]
            case other:
                return int(other in ("prod", "all"))

    def verify_types(self) -> None:
        require_kind(self.input.type, self.KINDS)
        shape, axes = shape_of(self.input.type), decode(self.axes)
        require_axes("axes", axes, len(shape))
        kept = [size for axis, size in enumerate(shape) if axis not in axes]
        require_shape("the result", self.result.type, kept, element_type(self.input.type))


ReduceSumOp = define(ReduceOp, "reduce_sum", Kind.NUMBER, "The sum. An empty axis gives 0.")
ReduceProdOp = define(ReduceOp, "reduce_prod", Kind.NUMBER, "The product. An empty axis gives 1.")
ReduceMaxOp = define(
    ReduceOp, "reduce_max", Kind.NUMBER, "The `maximum`. An empty axis gives the type's least value."
)
ReduceMinOp = define(
    ReduceOp, "reduce_min", Kind.NUMBER, "The `minimum`. An empty axis gives the type's greatest value."
)
ReduceAnyOp = define(ReduceOp, "reduce_any", Kind.BOOL, "Whether any element is true.")
ReduceAllOp = define(ReduceOp, "reduce_all", Kind.BOOL, "Whether every element is true.")


class _ResizeOp(NanpassOp):
    input = operand_def(TensorType)
    sizes = var_operand_def(IndexType)
    result = result_def(TensorType)
    traits = traits_def(NoMemoryEffect())

    def verify_types(self) -> None:
        kind_of(self.input.type)
        require_type("the result's elements", element_type(self.result.type), element_type(self.input.type))
        require_sizes(self.sizes, self.result.type)


@irdl_op_definition
class ReshapeOp(_ResizeOp):
    """The same elements in row-major order, in another shape. It takes one index for each `?` of the result.

    %flat = nanpass.reshape %x : (tensor<2x3xf32>) -> tensor<6xf32>
    %pairs = nanpass.reshape %v, %n : (tensor<?xf32>, index) -> tensor<?x2xf32>
    """

    name = "nanpass.reshape"

    def verify_types(self) -> None:
        super().verify_types()
        before, after = shape_of(self.input.type), shape_of(self.result.type)
        if min((0, *before, *after)) >= 0 and math.prod(before) != math.prod(after):
            raise VerifyException(
                f"{self.input.type} and {self.result.type} differ in their number of elements"
            )


@irdl_op_definition
class TransposeOp(NanpassOp):
    """Reorders the axes: axis `i` of the result is axis `permutation[i]` of the input.

    %t = nanpass.transpose %x, permutation = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    """

    name = "nanpass.transpose"

    input = operand_def(TensorType)
    permutation = attr_def(DenseArrayBase)
    result = result_def(TensorType)
    traits = traits_def(NoMemoryEffect())

    SPELLINGS: ClassVar = {"permutation": IntegerList()}

    def verify_types(self) -> None:
        kind_of(self.input.type)
        shape, order = shape_of(self.input.type), decode(self.permutation)
        if sorted(order) != list(range(len(shape))):
            raise VerifyException(f"`permutation` must name each axis of {self.input.type} once")
        permuted = [shape[axis] for axis in order]
        require_shape("the result", self.result.type, permuted, element_type(self.input.type))


@irdl_op_definition
class BroadcastOp(_ResizeOp):
    """Repeats a tensor: axis `i` of the input is axis `axes[i]` of the result.

    Such an axis keeps its size, unless the input's type says that the size is 1. The op takes one index for
    each `?` of the result.

        %rows = nanpass.broadcast %bias, axes = [1] : (tensor<3xf32>) -> tensor<2x3xf32>
    """

    name = "nanpass.broadcast"

    axes = attr_def(DenseArrayBase)

    SPELLINGS: ClassVar = {"axes": IntegerList()}

    def verify_types(self) -> None:
        super().verify_types()
        before, after, axes = shape_of(self.input.type), shape_of(self.result.type), decode(self.axes)
        require_axes("axes", axes, len(after))
        if len(axes) != len(before):
            raise VerifyException(f"`axes` must have one entry for each axis of {self.input.type}")
        if not all(size == 1 or _may_equal(size, after[axis]) for size, axis in zip(before, axes)):
            raise VerifyException(f"cannot broadcast {self.input.type} to {self.result.type}")
