"""`expect_close`. Like a check it declares no memory effects, so no optimiser drops it."""

from typing import ClassVar

from xdsl.dialects.builtin import FloatAttr, StringAttr, VectorType
from xdsl.irdl import irdl_op_definition, operand_def, opt_attr_def
from xdsl.utils.exceptions import VerifyException

from nanpass.dialects.kinds import Kind, require_kind, require_type
from nanpass.dialects.syntax import NanpassOp, PositiveFloat, Text
from nanpass.ir.types import dtype_of
from nanpass.scalars.closeness import epsilon


@irdl_op_definition
class ExpectCloseOp(NanpassOp):
    """Fails unless |actual − expected| < `tolerance` everywhere, with the difference taken in the type.

    The tolerance defaults to the type's epsilon, which is 1 for integers. A NaN or an inf always fails.

        nanpass.expect_close %y, %reference, tolerance = 0.001, label = "logits" : tensor<4xf32>
    """

    name = "nanpass.expect_close"

    actual = operand_def()
    expected = operand_def()
    tolerance = opt_attr_def(FloatAttr)
    label = opt_attr_def(StringAttr)

    SPELLINGS: ClassVar = {"tolerance": PositiveFloat(), "label": Text()}

    @property
    def bound(self) -> float:
        """The tolerance, given or not."""
        return epsilon(dtype_of(self.actual.type)) if self.tolerance is None else self.tolerance.value.data

    @property
    def complaint(self) -> str:
        """What a failure says, interpreted or compiled."""
        subject = "the values are" if self.label is None else f"`{self.label.data}` is"
        return f"{subject} not within {self.bound:g} of what was expected"

    def verify_types(self) -> None:
        require_kind(self.actual.type, Kind.NUMBER)
        if isinstance(self.actual.type, VectorType):
            raise VerifyException(f"expected a scalar or a tensor, not {self.actual.type}")
        require_type("the expected value", self.expected.type, self.actual.type)
