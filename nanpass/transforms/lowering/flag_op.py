"""Conditions that are not checks, such as a cast that is out of range."""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from nanpass.ir.build.builder import OpBuilder

FLAG = "nanpass.flag"


def add_flag(builder: OpBuilder, condition: SSAValue, label: str) -> Operation:
    """Fails if an element of `condition`, an i1 of any shape, is true.

    The op is no part of the dialect: it only marks a place for lowering. Abort mode prints
    `<label> at index <N>`.
    """
    return builder.op(FLAG, [condition], attributes={"label": StringAttr(label)})
