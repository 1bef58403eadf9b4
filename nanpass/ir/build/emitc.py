"""EmitC, as far as guards need it."""

from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.attributes import i64_attribute, number_attribute
from nanpass.ir.build.elementwise import ElementwiseBuilder, Operand
from nanpass.ir.predicates import C_PREDICATES

# The predicates of `emitc.cmp` by number, each as the predicate of `arith.cmpf` that C's operator means.


class EmitcBuilder(ElementwiseBuilder):
    SELECT = "emitc.conditional"

    def constant(self, number: float, type_: Attribute, like: SSAValue | None = None) -> SSAValue:
        return self.builder.value("emitc.constant", [], type_, value=number_attribute(number, type_))

    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        return self._truths("emitc.cmp", lhs, rhs, predicate=i64_attribute(C_PREDICATES.index(predicate)))

    def is_nan(self, value: SSAValue) -> SSAValue:
        return self.compare("une", value, value)
