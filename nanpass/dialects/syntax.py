"""The one syntax that the dialect's ops share.

    nanpass.name %operand, ..., key = value, flag {other attributes} : type

The type is a single type if every operand and result has it, and a function type otherwise.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from xdsl.dialects.builtin import (
    DenseArrayBase,
    FloatAttr,
    FunctionType,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    f64,
    i64,
)
from xdsl.ir import Attribute
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException


class AttributeSyntax(Protocol):
    """How an attribute is written after `key =`. `expected` says what `fits` accepts."""

    @property
    def expected(self) -> str: ...

    def fits(self, attr: Attribute) -> bool: ...

    def parse(self, parser: Parser) -> Attribute: ...

    def print(self, printer: Printer, attr: Attribute) -> None: ...


@dataclass(frozen=True)
class Keyword:
    cases: tuple[str, ...]

    @property
    def expected(self) -> str:
        return "one of " + ", ".join(self.cases)

    def fits(self, attr: Attribute) -> bool:
        return isinstance(attr, StringAttr) and attr.data in self.cases

    def parse(self, parser: Parser) -> Attribute:
        case = parser.parse_optional_keyword_in(self.cases)
        return StringAttr(case or parser.raise_error(f"expected {self.expected}"))

    def print(self, printer: Printer, attr: Attribute) -> None:
        assert isinstance(attr, StringAttr)
        printer.print_string(attr.data)


class IntegerList:
    expected = "an array of i64"

    def fits(self, attr: Attribute) -> bool:
        return isinstance(attr, DenseArrayBase) and attr.elt_type == i64

    def parse(self, parser: Parser) -> Attribute:
        values = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: _parse_i64(parser))
        return DenseArrayBase.from_list(i64, values)

    def print(self, printer: Printer, attr: Attribute) -> None:
        assert isinstance(attr, DenseArrayBase)
        printer.print_string(str(list(attr.get_values())))


class Integer:
    expected = "an i64"

    def fits(self, attr: Attribute) -> bool:
        return isinstance(attr, IntegerAttr) and attr.type == i64

    def parse(self, parser: Parser) -> Attribute:
        return IntegerAttr(_parse_i64(parser), i64)

    def print(self, printer: Printer, attr: Attribute) -> None:
        assert isinstance(attr, IntegerAttr)
        printer.print_string(str(attr.value.data))


class PositiveFloat:
    expected = "a finite f64 above 0"

    def fits(self, attr: Attribute) -> bool:
        return isinstance(attr, FloatAttr) and attr.type == f64 and 0 < attr.value.data < float("inf")

    def parse(self, parser: Parser) -> Attribute:
        return FloatAttr(parse_decimal(parser), f64)

    def print(self, printer: Printer, attr: Attribute) -> None:
        assert isinstance(attr, FloatAttr)
        printer.print_string(float_literal(repr(attr.value.data)))


class Text:
    expected = "a string"

    def fits(self, attr: Attribute) -> bool:
        return isinstance(attr, StringAttr)

    def parse(self, parser: Parser) -> Attribute:
        # xDSL takes a string with escaped non-ASCII text for bytes.
        text = parser.parse_optional_str_literal()
        return StringAttr(parser.parse_bytes_literal().decode(errors="replace") if text is None else text)

    def print(self, printer: Printer, attr: Attribute) -> None:
        printer.print_attribute(attr)


def float_literal(digits: str) -> str:
    """Python's spelling of a finite float as MLIR's, which needs a point: `1e-05` is `1.0e-05`."""
    return digits if "." in digits else digits.replace("e", ".0e") if "e" in digits else digits + ".0"


def parse_decimal(parser: Parser) -> float:
    start = parser.pos
    number = parser.parse_number()
    if not abs(number) <= sys.float_info.max:
        parser.raise_error("the number is too large for f64", start)
    return float(number)


def _parse_i64(parser: Parser) -> int:
    start = parser.pos
    value = parser.parse_integer(allow_boolean=False)
    if not -(1 << 63) <= value < 1 << 63:
        parser.raise_error("the number is too large for i64", start)
    return value


class NanpassOp(IRDLOperation):
    """An op with the shared syntax. Its verifier is `verify_types`."""

    SPELLINGS: ClassVar[Mapping[str, AttributeSyntax]] = {}
    """The attributes that are written `key = value`, in order."""
    FLAGS: ClassVar[tuple[str, ...]] = ()
    """The unit attributes that are written as a bare word."""

    def verify_types(self) -> None:
        raise NotImplementedError

    def verify_(self) -> None:
        for key, spelling in self.SPELLINGS.items():
            if key in self.attributes and not spelling.fits(self.attributes[key]):
                raise VerifyException(f"`{key}` must be {spelling.expected}")
        self.verify_types()

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_ssa_value)
        rest = dict(self.attributes)
        for key, spelling in self.SPELLINGS.items():
            # One that does not fit goes in the dictionary, so that an invalid op can be shown.
            if key in rest and spelling.fits(rest[key]):
                printer.print_string(f", {key} = ")
                spelling.print(printer, rest.pop(key))
        for flag in self.FLAGS:
            if isinstance(rest.get(flag), UnitAttr):
                del rest[flag]
                printer.print_string(f", {flag}")
        printer.print_op_attributes(rest)
        printer.print_string(" : ")
        types = {*self.operand_types, *self.result_types}
        if len(types) == 1 and len(self.results) == self._result_count():
            printer.print_attribute(types.pop())
        else:
            printer.print_function_type(self.operand_types, self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = [parser.parse_unresolved_operand()]
        attributes: dict[str, Attribute] = {}
        while parser.parse_optional_punctuation(","):
            if not attributes and (operand := parser.parse_optional_unresolved_operand()):
                operands.append(operand)
            else:
                attributes.update([cls._parse_attribute(parser, attributes)])
        others = parser.parse_optional_attr_dict()
        if twice := attributes.keys() & others.keys():
            parser.raise_error(f"`{min(twice)}` is given twice")
        parser.parse_punctuation(":")
        start = parser.pos
        type_ = parser.parse_type()
        if not isinstance(type_, FunctionType):
            type_ = FunctionType.from_lists([type_] * len(operands), [type_] * cls._result_count())
        return cls.create(
            operands=parser.resolve_operands(operands, type_.inputs.data, start),
            result_types=type_.outputs.data,
            attributes=attributes | others,
        )

    @classmethod
    def _parse_attribute(cls, parser: Parser, seen: Mapping[str, Attribute]) -> tuple[str, Attribute]:
        keys = [key for key in (*cls.SPELLINGS, *cls.FLAGS) if key not in seen]
        key = parser.parse_optional_keyword_in(keys)
        if key is None:
            parser.raise_error("expected " + (" or ".join(f"`{key}`" for key in keys) or "an operand"))
        if key in cls.FLAGS:
            return key, UnitAttr()
        parser.parse_punctuation("=")
        return key, cls.SPELLINGS[key].parse(parser)

    @classmethod
    def _result_count(cls) -> int:
        return len(cls.get_irdl_definition().results)
