"""The `vector` ops that combine lanes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import itemgetter

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.combining import combine, identity, reduce
from nanpass.interpreter.kernels.contraction import align, contraction
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying
from nanpass.interpreter.tables._vector_memory import surrounding_mask
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded, enum_case
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import BOOL, is_float
from nanpass.semantics.arithmetic import MULTIPLY
from nanpass.semantics.bits import on_bits
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role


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


ROWS = {
    "vector.reduction": Row(Role.REDUCE, _reduction),
    "vector.multi_reduction": Row(Role.REDUCE, _reduction),
    # Not CONTRACT: they may take the maximum of the products, which can drop a bad one.
    "vector.contract": Row(Role.REDUCE, _contract),
    "vector.outerproduct": Row(Role.REDUCE, _outerproduct),
    "vector.scan": Row(Role.REDUCE, _scan),
}
