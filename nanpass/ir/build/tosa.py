"""TOSA, as far as guards need it."""

from xdsl.dialects.builtin import TensorType, i1
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.attributes import number_attribute
from nanpass.ir.build.elementwise import ElementwiseBuilder, Operand
from nanpass.ir.types import element_type, shape_of, with_element


class TosaBuilder(ElementwiseBuilder):
    SELECT = "tosa.select"

    def constant(self, number: float, type_: Attribute, like: SSAValue | None = None) -> SSAValue:
        # TOSA broadcasts axes of size 1, to dynamic sizes too.
        unit = TensorType(element_type(type_), [1] * len(shape_of(type_)))
        return self.builder.value("tosa.const", [], unit, values=number_attribute(number, unit))

    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        name, order = {"oeq": ("equal", 1), "ogt": ("greater", 1), "olt": ("greater", -1)}[predicate]
        operands = [lhs, self.operand(rhs, lhs)][::order]
        return self.builder.value(f"tosa.{name}", operands, with_element(lhs.type, i1))

    def zero_where_nan(self, tested: SSAValue, value: SSAValue) -> SSAValue:
        return self._unless_nan(tested, value, 0)

    def replace_nan(self, value: SSAValue, number: float) -> SSAValue:
        return self._unless_nan(value, value, number)

    def _unless_nan(self, tested: SSAValue, value: SSAValue, otherwise: float) -> SSAValue:
        operands = [self.compare("oeq", tested, tested), value, self.constant(otherwise, value.type)]
        return self.builder.value(self.SELECT, operands, value.type)
