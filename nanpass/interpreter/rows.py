"""A row of a dialect's table: all that is known of an op, and how to make it ready to run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.registry import rows_of
from nanpass.interpreter.values import Value
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of, optional_dtype
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, is_float
from nanpass.scalars.halves import every_value, look_up
from nanpass.semantics.bits import on_bits
from nanpass.semantics.facts import Facts
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

# Called as `routine(machine, *operands)`; gives the op's results. It computes through `machine.apply` alone,
# so that the tracer can follow elements through it without knowing the op. The routine of a terminator
# with successors gives `(successor's position, *its arguments)`.
Routine = Callable[..., Sequence[Value]]
# A shape, and the bytes of an element.
Allocation = tuple[Sequence[int], int]

# The floats that are slow to convert. bf16 is not, since it is just the high half of an f32.
_TABULATED = {dtype for name, dtype in FLOATS.items() if dtype.itemsize == 1 or name == "f16"}
_LEAST_TABULATED = 4096


@dataclass(frozen=True, slots=True)
class Row:
    role: Role | Callable[[Operation], Role]
    """A function, if it depends on the types."""
    prepare: Callable[[Operation], Primitive | Routine]
    """Decodes the attributes, once. Raises `UnsupportedError` for a form that cannot be run faithfully."""
    lanewise: bool | Callable[[Operation], bool] = False
    """Whether the op also works when arrays, which broadcast against each other, stand for its scalars."""
    function: Function | None = None
    """What the op computes, element by element."""
    stand_in: Callable[[str], Routine | None] | None = None
    """Of a call. Given the name of a function without a body: what runs in its place, if anything can."""
    facts: Facts = Facts()
    allocations: Callable[[Operation], Iterable[Allocation]] | None = None
    """The arrays that the op's attributes make it allocate. They are held to the limits as its types are."""

    @property
    def runs(self) -> bool:
        return self.prepare is not _refuse

    def having(self, **facts: Any) -> "Row":
        return replace(self, facts=replace(self.facts, **facts))

    def role_of(self, op: Operation) -> Role:
        return self.role if isinstance(self.role, Role) else self.role(op)

    def is_lanewise(self, op: Operation) -> bool:
        return self.lanewise if isinstance(self.lanewise, bool) else self.lanewise(op)


def _refuse(op: Operation) -> NoReturn:
    raise UnsupportedError("this op is not supported")


# The row of an op that no table lists.
UNKNOWN = Row(Role.UNKNOWN, _refuse)

# By op name: the rows that have been looked up, and those that users have registered.
_ROWS: dict[str, Row] = {}


def find_row(name: str) -> Row:
    if (row := _ROWS.get(name)) is None:
        row = _ROWS[name] = rows_of(name.partition(".")[0]).get(name, UNKNOWN)
    return row


def register_row(name: str, row: Row) -> None:
    """It overrules the table's, whose facts are still those of the op."""
    _ROWS[name] = replace(row, facts=find_row(name).facts)


def role_of(op: Operation) -> Role:
    return find_row(op_name(op)).role_of(op)


def function_of(op: Operation) -> Function | None:
    """The function that the op applies element by element."""
    return find_row(op_name(op)).function


def facts_of(op: Operation) -> Facts:
    return find_row(op_name(op)).facts


def declared(function: Function | None = None, **facts: Any) -> Row:
    """An op that cannot run, and whose role promises nothing. The passes still go by what is known of it."""
    return Row(Role.UNKNOWN, _refuse, function=function, facts=Facts(**facts))


def primitive(
    role: Role,
    make_kernel: Callable[[Operation], Callable[..., Any]],
    *,
    lanewise: bool | Callable[[Operation], bool] = False,
    **details: Any,
) -> Row:
    """An op that is one primitive. `details` are the fields of `Primitive`."""
    return Row(role, lambda op: Primitive(role, make_kernel(op), **details), lanewise)


def table(entries: Mapping[str, Row | Function]) -> dict[str, Row]:
    """A function stands for the op that applies it element by element."""
    return {name: elementwise(it) if isinstance(it, Function) else it for name, it in entries.items()}


def elementwise(function: Function) -> Row:
    """An op that applies `function` element by element."""

    def role(op: Operation) -> Role:
        return function.role_in(optional_dtype(op.results[0].type) if op.results else None)

    def prepare(op: Operation) -> Primitive:
        return applying(function, dtype_of(op.results[0].type))

    return Row(role if function.role_varies else function.role, prepare, lanewise=True, function=function)


def signless(function: Function, kernel: Callable[..., Any] | None = None, *, signed: bool = False) -> Row:
    """An op on integers whose name, and not their type, says how they are read. It wraps."""
    wrapping = on_bits(kernel or function.kernel, signed=signed)

    def prepare(op: Operation) -> Primitive:
        dtype = dtype_of(op.results[0].type)
        # NumPy orders these integers as signed, and does not wrap a bool; a fold would give other results.
        differs = dtype == BOOL or (function.role is Role.PICK and not signed)
        own = replace(function, ufunc=None) if differs else function
        return Primitive(function.role, rounded(wrapping, dtype), own)

    return Row(function.role, prepare, lanewise=True, function=function)


def applying(function: Function, dtype: DType) -> Primitive:
    """The primitive that applies `function` element by element and gives `dtype`."""
    return Primitive(function.role_in(dtype), rounded(function.kernel, dtype), function)


def rounded(function: Callable[..., Any], dtype: DType) -> Callable[..., Array]:
    """`function`, computed in f32 for narrower floats and rounded once to `dtype`. Broadcasts stay views."""
    to_float = is_float(dtype)

    def compute(*operands: Array) -> Array:
        result = np.asarray(function(*operands))
        if result.dtype == dtype:
            return result
        return round_to(result, dtype) if to_float else result.astype(dtype)

    def kernel(*operands: Array) -> Array:
        if (
            operands
            and operands[0].dtype in _TABULATED
            and (varied := _one_that_varies(operands)) is not None
        ):
            values = every_value(varied.dtype)
            with np.errstate(all="ignore"):
                table = compute(*[values if it is varied else widen(compact(it)).ravel() for it in operands])
            result = look_up(table, compact(varied))
        else:
            result = compute(*[widen(compact(operand)) for operand in operands])
        shape = result.shape
        for operand in operands:
            if operand.shape != shape and operand.ndim:
                shape = np.broadcast_shapes(shape, operand.shape)
        return result if shape == result.shape else np.broadcast_to(result, shape)

    return kernel


def _one_that_varies(operands: Sequence[Array]) -> Array | None:
    """The operand beside which all are splats, if it has many more elements than its type has values.

    It is then quicker to compute the result for each value of the type, and to look each element up.
    """
    if operands[0].size < _LEAST_TABULATED:
        return None
    first, *others = [operand for operand in operands if compact(operand).size != 1] or operands
    if first.dtype not in _TABULATED or any(other is not first for other in others):
        return None
    return first if compact(first).size >= max(2 * 256**first.itemsize, _LEAST_TABULATED) else None


# A terminator that hands its operands to the op that owns the region.
YIELD = Row(Role.CONTROL, lambda op: lambda machine, *values: values, lanewise=True)
