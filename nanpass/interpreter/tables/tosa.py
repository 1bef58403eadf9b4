"""The `tosa` dialect, version 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import casts, fixed_point
from nanpass.interpreter.kernels.comparison import SELECT, comparison
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.control import while_loop
from nanpass.interpreter.kernels.convolution import Convolution
from nanpass.interpreter.kernels.positions import check_indices, spell, updated
from nanpass.interpreter.kernels.reduction import reduction
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.kernels.windows import Window, pad
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, applying, elementwise, primitive, rounded, table
from nanpass.interpreter.tables import arith
from nanpass.interpreter.tables.tensor import concatenated, reshaped
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.predicates import the_predicate
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import UNSIGNED, Array, DType, bit_width, is_float, is_integer
from nanpass.semantics import arithmetic, bits, transcendental
from nanpass.semantics.facts import Control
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
        keys = widen(bits.native(machine.sample(source)))
        if ignoring and is_float(keys.dtype):
            keys = keys == np.fmax.reduce(keys, axis, keepdims=True)
        indices = np.broadcast_to(np.indices(source.shape, dtype, sparse=True)[axis], source.shape)
        _, index = reorder(machine, keys.argmax(axis, keepdims=True), [source, indices], [0], axis)
        return [move(machine, lambda array: array.squeeze(axis), index)]

    return routine


def _cond_if(op: Operation) -> Routine:
    then, otherwise = map(prepare_region, op.regions)

    def routine(machine: Machine, condition: Tensor, *inputs: Tensor) -> Sequence[Value]:
        def arm(holds: int) -> Sequence[Value]:
            body = then if holds else otherwise
            return machine.run(body, inputs[: len(body.inputs)])

        return machine.branch(condition, arm)

    return routine


def _while_loop(op: Operation) -> Routine:
    condition, body = map(prepare_region, op.regions)

    def routine(machine: Machine, *initial: Tensor) -> Sequence[Value]:
        return while_loop(machine, lambda values: [*machine.run(condition, values), *values], body, initial)

    return routine


# The TOSA ops on batches of images and matrices.


# A count is finite, so dividing by one turns nothing finite.
_MEAN = replace(arithmetic.DIVIDE, role=Role.KEEPING, kernel=lambda total, n: total / n.astype(total.dtype))


def ignores_nan(op: Operation) -> bool:
    return enum_case(decoded(op, "nan_mode", "PROPAGATE")) == "IGNORE"


def _compute(machine: Machine, function: Function, dtype: DType, *operands: Tensor) -> Tensor:
    return machine.apply(applying(function, dtype), *operands)


def _centred(machine: Machine, values: Sequence[Tensor], zero_points: Sequence[Tensor]) -> Sequence[Tensor]:
    """Integers less their zero points. A float's zero point is always zero."""
    if is_float(values[0].dtype) or not zero_points:
        return values
    subtract = replace(arithmetic.SUBTRACT, kernel=partial(np.subtract, dtype=np.int64))
    return [_compute(machine, subtract, np.dtype(np.int64), *pair) for pair in zip(values, zero_points)]


def _pairs(edges: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(edges[::2], edges[1::2]))


def _matmul(op: Operation) -> Routine:
    product = contraction("nhc", "ncw", "nhw", dtype_of(op.results[0].type))
    return lambda machine, a, b, *zero_points: [
        machine.apply(product, *_centred(machine, [a, b], zero_points))
    ]


def _convolution(op: Operation, kind: str) -> Routine:
    rank, dtype = len(shape_of(op.operands[0].type)), dtype_of(op.results[0].type)
    channels_last, ones = [0, rank - 1, *range(1, rank - 1)], [1] * (rank - 2)
    plain = Convolution(
        input_axes=channels_last,
        kernel_axes=channels_last,
        output_axes=channels_last,
        window_strides=decoded(op, "stride"),
        padding=_pairs(decoded(op, "out_pad" if kind == "transpose" else "pad")),
        lhs_dilation=ones,
        rhs_dilation=decoded(op, "dilation", ones),
    )

    def routine(
        machine: Machine, image: Tensor, weight: Tensor, bias: Tensor, *zero_points: Tensor
    ) -> Sequence[Tensor]:
        image, weight = _centred(machine, [image, weight], zero_points)
        convolve = plain
        if kind == "depthwise":
            weight = move(machine, lambda x: np.moveaxis(x.reshape(*x.shape[:2], -1, 1), 2, 0), weight)
            convolve = replace(plain, feature_group_count=image.shape[-1])
        elif kind == "transpose":
            full = [
                [size - 1 + edge for edge in edges] for size, edges in zip(weight.shape[1:], plain.padding)
            ]
            convolve = replace(
                plain,
                window_strides=ones,
                lhs_dilation=plain.window_strides,
                padding=full,
                window_reversal=[True, True],
            )
        return [_compute(machine, arithmetic.ADD, dtype, convolve(machine, image, weight, dtype), bias)]

    return routine


def _window(op: Operation) -> Window:
    padding = [(0, 0), *_pairs(decoded(op, "pad")), (0, 0)]
    return Window((1, *decoded(op, "kernel"), 1), (1, *decoded(op, "stride"), 1), padding, [1] * 4, [1] * 4)


def _max_pool(op: Operation) -> Routine:
    window = _window(op)
    fold = reduction(arithmetic.MAXIMUM_NUMBER if ignores_nan(op) else arithmetic.MAXIMUM, range(4, 8))

    def routine(machine: Machine, image: Tensor) -> Sequence[Tensor]:
        # Padding is narrower than a window, so repeating the edge brings no new value into any.
        padded = move(machine, lambda array: np.pad(array, window.padding, "edge"), image)
        windows = move(machine, window.view, padded)
        return [machine.apply(fold, windows, move(machine, lambda x: x[..., 0, 0, 0, 0], windows))]

    return routine


def _avg_pool(op: Operation) -> Routine:
    window, dtype = _window(op), dtype_of(op.results[0].type)
    wide, fold = dtype_of(decoded(op, "acc_type")), reduction(arithmetic.ADD, range(4, 8))

    def sums(machine: Machine, image: Tensor, dtype: DType) -> Tensor:
        return machine.apply(
            fold, window.slide(machine, image, np.zeros((), image.dtype)), np.zeros((), dtype)
        )

    def routine(machine: Machine, image: Tensor, *zero_points: Tensor) -> Sequence[Tensor]:
        counts = sums(machine, np.ones((1, *image.shape[1:3], 1), np.int64), np.dtype(np.int64))
        totals = sums(machine, _centred(machine, [image], zero_points)[0], wide)
        if is_float(dtype):
            return [_compute(machine, _MEAN, dtype, totals, counts)]
        mean = Function("average", Role.KEEPING, average)
        return [_compute(machine, mean, dtype, totals, counts, *zero_points[1:])]

    def average(total: Array, count: Array, zero_point: Any = 0) -> Array:
        return fixed_point.saturated(fixed_point.divide_by_count(total, count) + zero_point, dtype)

    return routine


def _resize(op: Operation) -> Routine:
    dtype, nearest = dtype_of(op.results[0].type), enum_case(decoded(op, "mode")) == "NEAREST_NEIGHBOR"

    def routine(machine: Machine, image: Tensor, *parameters: Tensor) -> Sequence[Tensor]:
        scale, offset, border = (machine.use(parameter).tolist() for parameter in parameters)
        image = machine.apply(casts.cast(image.dtype, dtype), image)
        for axis in (2, 1):
            (unit, step), start, last = _pairs(scale)[axis - 1], offset[axis - 1], image.shape[axis] - 1
            count = (last * unit - start + border[axis - 1]) // step + 1
            machine.limits.check_size([count, image.size // (last + 1)], dtype.itemsize)
            below, rest = np.divmod(np.arange(count) * step + start, unit)
            sources = [below + (2 * rest >= unit)] if nearest else [below, below + 1]
            rows = [
                move(machine, partial(np.take, indices=at, axis=axis, mode="clip"), image) for at in sources
            ]
            blend = Function("blend", Role.KEEPING, partial(_blend, unit=unit))
            shares = rest.reshape([-1] + [1] * (3 - axis))
            image = rows[0] if nearest else _compute(machine, blend, dtype, *rows, shares)
        return [image]

    return routine


def _blend(first: Array, second: Array, rest: Array, unit: int) -> Any:
    """Integers stay scaled by `unit`."""
    if first.dtype.kind != "f":
        return first * (unit - rest) + second * rest
    weight = (rest / unit).astype(first.dtype)
    return first * (1 - weight) + second * weight


def _fourier(op: Operation) -> Primitive:
    dtype, inverse = dtype_of(op.results[0].type), decoded(op, "inverse", False)

    def kernel(real: Array, imaginary: Array | None = None) -> tuple[Array, Array]:
        if imaginary is None:
            spectrum = np.fft.rfft2(real.astype(np.float64))
        else:
            signal = np.stack([real, imaginary], -1).astype(np.float64).view(np.complex128)[..., 0]
            spectrum = np.fft.ifft2(signal, norm="forward") if inverse else np.fft.fft2(signal)
        return casts.convert(spectrum.real, dtype), casts.convert(spectrum.imag, dtype)

    return Primitive(
        Role.OPAQUE, kernel, reach=lambda _, mask, operands: np.asarray(mask.any((1, 2), keepdims=True))
    )


# The TOSA ops that move data, and its shapes, which are held as arrays of integers.


def _concat(op: Operation) -> Routine:
    axis = decoded(op, "axis")
    return lambda machine, *parts: [concatenated(machine, parts, axis)]


def _pad(machine: Machine, source: Tensor, padding: Tensor, value: Tensor) -> Sequence[Tensor]:
    edges = machine.use(padding).tolist()
    return [pad(machine, source, reshaped(machine, value, ()), edges[::2], edges[1::2])]


def _reshape(machine: Machine, source: Tensor, shape: Tensor) -> Sequence[Tensor]:
    sizes = machine.use(shape).tolist()
    known = max(math.prod(size for size in sizes if size != -1), 1)
    return [reshaped(machine, source, [source.size // known if size == -1 else size for size in sizes])]


def _slice(machine: Machine, source: Tensor, start: Tensor, size: Tensor) -> Sequence[Tensor]:
    starts, sizes = machine.use(start).tolist(), machine.use(size).tolist()
    where = [
        slice(first, bound if count == -1 else first + count)
        for first, count, bound in zip(starts, sizes, source.shape, strict=True)
    ]
    if not all(0 <= part.start <= part.stop <= bound for part, bound in zip(where, source.shape)):
        raise ProgramError(
            f"the slice at {starts} of size {sizes} is out of bounds for {spell(source.shape)}"
        )
    return [move(machine, itemgetter(tuple(where)), source)]


def _tile(machine: Machine, source: Tensor, multiples: Tensor) -> Sequence[Tensor]:
    counts = machine.use(multiples).tolist()
    shape = [count * size for count, size in zip(counts, source.shape, strict=True)]
    machine.limits.check_size(shape, source.dtype.itemsize)
    # TOSA spells a broadcast as a tile, and that can stay a view.
    if all(1 in pair for pair in zip(counts, source.shape)):
        return [move(machine, lambda array: np.broadcast_to(array, shape), source)]
    return [move(machine, lambda array: np.tile(array, counts), source)]


def _rows(values: Array, indices: Array) -> tuple[Array, Array]:
    where = np.arange(indices.shape[0])[:, None], indices
    check_indices(where, values.shape[:2])
    return where


def _gather(machine: Machine, values: Tensor, indices: Tensor) -> Sequence[Tensor]:
    gather = Primitive(Role.MOVE, lambda array, at: array[_rows(array, at)], indices=(1,))
    return [machine.apply(gather, values, indices)]


def _scatter(machine: Machine, values: Tensor, indices: Tensor, updates: Tensor) -> Sequence[Tensor]:
    scatter = Primitive(Role.MOVE, lambda array, at, new: updated(_rows(array, at), array, new), indices=(1,))
    return [machine.apply(scatter, values, indices, updates)]


def _dim(op: Operation) -> Routine:
    axis = decoded(op, "axis")
    return lambda machine, source: [np.array([source.shape[axis]], np.int64)]


ROWS = table(
    {
        "tosa.matmul": Row(Role.CONTRACT, _matmul),
        "tosa.conv2d": Row(Role.CONTRACT, partial(_convolution, kind="plain")),
        "tosa.conv3d": Row(Role.CONTRACT, partial(_convolution, kind="plain")),
        "tosa.depthwise_conv2d": Row(Role.CONTRACT, partial(_convolution, kind="depthwise")),
        "tosa.transpose_conv2d": Row(Role.CONTRACT, partial(_convolution, kind="transpose")),
        "tosa.max_pool2d": Row(Role.REDUCE, _max_pool),
        "tosa.avg_pool2d": Row(Role.REDUCE, _avg_pool),
        "tosa.resize": Row(Role.OPAQUE, _resize),
        "tosa.fft2d": Row(Role.OPAQUE, _fourier),
        "tosa.rfft2d": Row(Role.OPAQUE, _fourier),
        "tosa.const": arith.constant("values", "value").having(constant="values"),
        "tosa.const_shape": arith.constant("values", "value"),
        "tosa.dim": Row(Role.SHAPE, _dim),
        "tosa.identity": Row(Role.MOVE, lambda op: lambda machine, source: [source]),
        "tosa.concat": Row(Role.MOVE, _concat),
        "tosa.pad": Row(Role.MOVE, lambda op: _pad),
        "tosa.reshape": Row(Role.MOVE, lambda op: _reshape),
        "tosa.reverse": primitive(Role.MOVE, lambda op: partial(np.flip, axis=decoded(op, "axis"))),
        "tosa.slice": Row(Role.MOVE, lambda op: _slice),
        "tosa.tile": Row(Role.MOVE, lambda op: _tile),
        "tosa.transpose": primitive(Role.MOVE, lambda op: partial(np.transpose, axes=decoded(op, "perms"))),
        "tosa.gather": Row(Role.MOVE, lambda op: _gather),
        "tosa.scatter": Row(Role.MOVE, lambda op: _scatter),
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
        "tosa.equal": Row(Role.COMPARE, partial(comparison, relation="eq")).having(
            predicate=the_predicate("oeq")
        ),
        "tosa.greater": Row(Role.COMPARE, partial(comparison, relation="gt")).having(
            predicate=the_predicate("ogt")
        ),
        "tosa.greater_equal": Row(Role.COMPARE, partial(comparison, relation="ge")).having(
            predicate=the_predicate("oge")
        ),
        "tosa.select": SELECT.having(selects=True),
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
        "tosa.cond_if": Row(Role.CONTROL, _cond_if).having(control=Control.BRANCHES),
        "tosa.while_loop": Row(Role.CONTROL, _while_loop).having(control=Control.TESTED_LOOP),
        "tosa.yield": YIELD,
    }
)
