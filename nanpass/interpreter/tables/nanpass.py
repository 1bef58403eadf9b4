"""The `nanpass` dialect."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Operation

from nanpass.dialects.casts import CastOp, MxDequantizeOp, MxQuantizeOp
from nanpass.dialects.checks import CheckOp, holds_floats
from nanpass.dialects.constants import ConstantOp
from nanpass.dialects.expectations import ExpectCloseOp
from nanpass.dialects.tensors import ReduceOp
from nanpass.errors import NanCheckError, ProgramError
from nanpass.interpreter.kernels import casts, comparison
from nanpass.interpreter.kernels.buffers import contents
from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.kernels.positions import check_fits, check_same_size, sized
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.redundancy import never_fails
from nanpass.interpreter.rows import Routine, Row, applying, elementwise, primitive, table
from nanpass.interpreter.values import Shaped, Tensor, Value, peek
from nanpass.ir.attributes import decoded
from nanpass.ir.predicates import ieee_predicate
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars import e8m0
from nanpass.scalars.blocks import compact
from nanpass.scalars.closeness import are_close
from nanpass.scalars.conversion import round_to, saturate_to_float, widen
from nanpass.scalars.elements import BOOL, FLOATS, Array, DType, can_be_bad, extremes, is_float, is_integer
from nanpass.scalars.scan import Bad, bad_kinds, first_bad, scan_enabled
from nanpass.semantics import arithmetic, bits, classification, transcendental
from nanpass.semantics.arithmetic import ABS, DIVIDE, MULTIPLY
from nanpass.semantics.bits import from_bits, native
from nanpass.semantics.facts import always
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
        ).having(predicate=lambda op: ieee_predicate(decoded(op, "predicate"))),
        "select": comparison.SELECT.having(selects=True),
        "masked_fill": Row(Role.SELECT, lambda op: _masked_fill, lanewise=True),
        "is_nan": classification.IS_NAN,
        "replace_nan": Row(Role.SELECT, _replace_nan, lanewise=True).having(tests_bad=always),
        "expect_close": Row(Role.EFFECT, _expect_close).having(tests_bad=always),
    }
)


# The rows of `nanpass.cast` and of the MX block ops.


# A scale is never inf, so dividing by one turns nothing finite.
_DIVIDE_BY_SCALE = replace(DIVIDE, role=Role.KEEPING)


def _cast(op: Operation) -> Primitive:
    assert isinstance(op, CastOp)
    (source, target), saturate = casts.cast_types(op), op.saturate is not None
    if op.rounding is not None:
        return casts.cast(source, target, partial(e8m0.encode, rounding=op.rounding.data, saturate=saturate))
    if is_float(target):
        return _to_float(source, target, saturate)
    if not saturate or source == BOOL:
        return casts.cast(source, target, poisons=True)
    if is_integer(source):
        return casts.cast(source, target, partial(_clamp_integers, dtype=target))
    return casts.cast(source, target, holds=_is_number)


def _to_float(source: DType, target: DType, saturate: bool) -> Primitive:
    def convert(array: Array) -> Array:
        if is_float(source) and not can_be_bad(target):
            array = np.where(_is_number(array), widen(array), 0)
        return (saturate_to_float if saturate else round_to)(array, target)

    loses_nan = saturate and is_float(source) and not can_be_bad(target)
    return casts.cast(source, target, convert, holds=_is_number if loses_nan else None)


def _is_number(array: Array) -> Array:
    """What a saturating cast holds: a value past the range was asked to stop at its end."""
    return np.asarray(~np.isnan(widen(array)))


def _clamp_integers(array: Array, dtype: DType) -> Array:
    (least, greatest), (low, high) = extremes(array.dtype), extremes(dtype)
    return from_bits(np.clip(native(array), max(least, low), min(greatest, high)), dtype)


def _mx_quantize(op: Operation) -> Routine:
    assert isinstance(op, MxQuantizeOp)
    dtype, place, unit = dtype_of(op.input.type), op.axis.value.data + 1, 2.0**op.greatest_exponent
    wide = FLOATS["f64" if dtype.itemsize == 8 else "f32"]

    def scale_for(greatest: Array) -> Array:
        ratio = np.where(np.isfinite(greatest), greatest.astype(np.float64) / unit, np.nan)
        return e8m0.encode(ratio, "down", saturate=True)

    magnitude, maximum = applying(ABS, wide), reduction(arithmetic.MAXIMUM, [place])
    to_scale, divide = Primitive(Role.KEEPING, scale_for), applying(_DIVIDE_BY_SCALE, wide)
    to_elements = _to_float(wide, dtype_of(op.elements.type), saturate=True)

    def routine(machine: Machine, values: Tensor) -> Sequence[Tensor]:
        blocks = move(machine, lambda x: x.reshape(op.split(x.shape)), values)
        greatest = machine.apply(maximum, machine.apply(magnitude, blocks), np.zeros((), wide))
        scales = machine.apply(to_scale, greatest)
        ratios = machine.apply(divide, blocks, move(machine, lambda x: np.expand_dims(x, place), scales))
        return [machine.apply(to_elements, move(machine, lambda x: x.reshape(values.shape), ratios)), scales]

    return routine


def _mx_dequantize(op: Operation) -> Routine:
    assert isinstance(op, MxDequantizeOp)
    dtype, axis, block_size = dtype_of(op.result.type), op.axis.value.data, op.block_size.value.data
    wide = np.float64 if dtype.itemsize == 8 else np.float32
    multiply = applying(replace(MULTIPLY, kernel=partial(np.multiply, dtype=wide)), dtype)

    def routine(machine: Machine, elements: Tensor, scales: Tensor) -> Sequence[Tensor]:
        check_fits(scales.shape, np.delete(op.split(elements.shape), axis + 1).tolist())
        return [
            machine.apply(multiply, elements, move(machine, lambda x: x.repeat(block_size, axis), scales))
        ]

    return routine


def _saturates(op: Operation) -> bool:
    return "saturate" in op.attributes and holds_floats(op.operands[0].type)


# The rows of `nanpass.check` and `nanpass.held`.


def _held(machine: Machine, value: Shaped) -> Bad:
    with machine.without_races():
        array = compact(machine.scanned(contents(machine, value)))
    if array.dtype == np.int8:
        return Bad(int(array))
    return bad_kinds(array)


def _prepare_check(op: Operation) -> Routine:
    assert isinstance(op, CheckOp)
    if never_fails(op):
        return lambda machine, *operands: ()
    label, nan, inf = op.label.data, op.finds_nan, op.finds_inf

    def check(machine: Machine, value: Shaped, *reads: Shaped) -> Sequence[Tensor]:
        if not scan_enabled():
            return ()
        value = contents(machine, value)
        array = machine.scanned(value)
        hit = first_bad(array, nan=nan, inf=inf)
        if hit and reads:
            held = Bad.NONE
            for read in reads:
                held |= _held(machine, read)
            hit = first_bad(array, nan=nan and not held & Bad.NAN, inf=inf and not held & Bad.INF)
        if hit and machine.programs is not None:
            row, lane = divmod(hit[1], math.prod(shape := shape_of(op.value.type)))
            block = move(machine, itemgetter((row, ...)), value) if value.ndim > len(shape) else value
            where = f"{label}, in program {machine.programs[row].tolist()}"
            machine.fail_check(NanCheckError(hit[0], lane, where), block)
        elif hit:
            machine.fail_check(NanCheckError(*hit, label), value)
        return ()

    return check


def _record_held(machine: Machine, value: Shaped) -> Sequence[Tensor]:
    return (np.array(_held(machine, value) if scan_enabled() else 0, np.int8),)


ROWS = {
    **{f"nanpass.{name}": _same_shapes(row) for name, row in _ELEMENTWISE.items()},
    "nanpass.constant": primitive(Role.CONSTANT, _constant, lanewise=True).having(constant="value"),
    "nanpass.fill": Row(Role.MOVE, _fill).having(splats=True),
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
    "nanpass.cast": Row(Role.CAST, _cast, lanewise=True).having(tests_bad=_saturates),
    "nanpass.mx_quantize": Row(Role.OPAQUE, _mx_quantize),
    "nanpass.mx_dequantize": Row(Role.KEEPING, _mx_dequantize),
    "nanpass.check": Row(Role.EFFECT, _prepare_check).having(tests_bad=always),
    "nanpass.held": Row(Role.EFFECT, lambda op: _record_held).having(tests_bad=always),
}
