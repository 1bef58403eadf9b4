"""Writes `arith` and `math` ops on scalars, or on vectors of one shape."""

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from nanpass.dialects.kinds import Kind, bitwidth, kind_of, mask_type
from nanpass.ir.constants import from_array
from nanpass.ir.types import dtype_of, element_type, with_element
from nanpass.transforms.lowering.emitter import Emitter

# A number stands for a constant of the other operand's type.
Operand = SSAValue | float

# In the order in which MLIR numbers them.
_PREDICATES = {
    "arith.cmpi": ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split(),  # noqa: SIM905
}


def signless(element: Attribute) -> Attribute:
    """The type in which `arith` holds an element: it has no unsigned integers."""
    return builtin.IntegerType(bitwidth(element)) if kind_of(element) == Kind.UNSIGNED else element


class Lanes:
    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter

    def constant(self, number: float, type_: Attribute) -> SSAValue:
        """An integer may be given by its signed or its unsigned value."""
        if isinstance(element := element_type(type_), builtin.IntegerType) and element.bitwidth > 1:
            half = 1 << element.bitwidth - 1
            number = (int(number) + half) % (2 * half) - half
        attr = from_array(np.array(number, dtype_of(type_)), type_)
        return self.emitter.value("arith.constant", [], type_, value=attr)

    def apply(self, name: str, first: SSAValue, *others: Operand) -> SSAValue:
        return self.emitter.value(name, [first, *(self._like(x, first) for x in others)], first.type)

    def cast(self, name: str, value: SSAValue, element: Attribute) -> SSAValue:
        """The value as it is, if it has that element type already."""
        type_ = with_element(value.type, element)
        return value if type_ == value.type else self.emitter.value(name, [value], type_)

    def with_sign(self, value: SSAValue, element: Attribute) -> SSAValue:
        """Between `uiN` and `iN`. The conversion to LLVM makes both the same type, and drops this cast."""
        return self.cast("builtin.unrealized_conversion_cast", value, element)

    def bits_of(self, value: SSAValue) -> SSAValue:
        return self.cast("arith.bitcast", value, builtin.IntegerType(bitwidth(value.type)))

    def resize(self, value: SSAValue, width: int, *, signed: bool = False) -> SSAValue:
        name = "trunci" if width < bitwidth(value.type) else "extsi" if signed else "extui"
        return self.cast(f"arith.{name}", value, builtin.IntegerType(width))

    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        name = "arith.cmpf" if kind_of(lhs.type) == Kind.FLOAT else "arith.cmpi"
        number = builtin.IntegerAttr(_PREDICATES[name].index(predicate), builtin.i64)
        return self.emitter.value(name, [lhs, self._like(rhs, lhs)], mask_type(lhs.type), predicate=number)

    def is_nan(self, value: SSAValue) -> SSAValue:
        return self.compare("uno", value, value)

    def select(self, condition: SSAValue, if_true: Operand, if_false: SSAValue) -> SSAValue:
        operands = [condition, self._like(if_true, if_false), if_false]
        return self.emitter.value("arith.select", operands, if_false.type)

    def _like(self, operand: Operand, other: SSAValue) -> SSAValue:
        if not isinstance(operand, SSAValue):
            return self.constant(operand, other.type)
        if operand.type != other.type:
            return self.emitter.value("vector.broadcast", [operand], other.type)
        return operand
