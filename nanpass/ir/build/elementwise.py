"""The element-by-element ops that every dialect has, so that a guard or a check is written once for all."""

from abc import ABC, abstractmethod
from typing import ClassVar

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.shortcuts import cached_by_identity
from nanpass.ir.types import with_element

# A number stands for a constant of the other operands' type.
Operand = SSAValue | float

_with_element = cached_by_identity(with_element)


class ElementwiseBuilder(ABC):
    SELECT: ClassVar[str]
    AND: ClassVar[str]
    OR: ClassVar[str]
    XOR: ClassVar[str]
    BITCAST: ClassVar[str]
    MULTIPLY: ClassVar[str]
    NARROW: ClassVar[str]
    """These two take floats."""
    COMPLEX_PARTS: ClassVar[tuple[str, str]]

    def __init__(self, builder: OpBuilder) -> None:
        self.builder = builder

    @abstractmethod
    def constant(self, number: float, type_: Attribute, like: SSAValue | None = None) -> SSAValue:
        """`number` in every element. Where the type has dynamic sizes, they are those of `like`."""

    @abstractmethod
    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        """`predicate` is one of `arith.cmpf`'s or `arith.cmpi`'s."""

    def splat(self, number: float, like: SSAValue, element: Attribute | None = None) -> SSAValue:
        """`number` in the shape of `like`, and by default in its element type."""
        return self.constant(
            number, like.type if element is None else _with_element(like.type, element), like
        )

    def operand(self, operand: Operand, like: SSAValue) -> SSAValue:
        return operand if isinstance(operand, SSAValue) else self.splat(operand, like)

    def apply(self, name: str, first: SSAValue, *others: Operand) -> SSAValue:
        """An op whose operands and result have one type."""
        return self.builder.value(name, [first, *(self.operand(x, first) for x in others)], first.type)

    def cast(self, name: str, value: SSAValue, element: Attribute) -> SSAValue:
        """The value as it is, if it has that element type already."""
        type_ = _with_element(value.type, element)
        return value if type_ == value.type else self.builder.value(name, [value], type_)

    def select(
        self, condition: SSAValue, if_true: Operand, if_false: Operand, element: Attribute = i8
    ) -> SSAValue:
        """`element` is the type of the result where both choices are numbers."""
        like = next((choice for choice in (if_false, if_true) if isinstance(choice, SSAValue)), None)
        if like is None:
            assert not isinstance(if_true, SSAValue)
            like = if_true = self.splat(if_true, condition, element)
        operands = [condition, self.operand(if_true, like), self.operand(if_false, like)]
        return self.builder.value(self.SELECT, operands, like.type)

    def and_(self, lhs: SSAValue, rhs: Operand) -> SSAValue:
        return self.apply(self.AND, lhs, rhs)

    def or_(self, lhs: SSAValue, rhs: Operand) -> SSAValue:
        return self.apply(self.OR, lhs, rhs)

    def xor(self, lhs: SSAValue, rhs: Operand) -> SSAValue:
        return self.apply(self.XOR, lhs, rhs)

    def bitcast(self, value: SSAValue, element: Attribute) -> SSAValue:
        return self.cast(self.BITCAST, value, element)

    def parts(self, value: SSAValue, element: Attribute) -> list[SSAValue]:
        """The real and the imaginary part, which have this element type."""
        return [self.cast(name, value, element) for name in self.COMPLEX_PARTS]

    def is_nan(self, value: SSAValue) -> SSAValue:
        return self.compare("uno", value, value)

    def zero_where_nan(self, tested: SSAValue, value: SSAValue) -> SSAValue:
        """`isnan(tested) ? 0 : value`."""
        return self.select(self.is_nan(tested), self.constant(0, value.type, tested), value)

    def replace_nan(self, value: SSAValue, number: float) -> SSAValue:
        """`isnan(value) ? number : value`."""
        return self.select(self.is_nan(value), self.constant(number, value.type, value), value)

    def _truths(self, name: str, lhs: SSAValue, rhs: Operand, **properties: Attribute) -> SSAValue:
        operands = [lhs, self.operand(rhs, lhs)]
        return self.builder.value(name, operands, _with_element(lhs.type, i1), **properties)
