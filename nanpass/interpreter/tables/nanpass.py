"""The `nanpass` dialect."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Operation

from nanpass.dialects.constants import ConstantOp
from nanpass.dialects.expectations import ExpectCloseOp
from nanpass.dialects.tensors import ReduceOp
from nanpass.errors import ProgramError
from nanpass.interpreter.kernels import comparison
from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.kernels.positions import check_fits, check_same_size, sized
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying, elementwise, primitive, table
from nanpass.interpreter.tables import _checks, _nanpass_casts
from nanpass.interpreter.values import Tensor, Value, peek
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.closeness import are_close
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, is_float
from nanpass.semantics import arithmetic, bits, classification, transcendental
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role

_SELECT = Primitive(Role.SELECT, select)


def _same_shapes(row: Row) -> Row:
    """Dynamic sizes must agree: NumPy would repeat an axis of size 1, where compiled code reads past it."""

    def prepare(op: Operation) -> Primitive | Routine:
        action = row.prepare(op)
        shaped = [at for at, type_ in enumerate(op.operand_types) if isinstance(type_, ShapedType)]
        if len(shaped) < 2 or min(shape_of(op.operands[shaped[0]].type), default=0) >= 0:
            return action

        def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
            for position in shaped[1:]:
                check_fits(operands[position].shape, operands[shaped[0]].shape)
            if isinstance(action, Primitive):
                return [machine.apply(action, *operands)]
            return action(machine, *operands)

        return routine

    return replace(row, prepare=prepare)


def _constant(op: Operation) -> Callable[[], Array]:
    assert isinstance(op, ConstantOp)
    array = op.array
    return lambda: array


def _fill(op: Operation) -> Routine:
    return lambda machine, value, *sizes: [
        broadcast(machine, value, sized(machine, op.results[0].type, sizes))
    ]


def _division(function: Function, *, may_overflow: bool) -> Row:
    row = elementwise(function)

    def prepare(op: Operation) -> Primitive:
        division, dtype = row.prepare(op), dtype_of(op.results[0].type)
        assert isinstance(division, Primitive)
        overflows = may_overflow and not dtype.name.startswith("u")

        def kernel(lhs: Array, rhs: Array) -> Any:
            arithmetic.refuse_undefined_division(lhs, rhs, may_overflow=overflows)
            return division.kernel(lhs, rhs)

        return division if is_float(dtype) else replace(division, kernel=kernel)

    return replace(row, prepare=prepare)


def _masked_fill(machine: Machine, kept: Tensor, mask: Tensor, value: Tensor) -> Sequence[Tensor]:
    return [machine.apply(_SELECT, mask, value, kept)]


def _replace_nan(op: Operation) -> Routine:
    is_nan = applying(classification.IS_NAN, BOOL)
    return lambda machine, value, other: [machine.apply(_SELECT, machine.apply(is_nan, value), other, value)]


def _matmul(op: Operation) -> Routine:
    batch, dtype = range(len(shape_of(op.results[0].type)) - 2), dtype_of(op.results[0].type)
    product = contraction([*batch, "m", "k"], [*batch, "k", "n"], [*batch, "m", "n"], dtype)

    def routine(machine: Machine, lhs: Tensor, rhs: Tensor) -> Sequence[Value]:
        check_fits(rhs.shape, (*lhs.shape[:-2], lhs.shape[-1], rhs.shape[-1]))
        machine.limits.check_size((*lhs.shape[:-1], rhs.shape[-1]), dtype.itemsize)
        return [machine.apply(product, lhs, rhs)]

    return routine


def _reduce(function: Function) -> Row:
    def prepare(op: Operation) -> Primitive:
        assert isinstance(op, ReduceOp)
        fold, start = (
            reduction(function, decoded(op, "axes")),
            np.array(op.identity, dtype_of(op.result.type)),
        )
        return replace(fold, kernel=lambda array: fold.kernel(array, start))

    return Row(Role.REDUCE, prepare)


def _reshape(op: Operation) -> Routine:
    def routine(machine: Machine, value: Tensor, *sizes: Tensor) -> Sequence[Value]:
        shape = sized(machine, op.results[0].type, sizes)
        check_same_size(value.shape, shape)
        return [move(machine, lambda array: array.reshape(shape), value)]

    return routine


def _transpose(op: Operation) -> Callable[[Array], Array]:
    permutation = decoded(op, "permutation")
    return lambda array: array.transpose(permutation)


def _broadcast(op: Operation) -> Routine:
    axes, declared = decoded(op, "axes"), shape_of(op.operands[0].type)

    def routine(machine: Machine, value: Tensor, *sizes: Tensor) -> Sequence[Value]:
        shape = sized(machine, op.results[0].type, sizes)
        check_fits(value.shape, [1 if size == 1 else shape[axis] for size, axis in zip(declared, axes)])
        return [
            move(machine, lambda array: np.broadcast_to(align(array, axes, range(len(shape))), shape), value)
        ]

    return routine


def _expect_close(op: Operation) -> Routine:
    assert isinstance(op, ExpectCloseOp)
    bound, complaint = op.bound, op.complaint

    def routine(machine: Machine, actual: Tensor, expected: Tensor) -> Sequence[Value]:
        found, wanted = peek(actual), peek(expected)
        close = are_close(found, wanted, bound)
        if not close.all():
            index = int(close.argmin())
            values = f"{widen(found).flat[index]!s} against {widen(wanted).flat[index]!s}"
            machine.fail_check(ProgramError(f"{complaint} at index {index}: {values}"), actual)
        return ()

    return routine


_ELEMENTWISE = table(
    {
        "add": arithmetic.ADD,
        "sub": arithmetic.SUBTRACT,
        "mul": arithmetic.MULTIPLY,
        "div": _division(arithmetic.DIVIDE, may_overflow=True),
        "rem": _division(arithmetic.REMAINDER, may_overflow=False),
        "maximum": arithmetic.MAXIMUM,
        "minimum": arithmetic.MINIMUM,
        "pow": arithmetic.POWER,
        "atan2": transcendental.ATAN2,
        "neg": arithmetic.NEGATE,
        "abs": arithmetic.ABS,
        "floor": arithmetic.FLOOR,
        "ceil": arithmetic.CEIL,
        "round_even": arithmetic.ROUND_HALF_EVEN,
        "sqrt": transcendental.SQRT,
        "rsqrt": transcendental.RSQRT,
        "exp": transcendental.EXP,
        "exp2": transcendental.EXP2,
        "expm1": transcendental.EXPM1,
        "log": transcendental.LOG,
        "log2": transcendental.LOG2,
        "log1p": transcendental.LOG1P,
        "sin": transcendental.SIN,
        "cos": transcendental.COS,
        "tan": transcendental.TAN,
        "tanh": transcendental.TANH,
        "erf": transcendental.ERF,
        "sigmoid": transcendental.LOGISTIC,
        "and": bits.AND,
        "or": bits.OR,
        "xor": bits.XOR,
        "not": bits.NOT,
        "compare": Row(
            Role.COMPARE, lambda op: comparison.comparison(op, decoded(op, "predicate")), lanewise=True
        ),
        "select": comparison.SELECT,
        "masked_fill": Row(Role.SELECT, lambda op: _masked_fill, lanewise=True),
        "is_nan": classification.IS_NAN,
        "replace_nan": Row(Role.SELECT, _replace_nan, lanewise=True),
        "expect_close": Row(Role.EFFECT, _expect_close),
    }
)

ROWS = {
    **{f"nanpass.{name}": _same_shapes(row) for name, row in _ELEMENTWISE.items()},
    "nanpass.constant": primitive(Role.CONSTANT, _constant, lanewise=True),
    "nanpass.fill": Row(Role.MOVE, _fill),
    "nanpass.matmul": Row(Role.CONTRACT, _matmul),
    "nanpass.reduce_sum": _reduce(arithmetic.ADD),
    "nanpass.reduce_prod": _reduce(arithmetic.MULTIPLY),
    "nanpass.reduce_max": _reduce(arithmetic.MAXIMUM),
    "nanpass.reduce_min": _reduce(arithmetic.MINIMUM),
    "nanpass.reduce_any": _reduce(bits.OR),
    "nanpass.reduce_all": _reduce(bits.AND),
    "nanpass.reshape": Row(Role.MOVE, _reshape),
    "nanpass.transpose": primitive(Role.MOVE, _transpose),
    "nanpass.broadcast": Row(Role.MOVE, _broadcast),
    **_nanpass_casts.ROWS,
    **_checks.ROWS,
}
