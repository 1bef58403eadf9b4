"""Typed scalars as an attribute, and the ops that make constant values."""

import math
from typing import Any, Self

from xdsl.dialects import builtin
from xdsl.ir import Attribute, ParametrizedAttribute
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from nanpass.dialects.kinds import kind_of, require_sizes, require_type
from nanpass.dialects.syntax import NanpassOp, float_literal
from nanpass.ir.constants import to_array
from nanpass.ir.types import element_type, type_of
from nanpass.scalars.elements import Array
from nanpass.scalars.typed import F64, FloatScalar, IntegerScalar, Scalar, ScalarError, scalar_type


@irdl_attr_definition
class ScalarAttr(ParametrizedAttribute):
    """A typed scalar, which keeps its exact bits.

    A decimal literal is rounded as `from_f64` rounds it, and is refused if the type cannot reach it.
    A hexadecimal literal gives a float's bits, which is how NaN and inf are written.

        #nanpass.scalar<1.5 : bf16>
        #nanpass.scalar<0xFF800000 : f32>
        #nanpass.scalar<255 : ui8>
        #nanpass.scalar<true>
    """

    name = "nanpass.scalar"

    bits: builtin.IntAttr
    type: Attribute

    @classmethod
    def of(cls, scalar: Scalar) -> Self:
        return cls(builtin.IntAttr(scalar.bits), type_of(scalar.dtype))

    @property
    def scalar(self) -> Scalar:
        return scalar_type(str(self.type))(bits=self.bits.data)

    def verify(self) -> None:
        try:
            self.scalar  # noqa: B018
        except ScalarError as error:
            raise VerifyException(str(error)) from None

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> list[Attribute]:
        with parser.in_angle_brackets():
            return list(cls.parse_literal(parser).parameters)

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{self.literal()}>")

    @classmethod
    def parse_literal(cls, parser: AttrParser) -> Self:
        start = parser.pos
        if (truth := parser.parse_optional_boolean()) is not None:
            return cls(builtin.IntAttr(int(truth)), builtin.i1)
        negative = parser.parse_optional_punctuation("-") is not None
        is_hex = parser.lexer.input.content.startswith(("0x", "0X"), parser.pos)
        number = parser.parse_optional_integer(allow_boolean=False, allow_negative=False)
        magnitude = parser.parse_float(allow_negative=False) if number is None else number
        parser.parse_punctuation(":")
        type_ = parser.parse_type()
        try:
            return cls.of(_read_number(scalar_type(str(type_)), magnitude, negative, is_hex))
        except ScalarError as error:
            parser.raise_error(str(error), start)

    def literal(self) -> str:
        scalar = self.scalar
        if not isinstance(scalar, FloatScalar):
            return str(scalar) if self.type == builtin.i1 else f"{scalar} : {self.type}"
        if math.isfinite(scalar.to_f64()):
            return f"{float_literal(str(scalar))} : {self.type}"
        return f"0x{scalar.bits:0{scalar.width // 4}X} : {self.type}"


def _read_number(type_: type[Scalar], magnitude: Any, negative: bool, is_hex: bool) -> Scalar:
    if issubclass(type_, IntegerScalar):
        return type_.from_int(-magnitude if negative else magnitude)
    if is_hex:
        return type_(bits=-magnitude if negative else magnitude)
    scalar = type_.from_f64(-F64.from_f64(magnitude).to_f64() if negative else magnitude)
    if not math.isfinite(scalar.to_f64()):
        raise ScalarError(
            type_.__name__, magnitude, "it is out of range; write NaN and inf as hexadecimal bits"
        )
    return scalar


_TENSOR_CONSTANTS = (builtin.DenseIntOrFPElementsAttr, builtin.DenseResourceAttr)


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """A typed scalar, or a dense tensor or vector.

    %half = nanpass.constant 0.5 : f16
    %minus_inf = nanpass.constant 0xFF800000 : f32
    %yes = nanpass.constant true
    %row = nanpass.constant dense<[1, 2, 3]> : tensor<3xi32>
    """

    name = "nanpass.constant"

    value = attr_def()
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    def __init__(self, value: Attribute) -> None:
        assert isinstance(value, (ScalarAttr, *_TENSOR_CONSTANTS))
        super().__init__(result_types=[value.type], attributes={"value": value})

    @classmethod
    def of(cls, number: float, element: Attribute) -> Self:
        return cls(ScalarAttr.of(scalar_type(str(element)).from_f64(number)))

    @property
    def array(self) -> Array:
        return self.value.scalar.to_array() if isinstance(self.value, ScalarAttr) else to_array(self.value)

    def verify_(self) -> None:
        if not isinstance(self.value, (ScalarAttr, *_TENSOR_CONSTANTS)):
            raise VerifyException("`value` must be a #nanpass.scalar or a dense attribute")
        kind_of(self.result.type)
        require_type("the result", self.result.type, self.value.type)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes, reserved_attr_names=("value",))
        value = self.attributes.get("value")
        printer.print_string(" ")
        if isinstance(value, ScalarAttr):
            printer.print_string(value.literal())
        elif value is not None:
            printer.print_attribute(value)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        is_dense = parser.lexer.input.content.startswith(("dense", "#"), parser.pos)
        value = parser.parse_attribute() if is_dense else ScalarAttr.parse_literal(parser)
        if not isinstance(value, (ScalarAttr, *_TENSOR_CONSTANTS)):
            parser.raise_error("expected a typed scalar or a dense attribute")
        return cls.create(result_types=[value.type], attributes=attributes | {"value": value})


@irdl_op_definition
class FillOp(NanpassOp):
    """A tensor with every element equal to a scalar. It takes one index for each `?` of the result.

    %zeros = nanpass.fill %zero : (f32) -> tensor<2x3xf32>
    %rows = nanpass.fill %zero, %n : (f32, index) -> tensor<?x3xf32>
    """

    name = "nanpass.fill"

    value = operand_def()
    sizes = var_operand_def(builtin.IndexType)
    result = result_def(builtin.TensorType)
    traits = traits_def(NoMemoryEffect())

    def verify_types(self) -> None:
        kind_of(self.result.type)
        require_type("the value", self.value.type, element_type(self.result.type))
        require_sizes(self.sizes, self.result.type)
