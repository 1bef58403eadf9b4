"""The `vector` dialect. A scalable vector has its least size."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.positions import check_indices, integers, merged, updated
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, primitive, table
from nanpass.interpreter.tables import _vector_memory, _vector_reductions, tensor
from nanpass.interpreter.tables._runner_utils import write
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.ops import children, op_name
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import Array, bit_width, is_float
from nanpass.semantics import arithmetic
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role
from nanpass.terminal import printable

_MASKABLE = [
    "transfer_read",
    "transfer_write",
    "gather",
    "reduction",
    "multi_reduction",
    "contract",
    "outerproduct",
    "yield",
]
_PUNCTUATION = {"no_punctuation": "", "newline": "\n", "comma": ", ", "open": "( ", "close": " )"}


def _to_shape(function: Callable[..., Any], role: Role = Role.MOVE) -> Row:
    """An op whose kernel takes the result's shape, and then the operands."""
    return primitive(role, lambda op: partial(function, shape_of(op.results[0].type)))


def _position(
    machine: Machine, static: Sequence[int], vector: Tensor, dynamic: Sequence[Tensor]
) -> tuple[int, ...]:
    position = tuple(merged(static, integers(machine, dynamic)))
    check_indices(position, vector.shape[: len(position)])
    return position


def _extract(op: Operation) -> Routine:
    static = decoded(op, "static_position")
    return lambda machine, vector, *at: [
        move(machine, itemgetter(_position(machine, static, vector, at)), vector)
    ]


def _insert(op: Operation) -> Routine:
    static = decoded(op, "static_position")
    return lambda machine, part, vector, *at: [
        move(machine, partial(updated, _position(machine, static, vector, at)), vector, part)
    ]


def _extract_strided_slice(op: Operation) -> Callable[[Array], Array]:
    bounds = zip(decoded(op, "offsets"), decoded(op, "sizes"))
    return itemgetter(tuple(slice(offset, offset + size) for offset, size in bounds))


def _insert_strided_slice(op: Operation) -> Callable[[Array, Array], Array]:
    offsets, shape = decoded(op, "offsets"), shape_of(op.operands[0].type)
    sizes = (1,) * (len(offsets) - len(shape)) + shape
    where = tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))
    return lambda part, vector: updated(where, vector, part)


def _shuffle(op: Operation) -> Callable[[Array, Array], Array]:
    order = list(decoded(op, "mask"))
    return lambda first, second: np.concatenate(np.atleast_1d(first, second))[order]


def _bitcast(op: Operation) -> Routine:
    (source, target), shape = casts.cast_types(op), shape_of(op.results[0].type)
    joined, bitcast = bit_width(target) // bit_width(source), casts.BITCAST.prepare(op)
    assert isinstance(bitcast, Primitive)

    def routine(machine: Machine, vector: Tensor) -> Sequence[Value]:
        if joined > 1:
            vector = tensor.reshaped(machine, vector, (*shape, joined))
        return [tensor.reshaped(machine, machine.apply(bitcast, vector), shape)]

    return routine


def _box(shape: tuple[int, ...], *sizes: Any) -> Array:
    """True below each size."""
    mask = np.zeros(shape or 1, bool)
    mask[tuple(slice(max(int(size), 0)) for size in sizes)] = True
    return mask.reshape(shape)


def _constant_mask(op: Operation) -> Callable[[], Array]:
    return partial(_box, shape_of(op.results[0].type), *decoded(op, "mask_dim_sizes"))


def _create_mask(op: Operation) -> Routine:
    shape = shape_of(op.results[0].type)
    return lambda machine, *sizes: [_box(shape, *integers(machine, sizes))]


def _mask(op: Operation) -> Routine:
    body, masked = prepare_region(op.regions[0]), next(children(op))
    if op_name(masked).removeprefix("vector.") not in _MASKABLE:
        raise UnsupportedError(f"{op_name(masked)} cannot be masked")

    def routine(machine: Machine, mask: Tensor, passthru: Tensor | None = None) -> Sequence[Value]:
        machine.state["mask", masked] = mask
        results = machine.run_on_tensors(body, ())
        if passthru is None:
            return results
        return [machine.apply(Primitive(Role.SELECT, select), mask, results[0], passthru)]

    return routine


def _spelled(array: Array) -> str:
    """As MLIR's runner prints."""
    if array.ndim:
        return f"( {', '.join(_spelled(array[n, ...]) for n in range(len(array)))} )"
    return f"{float(array):g}" if is_float(array.dtype) else str(int(array))


def _print(op: Operation) -> Routine:
    literal = decoded(op, "stringLiteral", None)
    end = _PUNCTUATION[enum_case(decoded(op, "punctuation", "newline"))]
    if literal is not None:
        end = printable(literal)

    def routine(machine: Machine, *values: Tensor) -> Sequence[Value]:
        return write(machine, " ".join(_spelled(machine.use(value)) for value in values) + end)

    return routine


_BROADCAST = _to_shape(lambda shape, source: np.broadcast_to(source, shape))

ROWS = table(
    {
        **_vector_memory.ROWS,
        **_vector_reductions.ROWS,
        "vector.fma": arithmetic.FUSED_MULTIPLY_ADD,
        "vector.broadcast": _BROADCAST,
        "vector.splat": _BROADCAST,
        "vector.shape_cast": _to_shape(lambda shape, source: source.reshape(shape)),
        "vector.transpose": primitive(
            Role.MOVE, lambda op: partial(np.transpose, axes=decoded(op, "permutation"))
        ),
        "vector.extract": Row(Role.MOVE, _extract),
        "vector.insert": Row(Role.MOVE, _insert),
        "vector.extract_strided_slice": primitive(Role.MOVE, _extract_strided_slice),
        "vector.insert_strided_slice": primitive(Role.MOVE, _insert_strided_slice),
        "vector.shuffle": primitive(Role.MOVE, _shuffle),
        "vector.interleave": _to_shape(lambda shape, *pair: np.stack(pair, -1).reshape(shape)),
        "vector.deinterleave": Row(
            Role.MOVE,
            lambda op: lambda machine, x: [move(machine, itemgetter(np.s_[..., n::2]), x) for n in (0, 1)],
        ),
        "vector.from_elements": tensor.FROM_ELEMENTS,
        "vector.to_elements": Row(
            Role.MOVE,
            lambda op: lambda machine, x: [move(machine, itemgetter(at), x) for at in np.ndindex(x.shape)],
        ),
        "vector.bitcast": Row(Role.BITCAST, _bitcast),
        "vector.step": _to_shape(lambda shape: np.arange(shape[0], dtype=np.int64), Role.SHAPE),
        "vector.vscale": primitive(Role.SHAPE, lambda op: lambda: np.int64(1)),
        "vector.constant_mask": primitive(Role.CONSTANT, _constant_mask),
        "vector.create_mask": Row(Role.SHAPE, _create_mask),
        "vector.mask": Row(Role.STRUCTURED, _mask),
        "vector.yield": YIELD,
        "vector.print": Row(Role.EFFECT, _print),
    }
)
