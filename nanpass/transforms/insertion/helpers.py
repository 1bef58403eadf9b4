"""Helpers: the stock ops that only compute what an inserted check looks at. A mark lets them be stripped."""

from collections.abc import Iterable
from typing import TypeVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from nanpass.dialects.checks import HELPER, is_helper
from nanpass.ir.build.builder import OpBuilder

_Op = TypeVar("_Op", bound=Operation)


class HelperBuilder(OpBuilder):
    def add(self, op: _Op) -> _Op:
        op.attributes[HELPER] = UnitAttr()
        return super().add(op)


def helpers_at(builder: OpBuilder) -> HelperBuilder:
    return HelperBuilder(builder.insertion_point, builder.location)


def erase_unused(ops: Iterable[Operation]) -> None:
    """Erases those of the ops, given in the order of the program, that are helpers and have no other user."""
    for op in reversed(list(filter(is_helper, ops))):
        if not any(result.first_use for result in op.results):
            Rewriter.erase_op(op)
