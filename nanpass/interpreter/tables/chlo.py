"""The `chlo` dialect: the ops that a compiler expands into StableHLO."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.ragged import ragged_dot
from nanpass.interpreter.kernels.sorting import top_k
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.registry import rows_of
from nanpass.interpreter.rows import Routine, Row, elementwise, primitive, table
from nanpass.interpreter.tables.stablehlo.decoding import constant_value, integers, used_integers
from nanpass.interpreter.tables.stablehlo.products import dot_labels
from nanpass.interpreter.tables.stablehlo.shapes import broadcaster
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded, fields
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import Array
from nanpass.semantics import arithmetic, classification, special, transcendental
from nanpass.semantics.arithmetic import NEXT_AFTER
from nanpass.semantics.bits import high_product, native
from nanpass.semantics.facts import Facts
from nanpass.semantics.roles import Role


def _multiply_high(lhs: Array, rhs: Array) -> Array:
    return high_product(native(lhs), native(rhs), lhs.dtype)


def _top_k(op: Operation) -> Routine:
    k = decoded(op, "k")
    return lambda machine, operand: top_k(machine, operand, k)


def _ragged_dot(op: Operation) -> Routine:
    numbers, dtype = fields(decoded(op, "ragged_dot_dimension_numbers")), dtype_of(op.results[0].type)
    labels = dot_labels(op, numbers)
    ragged = labels[0][numbers["lhs_ragged_dimensions"][0]]
    group = next((labels[1][axis] for axis in numbers.get("rhs_group_dimensions", ())), None)
    if ragged.startswith("batching"):
        product = contraction(*labels, dtype)
        return lambda machine, lhs, rhs, sizes: [machine.apply(product, lhs, rhs)]
    if len(shape_of(op.operands[2].type)) != 1:
        raise UnsupportedError("group sizes that differ across a batch are not supported")
    return lambda machine, lhs, rhs, sizes: [
        ragged_dot(machine, (lhs, rhs), labels, ragged, group, used_integers(machine, sizes), dtype)
    ]


def _constant_like(op: Operation) -> Routine:
    value = constant_value(op)
    return lambda machine, like: [
        machine.apply(Primitive(Role.CONSTANT, partial(np.broadcast_to, value, like.shape)))
    ]


def _broadcasting(row: Row) -> Row:
    """The op on operands that broadcast as in NumPy, or by `broadcast_dimensions`."""

    def prepare(op: Operation) -> Primitive | Routine:
        action, dimensions = row.prepare(op), integers(op, "broadcast_dimensions", ())
        if not dimensions or not isinstance(action, Primitive):
            return action

        def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
            rank = max(operand.ndim for operand in operands)
            return [machine.apply(action, *(_raised(machine, value, dimensions, rank) for value in operands))]

        return routine

    return replace(
        row, facts=Facts(), prepare=prepare, lanewise=lambda op: not integers(op, "broadcast_dimensions", ())
    )


def _raised(machine: Machine, value: Tensor, dimensions: Sequence[int], rank: int) -> Tensor:
    if value.ndim == rank:
        return value
    sizes = dict(zip(dimensions, value.shape, strict=True))
    return move(machine, broadcaster(dimensions, [sizes.get(axis, 1) for axis in range(rank)]), value)


# It steps in the operands' own type, so they are not widened.
_NEXT_AFTER = replace(
    elementwise(NEXT_AFTER), prepare=lambda op: Primitive(NEXT_AFTER.role, NEXT_AFTER.kernel, NEXT_AFTER)
)
_STABLEHLO = rows_of("stablehlo")
_OWN = table(
    {
        "acos": transcendental.ACOS,
        "acosh": transcendental.ACOSH,
        "asin": transcendental.ASIN,
        "asinh": transcendental.ASINH,
        "atan": transcendental.ATAN,
        "atanh": transcendental.ATANH,
        "bessel_i1e": special.BESSEL_I1E,
        "conj": arithmetic.CONJUGATE,
        "constant": _STABLEHLO["stablehlo.constant"],
        "constant_like": Row(Role.CONSTANT, _constant_like, lanewise=True),
        "cosh": transcendental.COSH,
        "digamma": special.DIGAMMA,
        "erf": transcendental.ERF,
        "erf_inv": special.ERF_INV,
        "erfc": transcendental.ERFC,
        "is_inf": classification.IS_INF,
        "is_neg_inf": classification.IS_NEGATIVE_INF,
        "is_pos_inf": classification.IS_POSITIVE_INF,
        "lgamma": special.LGAMMA,
        "mulhi": primitive(Role.ARITHMETIC, lambda op: _multiply_high, lanewise=True),
        "next_after": _NEXT_AFTER,
        "polygamma": special.POLYGAMMA,
        "ragged_dot": Row(Role.CONTRACT, _ragged_dot),
        "sinh": transcendental.SINH,
        "square": arithmetic.SQUARE,
        "tan": transcendental.TAN,
        "top_k": Row(Role.SORT, _top_k),
        "zeta": special.ZETA,
    }
)
_BROADCASTING = (
    *("add", "subtract", "multiply", "divide", "remainder", "power", "atan2", "maximum", "minimum"),
    *("and", "or", "xor", "shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("compare", "select", "complex", "next_after", "polygamma", "zeta"),
)

ROWS = {f"chlo.{name}": row for name, row in _OWN.items()} | {
    f"chlo.broadcast_{name}": _broadcasting(_OWN.get(name) or _STABLEHLO[f"stablehlo.{name}"])
    for name in _BROADCASTING
}
