"""The ops that change the element type: `cast`, and microscaling (MX) blocks."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import ml_dtypes
from xdsl.dialects.builtin import IntegerAttr, StringAttr, TensorType, UnitAttr, f8E8M0FNU
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import attr_def, irdl_op_definition, operand_def, opt_attr_def, result_def, traits_def
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from nanpass.dialects.kinds import Kind, kind_of, require_axes, require_kind, require_shape, require_type
from nanpass.dialects.syntax import Integer, Keyword, NanpassOp
from nanpass.ir.types import dtype_of, element_type, element_width, shape_of, with_element
from nanpass.scalars.e8m0 import ROUNDINGS


@irdl_op_definition
class CastOp(NanpassOp):
    """Converts each element to another type.

    | From | To | Gives | With `saturate` |
    |---|---|---|---|
    | Bool | a number | 0 or 1 | the same |
    | a number | Bool | x ≠ 0, so true for NaN | not allowed |
    | integer | integer | the low bits | the nearest value |
    | float | integer | x truncated; **poison** if that does not fit | the nearest value; 0 for NaN |
    | a number | float | x rounded to nearest even, once; inf or NaN on overflow | ±maximum on overflow |
    | a number | FP6, FP4 | x rounded to nearest even; ±maximum on overflow; 0 for NaN | the same |
    | float | E8M0 | a power of two, at least 2^-127; NaN for x ≤ 0 and on overflow | the nearest value |

    An inf counts as an overflow, and an overflow gives NaN in a float type that has no inf.

    `rounding` is required for E8M0, which has no agreed rounding, and allowed
    for no other type: `nearest_exponent` rounds log2 x, as the typed scalar does; `nearest_value` rounds x,
    ties up, as XLA does; `down` and `up` take the power of two at or below x, and at or above it.

        %ids = nanpass.cast %x : (tensor<4xf32>) -> tensor<4xi32>
        %small = nanpass.cast %x, saturate : (tensor<4xf32>) -> tensor<4xf8E4M3FN>
        %scale = nanpass.cast %x, rounding = up : (tensor<4xf32>) -> tensor<4xf8E8M0FNU>
    """

    name = "nanpass.cast"

    input = operand_def()
    rounding = opt_attr_def(StringAttr)
    saturate = opt_attr_def(UnitAttr)
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    SPELLINGS: ClassVar = {"rounding": Keyword(tuple(ROUNDINGS))}
    FLAGS: ClassVar = ("saturate",)

    def __init__(
        self, value: SSAValue, result_type: Attribute, *, saturate: bool = False, rounding: str | None = None
    ) -> None:
        attributes = {
            "rounding": None if rounding is None else StringAttr(rounding),
            "saturate": UnitAttr() if saturate else None,
        }
        super().__init__(operands=[value], result_types=[result_type], attributes=attributes)

    def verify_types(self) -> None:
        kind_of(self.input.type)
        target, element = kind_of(self.result.type), element_type(self.result.type)
        require_type("the result", self.result.type, with_element(self.input.type, element))
        if element == f8E8M0FNU and self.rounding is None:
            raise VerifyException(
                f"a cast to {element} needs `rounding`: {self.SPELLINGS['rounding'].expected}"
            )
        if element == f8E8M0FNU:
            require_kind(self.input.type, Kind.ANY_FLOAT)
        if element != f8E8M0FNU and self.rounding is not None:
            raise VerifyException(f"`rounding` is only for casts to {f8E8M0FNU}")
        if target == Kind.BOOL and self.saturate is not None:
            raise VerifyException("a cast to Bool is a truth test, and cannot saturate")


class MxOp(NanpassOp):
    """An op on blocks of `block_size` neighbours along `axis`, each with one E8M0 scale."""

    SPELLINGS: ClassVar = {"axis": Integer(), "block_size": Integer()}

    axis = attr_def(IntegerAttr)
    block_size = attr_def(IntegerAttr)
    traits = traits_def(NoMemoryEffect())

    def split(self, shape: Sequence[Any]) -> list[Any]:
        """The values' shape, with `axis` split into the blocks and, after it, the places in a block."""
        axis, block_size = self.axis.value.data, self.block_size.value.data
        return [*shape[:axis], shape[axis] // block_size, block_size, *shape[axis + 1 :]]

    def verify_blocks(self, wide: Attribute, elements: Attribute, scales: Attribute) -> None:
        require_kind(wide, Kind.FLOAT)
        if element_width(wide) < 16:
            raise VerifyException(f"the values must be f16, bf16, f32 or f64, not {wide}")
        if (
            kind_of(elements) not in Kind.ANY_FLOAT
            or element_width(elements) > 8
            or element_type(elements) == f8E8M0FNU
        ):
            raise VerifyException(f"the elements must be FP8, FP6 or FP4, not {elements}")
        shape, axis, block_size = list(shape_of(wide)), self.axis.value.data, self.block_size.value.data
        require_shape("the elements", elements, shape, element_type(elements))
        require_axes("axis", [axis], len(shape))
        if block_size < 1 or shape[axis] < 0 or shape[axis] % block_size:
            raise VerifyException(f"axis {axis} of {wide} must have a static size that `block_size` divides")
        shape[axis] //= block_size
        require_shape("the scales", scales, shape, f8E8M0FNU)


@irdl_op_definition
class MxQuantizeOp(MxOp):
    """Splits values into FP8, FP6 or FP4 elements and one E8M0 scale for each block along `axis`.

    The scale is 2^(floor(log2 m) − e), kept within E8M0's range, where m is the block's greatest magnitude
    and e the element type's greatest exponent. The elements are the values over the scale, cast with
    `saturate`. A block of zeros gets the least scale. A block with a NaN or an inf gets a NaN scale.

        %elements, %scales = nanpass.mx_quantize %x, axis = 1, block_size = 32
            : (tensor<2x64xf32>) -> (tensor<2x64xf4E2M1FN>, tensor<2x2xf8E8M0FNU>)
    """

    name = "nanpass.mx_quantize"

    input = operand_def(TensorType)
    elements = result_def(TensorType)
    scales = result_def(TensorType)

    @property
    def greatest_exponent(self) -> int:
        return math.frexp(float(ml_dtypes.finfo(dtype_of(self.elements.type)).max))[1] - 1

    def verify_types(self) -> None:
        self.verify_blocks(self.input.type, self.elements.type, self.scales.type)


@irdl_op_definition
class MxDequantizeOp(MxOp):
    """Multiplies each element by its block's scale, and rounds once. A NaN scale makes its whole block NaN.

    %x = nanpass.mx_dequantize %elements, %scales, axis = 1, block_size = 32
        : (tensor<2x64xf4E2M1FN>, tensor<2x2xf8E8M0FNU>) -> tensor<2x64xf32>
    """

    name = "nanpass.mx_dequantize"

    elements = operand_def(TensorType)
    scales = operand_def(TensorType)
    result = result_def(TensorType)

    def verify_types(self) -> None:
        self.verify_blocks(self.result.type, self.elements.type, self.scales.type)
