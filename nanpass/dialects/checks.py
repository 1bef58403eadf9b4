"""The ops that look for NaN and inf at run time.

They declare no memory effects, which to xDSL and MLIR means any effect: no optimiser drops or merges them.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from itertools import groupby
from typing import cast

from xdsl.dialects import builtin
from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from nanpass.ir.shortcuts import cached_by_identity, new_attribute, operands_of, set_up_op, value_type
from nanpass.ir.types import element_type

# In `mlir-opt --irdl-file`, a variadic operand has one type. So the IRDL text declares this many groups of
# reads, and each check says in `operandSegmentSizes` how its reads fall into runs of one type.
READ_GROUPS = 8
# On a stock op that `nanpass-insert-checks` made, and that only computes what a check looks at.
HELPER = "nanpass_inserted"


class Placement(StrEnum):
    """Where `nanpass-insert-checks` put a check."""

    ARGUMENT = "argument"
    OP = "op"
    RETURN = "return"


_PLACEMENT_ATTRIBUTES = {placement: StringAttr(placement.value) for placement in Placement}


@cached_by_identity
def holds_floats(type_: Attribute) -> bool:
    """Whether the type is a float or a complex float, or a tensor, vector or memref of those."""
    element = element_type(type_)
    if isinstance(element, builtin.ComplexType):
        element = element.element_type
    return isinstance(element, builtin.AnyFloat)


@irdl_op_definition
class HeldOp(IRDLOperation):
    """Records whether a value holds a NaN or an inf. The record can stand in the `reads` of a later check.

    That is needed for a memref that an op overwrites before the check runs. Bit 0 of the result is set if
    an element is NaN, and bit 1 if one is inf.

        %held = nanpass.held %buffer : memref<4xf32>
    """

    name = "nanpass.held"

    value = operand_def()
    mask = result_def(builtin.i8)

    assembly_format = "$value attr-dict `:` type($value)"

    def __init__(self, value: SSAValue) -> None:
        super().__init__(operands=[value], result_types=[builtin.i8])

    def verify_(self) -> None:
        _verify_floats(self.value)


@irdl_op_definition
class CheckOp(IRDLOperation):
    """Fails on the first NaN or inf of a scalar, vector, tensor or memref, in row-major order.

    `nan_only` and `inf_only` look for one kind. `reads` lists the values from which this one was computed,
    so that the check fails only on what is new: on a NaN if none of them holds a NaN, and on an inf if none
    holds an inf. `inserted` marks the checks that `nanpass-insert-checks` made.

        nanpass.check %logits, "logits" : tensor<4xf32>
        nanpass.check %masked, "scores" nan_only : tensor<4xf32>
        nanpass.check %sum, "sum" reads(%a, %b : f32, f32) : f32
    """

    name = "nanpass.check"

    value = operand_def()
    reads = var_operand_def()
    label = attr_def(StringAttr)
    nan_only = opt_attr_def(UnitAttr)
    inf_only = opt_attr_def(UnitAttr)
    inserted = opt_attr_def(StringAttr)

    def __init__(
        self,
        value: SSAValue,
        label: str,
        *,
        reads: Sequence[SSAValue] = (),
        nan: bool = True,
        inf: bool = True,
        placement: Placement | None = None,
    ) -> None:
        attributes: dict[str, Attribute] = {"label": new_attribute(StringAttr, data=label)}
        if not inf:
            attributes["nan_only"] = UnitAttr()
        if not nan:
            attributes["inf_only"] = UnitAttr()
        if placement is not None:
            attributes["inserted"] = _PLACEMENT_ATTRIBUTES[placement]
        # IRDL's own constructor takes several times as long, and a pass builds one check for each op.
        set_up_op(self, (value, *reads), (), {}, attributes)
        self.__post_init__()

    def __post_init__(self) -> None:
        if operands := [*operands_of(self)]:  # a clone gets its operands later, and has the sizes already
            runs = [len([*run]) for _, run in groupby(operands[1:], value_type)]
            self.attributes["operandSegmentSizes"] = _segments(tuple(runs))
        Operation.__post_init__(self)  # xDSL's `ImplicitBuilder` inserts the op from there

    @property
    def finds_nan(self) -> bool:
        return "inf_only" not in self.attributes

    @property
    def finds_inf(self) -> bool:
        return "nan_only" not in self.attributes

    @property
    def placement(self) -> Placement | None:
        """None for a check that the user wrote."""
        inserted = self.attributes.get("inserted")
        return None if inserted is None else Placement(cast(StringAttr, inserted).data)

    def verify_(self) -> None:
        value, *reads = self.operands
        _verify_floats(value)
        for read in reads:
            if read.type != builtin.i8:
                _verify_floats(read)
        if not (self.finds_nan or self.finds_inf):
            raise VerifyException("a check cannot be both `nan_only` and `inf_only`")
        if self.inserted is not None and self.inserted.data not in tuple(Placement):
            raise VerifyException(f"`inserted` must be one of: {', '.join(Placement)}")

    def print(self, printer: Printer) -> None:
        value, *reads = self.operands
        printer.print_string(" ")
        printer.print_ssa_value(value)
        printer.print_string(", ")
        printer.print_attribute(self.attributes["label"])
        for keyword in _KINDS:
            if keyword in self.attributes:
                printer.print_string(f" {keyword}")
        if reads:
            printer.print_string(" reads(")
            printer.print_list(reads, printer.print_ssa_value)
            printer.print_string(" : ")
            printer.print_list([read.type for read in reads], printer.print_attribute)
            printer.print_string(")")
        printer.print_op_attributes(
            self.attributes, reserved_attr_names=("label", "operandSegmentSizes", *_KINDS)
        )
        printer.print_string(" : ")
        printer.print_attribute(value.type)

    @classmethod
    def parse(cls, parser: Parser) -> "CheckOp":
        value = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        attributes: dict[str, Attribute] = {"label": StringAttr(_parse_label(parser))}
        attributes |= {keyword: UnitAttr() for keyword in _KINDS if parser.parse_optional_keyword(keyword)}
        reads: Sequence[SSAValue] = ()
        if parser.parse_optional_keyword("reads"):
            parser.parse_punctuation("(")
            names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
            parser.parse_punctuation(":")
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            reads = parser.resolve_operands(names, types, parser.pos)
            parser.parse_punctuation(")")
        attributes |= parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(
            operands=[parser.resolve_operand(value, parser.parse_type()), *reads], attributes=attributes
        )


def is_helper(op: Operation) -> bool:
    return HELPER in op.attributes


def is_instrumentation(op: Operation) -> bool:
    """Whether the op checks the program, and is no part of it."""
    return op.name in (CheckOp.name, HeldOp.name) or HELPER in op.attributes


_KINDS = ("nan_only", "inf_only")


@cache
def _segments(runs: tuple[int, ...]) -> Attribute:
    first = (*runs, *[0] * READ_GROUPS)[: READ_GROUPS - 1]
    return builtin.DenseArrayBase.from_list(builtin.i32, (1, *first, sum(runs) - sum(first)))


def _parse_label(parser: Parser) -> str:
    # xDSL takes a string with escaped non-ASCII text for bytes.
    label = parser.parse_optional_str_literal()
    if label is None:
        return parser.parse_bytes_literal(" for the label").decode(errors="replace")
    return label


def _verify_floats(value: SSAValue) -> None:
    if not holds_floats(value.type):
        raise VerifyException(
            f"expected a float or complex scalar, vector, tensor or memref, not {value.type}"
        )
