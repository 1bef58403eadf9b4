"""The `tm_tensor` dialect, which torch-mlir uses for what linalg cannot say."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels.buffers import contents, delivered
from nanpass.interpreter.kernels.combining import identity
from nanpass.interpreter.kernels.comparison import OUTCOMES
from nanpass.interpreter.kernels.contraction import contraction
from nanpass.interpreter.kernels.positions import check_indices
from nanpass.interpreter.kernels.reduction import Fold, reduction
from nanpass.interpreter.kernels.scatter import scatter_rows
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.lanes import move, run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, applying
from nanpass.interpreter.tables.tensor import concatenated, reshaped
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import operand_groups
from nanpass.ir.predicates import predicate_of
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import BOOL, Array, is_float
from nanpass.semantics import arithmetic, transcendental
from nanpass.semantics.bits import as_signed, as_unsigned
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import select, total_order_key
from nanpass.semantics.roles import Role

_OnTensors = Callable[..., Sequence[Tensor]]


def _on_tensors(role: Role, prepare: Callable[[Operation], _OnTensors]) -> Row:
    """Lets a routine that is written for tensors take memrefs too."""

    def prepare_either(op: Operation) -> Routine:
        compute, inputs = prepare(op), len(operand_groups(op)[0])
        return lambda machine, *operands: delivered(
            machine, operands[inputs:], compute(machine, *(contents(machine, x) for x in operands))
        )

    return Row(role, prepare_either)


def scan(op: Operation) -> _OnTensors:
    body, axis, inclusive = prepare_region(op.regions[0]), decoded(op, "dimension"), decoded(op, "inclusive")

    def routine(machine: Machine, source: Tensor, output: Tensor, start: Tensor) -> Sequence[Tensor]:
        if not source.size:
            return output, start
        front = move(machine, lambda array: np.moveaxis(array, axis, 0), source)
        rows = [move(machine, itemgetter(step), front) for step in range(front.shape[0])]
        first, *others = rows if inclusive else [start, *rows[:-1]]
        totals = [first]
        for row in others:
            totals += run_lanes(machine, body, [totals[-1], row], row.shape, [row.dtype])
        return move(machine, lambda *parts: np.stack(parts, axis), *totals), totals[-1]

    return routine


def scatter(op: Operation) -> _OnTensors:
    block, axes = op.regions[0].block, decoded(op, "dimension_map")
    (update, original), (*ops, terminator) = block.args, block.ops
    overwrites = terminator.operands[0] is update
    fold = None if overwrites else Fold([original], [update], ops, terminator.operands)

    def routine(machine: Machine, updates: Tensor, indices: Tensor, dest: Tensor) -> Sequence[Tensor]:
        if not updates.size:
            return [dest]
        number, *offsets = np.indices(updates.shape, sparse=True)
        where, starts = [0] * (dest.ndim - len(offsets)) + offsets, machine.use(indices)
        for column, axis in enumerate(axes):
            where[axis] = where[axis] + starts[number, column]
        check_indices(where, dest.shape)
        targets = np.broadcast_to(np.ravel_multi_index(where, dest.shape), updates.shape).ravel()
        flat_dest, flat_updates = (reshaped(machine, value, [value.size]) for value in (dest, updates))
        (result,) = scatter_rows(machine, [flat_dest], targets, [flat_updates], fold)
        return [reshaped(machine, result, dest.shape)]

    return routine


def _ranking(op: Operation, ascending: str, descending: str) -> Callable[[Array], Array]:
    """Integers that rise in the order of the op's comparator. As in PyTorch, no value is above a NaN."""
    block = op.regions[0].block
    *ops, terminator = block.ops
    is_compare = len(ops) == 1 and tuple(terminator.operands) == tuple(ops[0].results)
    predicate = predicate_of(ops[0]) if is_compare and tuple(ops[0].operands) == block.args[:2] else ""
    if predicate[1:] not in (ascending, descending):
        raise UnsupportedError(
            f"the comparator must be one `{ascending}` or `{descending}` of the first operand"
        )

    def ranks(keys: Array) -> Array:
        if is_float(keys.dtype):
            # Adding 0 makes -0 equal to +0.
            keys = total_order_key(np.where(np.isnan(keys), np.inf, widen(keys) + 0))
        else:
            keys = as_unsigned(keys) if predicate[0] == "u" else as_signed(keys)
        return keys if predicate[1:] == ascending else ~keys

    return ranks


def sort(op: Operation) -> _OnTensors:
    axis, ranks = decoded(op, "dimension"), _ranking(op, "le", "ge")

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        order = np.argsort(ranks(machine.sample(operands[0])), axis, stable=True)
        return reorder(machine, order, operands, [0], axis)

    return routine


def topk(op: Operation) -> _OnTensors:
    axis, ranks = decoded(op, "dimension"), _ranking(op, "lt", "gt")

    def routine(machine: Machine, source: Tensor, *operands: Tensor) -> Sequence[Tensor]:
        *given, best, best_indices = operands
        own = np.broadcast_to(np.indices(source.shape, best_indices.dtype, sparse=True)[axis], source.shape)
        values = concatenated(machine, [best, source], axis)
        indices = concatenated(machine, [best_indices, given[0] if given else own], axis)
        keys = [peek(indices), ranks(machine.sample(values))]
        order = np.lexsort(keys, axis).take(range(best.shape[axis]), axis)
        return reorder(machine, order, [values, indices], [0], axis)

    return routine


def _attention(op: Operation) -> _OnTensors:
    """As in PyTorch, a row that is wholly masked gives zeros."""
    dtype, axis = dtype_of(op.operands[0].type), len(shape_of(op.operands[0].type)) - 1
    batch = range(axis - 1)
    is_zero = Primitive(Role.COMPARE, lambda total: total == 0, outcomes=OUTCOMES["eq"])
    match = contraction([*batch, "query", "d"], [*batch, "key", "d"], [*batch, "query", "key"], dtype)
    mix = contraction([*batch, "query", "key"], [*batch, "key", "d"], [*batch, "query", "d"], dtype)

    def routine(
        machine: Machine, query: Tensor, key: Tensor, value: Tensor, *others: Tensor
    ) -> Sequence[Tensor]:
        def compute(function: Function, *operands: Tensor) -> Tensor:
            return machine.apply(applying(function, dtype), *operands)

        def fold(function: Function, rows: Tensor, start: float) -> Tensor:
            folded = machine.apply(reduction(function, [axis]), rows, np.asarray(start, dtype))
            return move(machine, itemgetter((..., None)), folded)

        root = np.asarray(query.shape[-1] ** 0.5, np.promote_types(dtype, np.float32))
        machine.limits.check_size([*query.shape[:-1], key.shape[-2]], dtype.itemsize)
        scores = compute(arithmetic.DIVIDE, machine.apply(match, query, key), root)
        for mask in others[:-1]:
            if mask.dtype == BOOL:
                excluded = identity(machine, "maximumf", dtype)
                mask = machine.apply(Primitive(Role.SELECT, select), mask, np.zeros((), dtype), excluded)
            scores = compute(arithmetic.ADD, scores, mask)
        peaks = fold(arithmetic.MAXIMUM, scores, float(ml_dtypes.finfo(dtype).min))
        weights = compute(transcendental.EXP, compute(arithmetic.SUBTRACT, scores, peaks))
        totals = fold(arithmetic.ADD, weights, 0)
        is_masked, one = machine.apply(is_zero, totals), np.ones((), dtype)
        totals = machine.apply(Primitive(Role.SELECT, select), is_masked, one, totals)
        shares = compute(arithmetic.DIVIDE, weights, totals)
        return [machine.apply(mix, shares, value)]

    return routine


ROWS = {
    "tm_tensor.attention": _on_tensors(Role.OPAQUE, _attention),
    "tm_tensor.scan": _on_tensors(Role.STRUCTURED, scan),
    "tm_tensor.scatter": _on_tensors(Role.STRUCTURED, scatter),
    "tm_tensor.sort": _on_tensors(Role.SORT, sort),
    "tm_tensor.topk": _on_tensors(Role.SORT, topk),
    "tm_tensor.yield": YIELD,
}
