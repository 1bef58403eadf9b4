"""SPIR-V, as far as guards need it."""

from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.attributes import number_attribute
from nanpass.ir.build.elementwise import ElementwiseBuilder, Operand
from nanpass.ir.types import with_element


class SpirvBuilder(ElementwiseBuilder):
    SELECT = "spirv.Select"

    def constant(self, number: float, type_: Attribute, like: SSAValue | None = None) -> SSAValue:
        return self.builder.value("spirv.Constant", [], type_, value=number_attribute(number, type_))

    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        return self._truths(
            {"ogt": "spirv.FOrdGreaterThan", "olt": "spirv.FOrdLessThan"}[predicate], lhs, rhs
        )

    def is_nan(self, value: SSAValue) -> SSAValue:
        return self.builder.value("spirv.IsNan", [value], with_element(value.type, i1))
