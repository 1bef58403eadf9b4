"""The `tosa` dialect, version 1."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import casts, fixed_point
from nanpass.interpreter.kernels.comparison import SELECT, comparison
from nanpass.interpreter.kernels.control import while_loop
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, applying, elementwise, rounded, table
from nanpass.interpreter.tables import _tosa_images, _tosa_layout, arith
from nanpass.interpreter.tables._tosa_images import ignores_nan
from nanpass.interpreter.values import Tensor, Value, peek
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import UNSIGNED, Array, bit_width, is_float, is_integer
from nanpass.semantics import arithmetic, bits, transcendental
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


def _by_nan_mode(propagating: Function, ignoring: Function) -> Row:
    return Row(Role.PICK, lambda op: elementwise(ignoring if ignores_nan(op) else propagating).prepare(op))


def _clamp(op: Operation) -> Routine:
    dtype = dtype_of(op.results[0].type)
    bounds = [arith.attribute_array(op, name).view(dtype) for name in ("min_val", "max_val")]
    above = arithmetic.MAXIMUM_NUMBER if ignores_nan(op) else arithmetic.MAXIMUM

    def kernel(value: Array, low: Array, high: Array) -> Any:
        return arithmetic.MINIMUM.kernel(above.kernel(value, low), high)

    clamp = applying(replace(arithmetic.CLAMP, kernel=kernel), dtype)
    constants = Primitive(Role.CONSTANT, lambda: tuple(bounds))
    return lambda machine, source: [machine.apply(clamp, source, *machine.apply_many(constants))]


def _on_floats(function: Function, count: int, on_integers: Callable[..., Any]) -> Row:
    """An op whose operands after the first `count`, a shift or zero points, matter only to integers."""

    def prepare(op: Operation) -> Routine:
        dtype = dtype_of(op.results[0].type)
        action = applying(function if is_float(dtype) else replace(function, kernel=on_integers), dtype)
        used = count if is_float(dtype) else len(op.operands)
        return lambda machine, *operands: [machine.apply(action, *operands[:used])]

    return replace(elementwise(function), prepare=prepare, lanewise=False)


def _multiply(lhs: Array, rhs: Array, shift: Array) -> Any:
    return fixed_point.rounding_shift(lhs.astype(np.int64) * rhs, shift.reshape(()))


def _negate(value: Array, zero_point: Array, result_zero_point: Array) -> Array:
    negated = zero_point.reshape(()).astype(np.int64) - value + result_zero_point.reshape(())
    return fixed_point.saturated(negated, value.dtype)


def _shift_right(op: Operation) -> Primitive | Routine:
    shift = bits.SHIFT_RIGHT_ARITHMETIC
    rounding = replace(shift, kernel=fixed_point.rounding_shift)
    return applying(rounding if decoded(op, "round") else shift, dtype_of(op.results[0].type))


def _cast(op: Operation) -> Primitive:
    source, target = casts.cast_types(op)
    if is_float(source) and is_integer(target):
        return casts.cast(source, target, lambda x: casts.convert(np.asarray(np.rint(widen(x))), target))
    return casts.cast(source, target)


def _rounds_twice(op: Operation) -> bool:
    return enum_case(decoded(op, "rounding_mode")) == "DOUBLE_ROUND"


def _rescale(op: Operation) -> Primitive:
    dtype, twice = dtype_of(op.results[0].type), _rounds_twice(op)
    unsigned_in, unsigned_out = decoded(op, "input_unsigned"), decoded(op, "output_unsigned")
    reading = UNSIGNED[bit_width(dtype)] if unsigned_out else dtype

    def kernel(
        value: Array, multiplier: Array, shift: Array, zero_point: Array, result_zero_point: Array
    ) -> Array:
        read = bits.as_unsigned if unsigned_in else bits.native
        centred = read(value).astype(np.int64) - read(zero_point)
        scaled = fixed_point.apply_scale(centred, multiplier, shift, twice) + result_zero_point.view(reading)
        return fixed_point.saturated(scaled, reading).view(dtype).reshape(value.shape)

    return Primitive(Role.ARITHMETIC, kernel)


def _apply_scale(op: Operation) -> Primitive:
    scale = partial(fixed_point.apply_scale, double_round=_rounds_twice(op))
    return Primitive(Role.ARITHMETIC, rounded(scale, dtype_of(op.results[0].type)))


def _table(machine: Machine, source: Tensor, table: Tensor) -> Sequence[Tensor]:
    look_up = partial(fixed_point.look_up, table=machine.use(table))
    return [machine.apply(Primitive(Role.ARITHMETIC, look_up), source)]


def _reduce(function: Function, ignoring_nan: Function | None = None) -> Row:
    identity = function.ufunc and function.ufunc.identity

    def prepare(op: Operation) -> Routine:
        axis, dtype = decoded(op, "axis"), dtype_of(op.results[0].type)
        fold = reduction(ignoring_nan if ignoring_nan and ignores_nan(op) else function, [axis])

        def routine(machine: Machine, source: Tensor) -> Sequence[Value]:
            if identity is None:
                start = move(machine, lambda array: array.take(0, axis), source)
            else:
                start = np.asarray(identity).astype(dtype)
            return [move(machine, lambda x: np.expand_dims(x, axis), machine.apply(fold, source, start))]

        return routine

    return Row(Role.REDUCE, prepare)


def _argmax(op: Operation) -> Routine:
    axis, dtype, ignoring = decoded(op, "axis"), dtype_of(op.results[0].type), ignores_nan(op)

    def routine(machine: Machine, source: Tensor) -> Sequence[Value]:
        keys = widen(bits.native(peek(source)))
        if ignoring and is_float(keys.dtype):
            keys = keys == np.fmax.reduce(keys, axis, keepdims=True)
        indices = np.broadcast_to(np.indices(source.shape, dtype, sparse=True)[axis], source.shape)
        _, index = reorder(machine, keys.argmax(axis, keepdims=True), [source, indices], [0], axis)
        return [move(machine, lambda array: array.squeeze(axis), index)]

    return routine


def _cond_if(op: Operation) -> Routine:
    then, otherwise = map(prepare_region, op.regions)

    def routine(machine: Machine, condition: Tensor, *inputs: Tensor) -> Sequence[Value]:
        body = then if machine.use(condition).item() else otherwise
        return machine.run(body, inputs[: len(body.inputs)])

    return routine


def _while_loop(op: Operation) -> Routine:
    condition, body = map(prepare_region, op.regions)

    def routine(machine: Machine, *initial: Tensor) -> Sequence[Value]:
        return while_loop(machine, lambda values: [*machine.run(condition, values), *values], body, initial)

    return routine


ROWS = table(
    {
        **_tosa_images.ROWS,
        **_tosa_layout.ROWS,
        "tosa.add": arithmetic.ADD,
        "tosa.sub": arithmetic.SUBTRACT,
        "tosa.mul": _on_floats(arithmetic.MULTIPLY, 2, _multiply),
        "tosa.negate": _on_floats(arithmetic.NEGATE, 1, _negate),
        "tosa.intdiv": arith.ROWS["arith.divsi"],
        "tosa.reciprocal": arithmetic.RECIPROCAL,
        "tosa.pow": arithmetic.POWER,
        "tosa.abs": arithmetic.ABS,
        "tosa.ceil": arithmetic.CEIL,
        "tosa.floor": arithmetic.FLOOR,
        "tosa.maximum": _by_nan_mode(arithmetic.MAXIMUM, arithmetic.MAXIMUM_NUMBER),
        "tosa.minimum": _by_nan_mode(arithmetic.MINIMUM, arithmetic.MINIMUM_NUMBER),
        "tosa.clamp": Row(Role.PICK, _clamp),
        "tosa.exp": transcendental.EXP,
        "tosa.log": transcendental.LOG,
        "tosa.rsqrt": transcendental.RSQRT,
        "tosa.sin": transcendental.SIN,
        "tosa.cos": transcendental.COS,
        "tosa.tanh": transcendental.TANH,
        "tosa.erf": transcendental.ERF,
        "tosa.sigmoid": transcendental.LOGISTIC,
        **dict.fromkeys(("tosa.bitwise_and", "tosa.logical_and"), bits.AND),
        **dict.fromkeys(("tosa.bitwise_or", "tosa.logical_or"), bits.OR),
        **dict.fromkeys(("tosa.bitwise_xor", "tosa.logical_xor"), bits.XOR),
        **dict.fromkeys(("tosa.bitwise_not", "tosa.logical_not"), bits.NOT),
        "tosa.logical_left_shift": bits.SHIFT_LEFT,
        "tosa.logical_right_shift": bits.SHIFT_RIGHT_LOGICAL,
        "tosa.arithmetic_right_shift": Row(Role.ARITHMETIC, _shift_right),
        "tosa.clz": bits.COUNT_LEADING_ZEROS,
        "tosa.equal": Row(Role.COMPARE, partial(comparison, relation="eq")),
        "tosa.greater": Row(Role.COMPARE, partial(comparison, relation="gt")),
        "tosa.greater_equal": Row(Role.COMPARE, partial(comparison, relation="ge")),
        "tosa.select": SELECT,
        "tosa.cast": Row(Role.CAST, _cast),
        "tosa.rescale": Row(Role.ARITHMETIC, _rescale),
        "tosa.apply_scale": Row(Role.ARITHMETIC, _apply_scale, lanewise=True),
        "tosa.table": Row(Role.ARITHMETIC, lambda op: _table),
        "tosa.reduce_sum": _reduce(arithmetic.ADD),
        "tosa.reduce_product": _reduce(arithmetic.MULTIPLY),
        "tosa.reduce_all": _reduce(bits.AND),
        "tosa.reduce_any": _reduce(bits.OR),
        "tosa.reduce_max": _reduce(arithmetic.MAXIMUM, arithmetic.MAXIMUM_NUMBER),
        "tosa.reduce_min": _reduce(arithmetic.MINIMUM, arithmetic.MINIMUM_NUMBER),
        "tosa.argmax": Row(Role.SORT, _argmax),
        "tosa.cond_if": Row(Role.CONTROL, _cond_if),
        "tosa.while_loop": Row(Role.CONTROL, _while_loop),
        "tosa.yield": YIELD,
    }
)
