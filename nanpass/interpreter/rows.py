"""A row of a dialect's table: an op's role, and how to make the op ready to run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.values import Value, compact
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import Array, DType, is_float

# Called as `routine(machine, *operands)`; gives the op's results. It computes through `machine.apply` alone,
# so that the tracer can follow elements through it without knowing the op.
Routine = Callable[..., Sequence[Value]]


@dataclass(frozen=True, slots=True)
class Row:
    role: Role
    prepare: Callable[[Operation], Primitive | Routine]
    """Decodes the attributes, once. Raises `UnsupportedError` for a form that cannot be run faithfully."""
    lanewise: bool | Callable[[Operation], bool] = False
    """Whether the op also works when arrays, which broadcast against each other, stand for its scalars."""
    branches: bool = False
    """A terminator whose routine gives `(successor's position, *its arguments)`."""


def primitive(
    role: Role,
    make_kernel: Callable[[Operation], Callable[..., Any]],
    *,
    lanewise: bool | Callable[[Operation], bool] = False,
    **details: Any,
) -> Row:
    """An op that is one primitive. `details` are the fields of `Primitive`."""
    return Row(role, lambda op: Primitive(role, make_kernel(op), **details), lanewise)


def elementwise(role: Role, function: Callable[..., Any], **details: Any) -> Row:
    """An op that applies `function` element by element; see `rounded`."""
    return primitive(
        role, lambda op: rounded(function, dtype_of(op.results[0].type)), lanewise=True, **details
    )


def rounded(function: Callable[..., Any], dtype: DType) -> Callable[..., Array]:
    """`function`, computed in f32 for narrower floats and rounded once to `dtype`. Broadcasts stay views."""
    to_float = is_float(dtype)

    def kernel(*operands: Array) -> Array:
        result = np.asarray(function(*[widen(compact(operand)) for operand in operands]))
        if result.dtype != dtype:
            result = round_to(result, dtype) if to_float else result.astype(dtype)
        shape = result.shape
        for operand in operands:
            if operand.shape != shape and operand.ndim:
                shape = np.broadcast_shapes(shape, operand.shape)
        return result if shape == result.shape else np.broadcast_to(result, shape)

    return kernel


# A terminator that hands its operands to the op that owns the region.
YIELD = Row(Role.CONTROL, lambda op: lambda machine, *values: values, lanewise=True)
