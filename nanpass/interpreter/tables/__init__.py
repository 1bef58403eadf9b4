"""One thin table a dialect: each module here has `ROWS`, from op name to `Row`."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from xdsl.ir import Operation

from nanpass.interpreter.rows import Row
from nanpass.ir.ops import op_name
from nanpass.ir.types import is_quantised
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

# Rows that users register.
REGISTERED: dict[str, Row] = {}
# The dialects of a recorded PyTorch run. Their kernels are PyTorch's, which is loaded when one is met.
_ELSEWHERE = dict.fromkeys(("aten", "eager"), "nanpass.torch.replay.rows")


@cache
def dialects() -> tuple[str, ...]:
    return tuple(module.name for module in iter_modules(__path__) if not module.name.startswith("_"))


@cache
def rows_of(dialect: str) -> Mapping[str, Row]:
    if dialect in _ELSEWHERE:
        return import_module(_ELSEWHERE[dialect]).ROWS
    return import_module(f"{__name__}.{dialect}").ROWS if dialect in dialects() else {}


def find_row(name: str) -> Row | None:
    return REGISTERED.get(name) or rows_of(name.partition(".")[0]).get(name)


def row_for(op: Operation) -> Row | None:
    """The row that runs the op, which depends on its types only if one of them is quantised."""
    row = find_row(op_name(op))
    if row is not None and any(is_quantised(value.type) for value in (*op.operands, *op.results)):
        from nanpass.interpreter.tables._quantised import on_quantised  # it imports this module

        return on_quantised(op, row)
    return row


def role_of(op: Operation) -> Role:
    row = find_row(op_name(op))
    return Role.UNKNOWN if row is None else row.role_of(op)


def function_of(op: Operation) -> Function | None:
    """The function that the op applies element by element."""
    row = find_row(op_name(op))
    return None if row is None else row.function
