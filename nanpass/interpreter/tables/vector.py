"""The `vector` dialect. A scalable vector has its least size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.buffers import read_lanes, window, write_lanes
from nanpass.interpreter.kernels.combining import combine, identity, reduce
from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.kernels.positions import check_indices, integers, merged, updated
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, applying, primitive, table
from nanpass.interpreter.tables import tensor
from nanpass.interpreter.tables._runner_utils import write
from nanpass.interpreter.values import Shaped, Tensor, Value
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.ops import children, op_name
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import BOOL, Array, bit_width, is_float
from nanpass.semantics import arithmetic
from nanpass.semantics.arithmetic import MULTIPLY
from nanpass.semantics.bits import on_bits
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


# The `vector` ops that read and write memrefs and tensors.


# The indices of a vector's lanes, and which of the lanes are active.
_Accesses = tuple[Sequence[Any], Array]


def surrounding_mask(machine: Machine) -> Tensor | None:
    """The mask of the `vector.mask` whose region holds the running op."""
    return machine.state.get(("mask", machine.step.op))


class _Transfer:
    """Where the lanes of a `transfer_read` or `transfer_write` lie."""

    def __init__(self, op: Operation, vector_type: Any, memory_type: Any) -> None:
        dtype_of(memory_type)
        self.shape = shape_of(vector_type)
        results = decoded(op, "permutation_map").results
        self.axes = [expr.position if isinstance(expr, AffineDimExpr) else None for expr in results]
        self.in_bounds = decoded(op, "in_bounds", [False] * len(self.shape))
        self.offsets = np.indices(self.shape, sparse=True)

    def lanes(
        self, machine: Machine, memory: Shaped, start: Sequence[Tensor], masks: Sequence[Tensor]
    ) -> _Accesses:
        indices: list[Any] = list(integers(machine, start))
        active = np.ones(self.shape, bool)
        for axis, offsets, in_bounds in zip(self.axes, self.offsets, self.in_bounds):
            if axis is not None:
                indices[axis] = indices[axis] + offsets
                if not in_bounds:
                    active &= indices[axis] < memory.shape[axis]
        mask = masks[0] if masks else surrounding_mask(machine)
        if mask is not None:
            # A mask has the memory's order of axes, and none that is broadcast.
            masked = sorted(axis for axis in self.axes if axis is not None)
            bits = machine.use(mask)
            active &= align(bits, masked, self.axes) if masked else bits.reshape(())
        return indices, active


def _transfer_read(op: Operation) -> Routine:
    transfer = _Transfer(op, op.results[0].type, op.operands[0].type)

    def routine(machine: Machine, source: Shaped, *operands: Tensor) -> Sequence[Tensor]:
        padding, *masks = operands[source.ndim :]
        lanes = transfer.lanes(machine, source, operands[: source.ndim], masks)
        return [read_lanes(machine, source, *lanes, padding)]

    return routine


def _transfer_write(op: Operation) -> Routine:
    transfer = _Transfer(op, op.operands[0].type, op.operands[1].type)

    def routine(machine: Machine, vector: Tensor, dest: Shaped, *operands: Tensor) -> Sequence[Tensor]:
        lanes = transfer.lanes(machine, dest, operands[: dest.ndim], operands[dest.ndim :])
        return write_lanes(machine, dest, *lanes, vector)

    return routine


def _block(machine: Machine, memory: Shaped, operands: Sequence[Tensor], shape: Sequence[int]) -> _Accesses:
    """Consecutive elements. The operands are the indices and perhaps a mask."""
    start, masks = list(integers(machine, operands[: memory.ndim])), operands[memory.ndim :]
    indices = window(start, shape) if start else []
    return indices, machine.use(masks[0]) if masks else np.ones(shape, bool)


def _compressed(
    machine: Machine, memory: Shaped, operands: Sequence[Tensor], shape: Sequence[int]
) -> _Accesses:
    """One consecutive element for each active lane."""
    *leading, last = integers(machine, operands[:-1])
    active = machine.use(operands[-1])
    return [*leading, last + active.cumsum().reshape(shape) - 1], active


def _scattered(
    machine: Machine, memory: Shaped, operands: Sequence[Tensor], shape: Sequence[int]
) -> _Accesses:
    """Each lane has its own offset, which may run on from one row into the next."""
    *start, offsets, mask = operands
    active = machine.use(mask)
    if (outer := surrounding_mask(machine)) is not None:
        active = active & machine.use(outer)
    # The offset of a lane that is not active is not used, and often undefined.
    offsets = machine.apply(Primitive(Role.SELECT, select), active, offsets, np.zeros((), offsets.dtype))
    steps = [max(math.prod(memory.shape[axis + 1 :]), 1) for axis in range(memory.ndim)]
    flat = machine.use(offsets).astype(np.int64) + np.dot(list(integers(machine, start)), steps)
    indices = []
    for step in steps:
        index, flat = np.divmod(flat, step)
        indices.append(index)
    return indices, active


def _load(op: Operation) -> Routine:
    dtype_of(op.operands[0].type)
    shape = shape_of(op.results[0].type)
    return lambda machine, base, *at: [read_lanes(machine, base, *_block(machine, base, at, shape))]


def _store(machine: Machine, vector: Tensor, base: Shaped, *at: Tensor) -> Sequence[Tensor]:
    return write_lanes(machine, base, *_block(machine, base, at, vector.shape), vector)


def _masked(locate: Callable[..., _Accesses], *, writes: bool) -> Row:
    """The last operand is the vector to write, or the one that gives the lanes that are not read."""

    def routine(machine: Machine, base: Shaped, *operands: Tensor) -> Sequence[Tensor]:
        *at, vector = operands
        lanes = locate(machine, base, at, vector.shape)
        if writes:
            return write_lanes(machine, base, *lanes, vector)
        return [read_lanes(machine, base, *lanes, vector)]

    return Row(Role.MEMORY, lambda op: routine)


# The `vector` ops that combine lanes.


def _kind(op: Operation) -> str:
    return enum_case(decoded(op, "kind", "add"))


def _masked_reduce(
    machine: Machine, kind: str, vector: Tensor, start: Tensor | None, axes: Sequence[int]
) -> Tensor:
    if (mask := surrounding_mask(machine)) is not None:
        neutral = identity(machine, kind, vector.dtype)
        vector = machine.apply(Primitive(Role.SELECT, select), mask, vector, neutral)
        start = neutral if start is None else start
    elif start is None:
        start, vector = (move(machine, itemgetter(part), vector) for part in (0, slice(1, None)))
    return reduce(machine, kind, vector, start, axes)


def _reduction(op: Operation) -> Routine:
    kind, axes = _kind(op), [int(axis) for axis in decoded(op, "reduction_dims", [0])]

    def routine(machine: Machine, vector: Tensor, start: Tensor | None = None) -> Sequence[Tensor]:
        return [_masked_reduce(machine, kind, move(machine, np.atleast_1d, vector), start, axes)]

    return routine


def _products(op: Operation, lhs_loops: list[int], rhs_loops: list[int], result_loops: list[int]) -> Routine:
    kind, dtype = _kind(op), dtype_of(op.results[0].type)
    loops = sorted({*lhs_loops, *rhs_loops})
    kept = sorted(result_loops)
    wrapping = replace(MULTIPLY, kernel=on_bits(np.multiply, signed=False))
    multiply = applying(MULTIPLY if is_float(dtype) else wrapping, dtype)

    def routine(machine: Machine, lhs: Tensor, rhs: Tensor, start: Tensor | None = None) -> Sequence[Tensor]:
        if kind == "add" and dtype != BOOL and surrounding_mask(machine) is None:
            total = machine.apply(contraction(lhs_loops, rhs_loops, result_loops, dtype), lhs, rhs)
            return [total if start is None else combine(machine, kind, start, total)]
        factors = [
            move(
                machine,
                partial(align, labels=own, wanted=loops),
                machine.apply(casts.cast(x.dtype, dtype), x),
            )
            for x, own in ((lhs, lhs_loops), (rhs, rhs_loops))
        ]
        machine.limits.check_size(np.broadcast_shapes(*(x.shape for x in factors)), dtype.itemsize)
        products = machine.apply(multiply, *factors)
        if start is None:
            return [products]
        start = move(machine, partial(align, labels=result_loops, wanted=kept), start)
        total = _masked_reduce(machine, kind, products, start, [loop for loop in loops if loop not in kept])
        return [move(machine, partial(align, labels=kept, wanted=result_loops), total)]

    return routine


def _contract(op: Operation) -> Routine:
    return _products(op, *([expr.position for expr in each.results] for each in decoded(op, "indexing_maps")))


def _outerproduct(op: Operation) -> Routine:
    columns = [1] if shape_of(op.operands[1].type) else []
    return _products(op, [0], columns, [0, *columns])


def _scan(op: Operation) -> Routine:
    kind, axis, inclusive = _kind(op), decoded(op, "reduction_dim"), decoded(op, "inclusive")

    def routine(machine: Machine, source: Tensor, initial: Tensor) -> Sequence[Tensor]:
        rows = [
            move(machine, partial(np.take, indices=n, axis=axis), source) for n in range(source.shape[axis])
        ]
        first, *others = rows if inclusive else [initial, *rows[:-1]]
        totals = list(accumulate(others, partial(combine, machine, kind), initial=first))
        return [move(machine, lambda *parts: np.stack(parts, axis), *totals), totals[-1]]

    return routine


ROWS = table(
    {
        "vector.transfer_read": Row(Role.MEMORY, _transfer_read).having(transfers=True, makes_no_alias=True),
        "vector.transfer_write": Row(Role.MEMORY, _transfer_write).having(
            transfers=True, makes_no_alias=True, writes_part=1, stores=True
        ),
        "vector.load": Row(Role.MEMORY, _load).having(loads=True),
        "vector.store": Row(Role.MEMORY, lambda op: _store).having(writes_part=1, stores=True),
        "vector.maskedload": _masked(_block, writes=False).having(masked_load=True),
        "vector.maskedstore": _masked(_block, writes=True).having(writes_part=0, masked_store=-1),
        "vector.expandload": _masked(_compressed, writes=False).having(masked_load=True),
        "vector.compressstore": _masked(_compressed, writes=True).having(writes_part=0, masked_store=-1),
        "vector.gather": _masked(_scattered, writes=False).having(masked_load=True),
        "vector.scatter": _masked(_scattered, writes=True).having(writes_part=0, masked_store=-1),
        "vector.reduction": Row(Role.REDUCE, _reduction).having(reduces=True, masked_operands=1),
        "vector.multi_reduction": Row(Role.REDUCE, _reduction).having(
            reduces=True, masked_operands=1, accumulator=1
        ),
        # Not CONTRACT: they may take the maximum of the products, which can drop a bad one.
        "vector.contract": Row(Role.REDUCE, _contract).having(reduces=True, masked_operands=2, accumulator=2),
        "vector.outerproduct": Row(Role.REDUCE, _outerproduct).having(masked_operands=2, accumulator=2),
        "vector.scan": Row(Role.REDUCE, _scan),
        "vector.fma": arithmetic.FUSED_MULTIPLY_ADD,
        "vector.broadcast": _BROADCAST.having(moves_lanes=True, splats=True),
        "vector.splat": _BROADCAST,
        "vector.shape_cast": _to_shape(lambda shape, source: source.reshape(shape)).having(moves_lanes=True),
        "vector.transpose": primitive(
            Role.MOVE, lambda op: partial(np.transpose, axes=decoded(op, "permutation"))
        ).having(moves_lanes=True),
        "vector.extract": Row(Role.MOVE, _extract).having(moves_lanes=True, slices=True),
        "vector.insert": Row(Role.MOVE, _insert),
        "vector.extract_strided_slice": primitive(Role.MOVE, _extract_strided_slice).having(
            moves_lanes=True, slices=True
        ),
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
        "vector.bitcast": Row(Role.BITCAST, _bitcast).having(reinterprets=True),
        "vector.step": _to_shape(lambda shape: np.arange(shape[0], dtype=np.int64), Role.SHAPE),
        "vector.vscale": primitive(Role.SHAPE, lambda op: lambda: np.int64(1)),
        "vector.constant_mask": primitive(Role.CONSTANT, _constant_mask),
        "vector.create_mask": Row(Role.SHAPE, _create_mask),
        "vector.mask": Row(Role.STRUCTURED, _mask).having(masks_its_op=True),
        "vector.type_cast": Row(Role.MEMORY, lambda op: lambda machine, memref: [memref]).having(
            takes_vector_elements=True
        ),
        "vector.yield": YIELD,
        "vector.print": Row(Role.EFFECT, _print),
    }
)
